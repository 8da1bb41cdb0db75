"""What the filter makes of awkward packets, and of the host's own traffic under policy drop."""

import random

import pytest

from tests.support.packets import (
    ACK,
    AH,
    DESTINATION_OPTIONS,
    FIN,
    FRAGMENT,
    HOP_BY_HOP,
    ROUTING,
    RST,
    SYN,
    TCP,
    THEM,
    UDP,
    US,
    behind,
    ethernet,
    icmp,
    inbound,
    ip,
    outbound,
    sent_by,
    tcp,
    udp,
)

both_families = pytest.mark.parametrize("version", [4, 6])
NO_TELNET = [{"action": "drop", "proto": "tcp", "dport": 23}]
HOSTS = list(US.values())


@both_families
def test_a_blocked_source_is_dropped_behind_any_vlan_tags(replay, version):
    judge = replay(block=[THEM[version]])
    blocked, other = (ip(source, US[version], udp(9)) for source in (THEM[version], US[version]))
    for tags in ([], [0x8100], [0x88A8, 0x8100], [0x9100, 0x8100, 0x8100], [0x8100] * 8):
        assert judge(ethernet(blocked, tags)) == "drop block_list"
        assert judge(ethernet(other, tags)) == "pass policy"
    assert judge(ethernet(blocked, [0x8100] * 9)) == "drop malformed"


def test_ipv4_options_do_not_hide_the_port(replay):
    judge = replay(rules=NO_TELNET)
    for words in range(11):
        options = b"\x00\x17\x00\x17" * words
        assert judge(inbound(4, tcp(23), options=options)) == "drop rule"
        assert judge(inbound(4, tcp(24), options=options)) == "pass policy"


def test_extension_headers_do_not_hide_the_port(replay):
    judge = replay(rules=NO_TELNET)
    for headers in ([HOP_BY_HOP, DESTINATION_OPTIONS], [ROUTING], [AH], [DESTINATION_OPTIONS] * 8):
        assert judge(inbound(6, behind(headers, tcp(23)))) == "drop rule"
        assert judge(inbound(6, behind(headers, tcp(24)))) == "pass policy"
    assert judge(inbound(6, behind([DESTINATION_OPTIONS] * 9, tcp(23)))) == "drop malformed"
    atomic_fragment = FRAGMENT, bytes([TCP, 9]) + bytes(6) + tcp(23)[1]
    assert judge(inbound(6, atomic_fragment)) == "drop rule"


@both_families
def test_a_later_fragment_has_no_ports(replay, version):
    judge = replay(rules=[{"action": "drop", "proto": "udp", "dport": 5000}])
    assert judge(inbound(version, udp(5000), offset=1480)) == "pass policy"
    assert judge(inbound(version, udp(5000), more=True)) == "drop rule"
    assert replay(block=[THEM[version]])(inbound(version, udp(1), offset=8)) == "drop block_list"


@both_families
def test_later_fragments_follow_a_first_that_passed(replay, version):
    judge = replay(policy="drop", rules=[{"action": "pass", "proto": "udp", "dport": 53}])
    assert judge(inbound(version, udp(53), more=True, id=7)) == "pass rule"
    assert judge(inbound(version, udp(54), more=True, id=8)) == "drop policy"
    assert judge(inbound(version, udp(0), offset=1480, id=7)) == "pass fragment"
    assert judge(inbound(version, udp(53), offset=1480, id=8)) == "drop policy"
    judge.seconds = 31
    assert judge(inbound(version, udp(0), offset=1480, id=7)) == "drop policy"


@both_families
def test_a_first_fragment_must_hold_its_whole_header(replay, version):
    judge = replay(rules=[{"action": "drop", "flags": "syn"}])
    # The padding after it looks like a header without SYN.
    tiny = inbound(version, (TCP, tcp(23)[1][:8]), more=True) + bytes(30)
    assert judge(tiny) == "drop malformed"


@both_families
def test_no_truncation_gets_round_a_block_or_a_rule(replay, version):
    frame = ethernet(ip(THEM[version], US[version], tcp(23)), [0x8100])
    for judge in (replay(rules=NO_TELNET), replay(block=[THEM[version]])):
        assert {judge.verdict(frame[:size]).verdict for size in range(14, len(frame))} == {"drop"}
    judge = replay()
    assert {judge(frame[:size]) for size in range(14, len(frame))} == {"pass malformed"}


def test_a_malformed_packet_that_hides_nothing_relevant_passes(replay):
    cut = inbound(4, tcp(23))[:-10]
    assert replay(block=["192.0.2.9"])(cut) == "pass malformed"
    assert replay(allow=[THEM[4]], policy="drop")(cut) == "pass allow_list"


def test_an_ipv4_mapped_source_is_no_way_round_a_block(replay):
    assert replay(block=[THEM[4]])(sent_by(f"::ffff:{THEM[4]}")) == "drop malformed"


@both_families
def test_jumbo_and_offloaded_packets_are_read(replay, version):
    judge = replay(rules=[{"action": "drop", "dport": 23}])
    for size in (8900, 60000):
        assert judge(inbound(version, udp(23, data=bytes(size)))) == "drop rule"
        assert judge(inbound(version, udp(24, data=bytes(size)), length=0)) == "pass policy"


def test_damage_never_lets_a_blocked_source_through(replay):
    chance, judge = random.Random(4), replay(block=list(THEM.values()), rules=NO_TELNET)
    for _ in range(3000):
        version = chance.choice([4, 6])
        frame = bytearray(inbound(version, tcp(80)))
        source = range(26, 30) if version == 4 else range(22, 38)
        for at in chance.sample([at for at in range(14, len(frame)) if at not in source], 4):
            frame[at] = chance.getrandbits(8)
        assert judge.verdict(bytes(frame)).verdict == "drop"


def test_the_stages_come_in_order(replay):
    rules = [{"action": "pass", "src": "10.0.0.0/30"}, {"action": "drop", "src": "10.0.0.0/24"}]
    judge = replay(allow=["10.0.0.1", "10.0.0.9"], block=["10.0.0.1-10.0.0.2"], rules=rules)
    assert [
        judge(sent_by(f"10.0.{host}")) for host in ("0.1", "0.2", "0.3", "0.8", "0.9", "1.1")
    ] == [
        *("pass allow_list", "drop block_list", "pass rule", "drop rule", "pass allow_list"),
        "pass policy",
    ]


def test_never_ban_is_filtered_as_usual(replay):
    assert replay(never_ban=[THEM[4]], block=[THEM[4]])(sent_by(THEM[4])) == "drop block_list"
    assert replay(never_ban=[THEM[4]], rules=NO_TELNET)(inbound(4, tcp(23))) == "drop rule"


@both_families
@pytest.mark.parametrize("carry", [udp, lambda *ports: tcp(*ports, flags=ACK)], ids=["udp", "tcp"])
def test_only_a_true_reply_passes_policy_drop(replay, version, carry):
    judge = replay(HOSTS, policy="drop")
    assert judge(inbound(version, carry(5555, 53))) == "drop policy"
    assert judge(outbound(version, carry(53, 5555))) == "pass outgoing"
    assert judge(inbound(version, carry(5555, 53))) == "pass reply"
    assert judge(inbound(version, carry(5556, 53))) == "drop policy"
    assert judge(inbound(version, carry(5555, 54))) == "drop policy"
    assert judge(sent_by(THEM[version][:-1] + "8", carry(5555, 53))) == "drop policy"


def test_a_silent_udp_flow_ends_sooner_than_a_tcp_one(replay):
    judge = replay(HOSTS, policy="drop")
    judge(outbound(4, udp(53, 5555)))
    judge(outbound(4, tcp(22, 5555)))
    for judge.seconds, expected in ((170, "pass reply"), (340, "pass reply"), (530, "drop policy")):
        assert judge(inbound(4, udp(5555, 53))) == expected
    assert judge(inbound(4, tcp(5555, 22, flags=FIN | ACK))) == "pass reply"
    assert judge(inbound(4, tcp(5555, 22, flags=SYN))) == "drop policy"


def test_answering_a_stranger_opens_nothing(replay):
    judge = replay(HOSTS, policy="drop")
    for flags in (SYN | ACK, RST):
        judge(outbound(4, tcp(5555, 80, flags=flags)))
    assert judge(inbound(4, tcp(80, 5555, flags=ACK))) == "drop policy"


def test_a_rule_comes_before_replies(replay):
    judge = replay(HOSTS, policy="drop", rules=[{"action": "drop", "sport": 53}])
    judge(outbound(4, udp(53, 5555)))
    assert judge(inbound(4, udp(5555, 53))) == "drop rule"


@pytest.mark.parametrize(("version", "request_", "reply"), [(4, 8, 0), (6, 128, 129)])
def test_pings_are_answered_but_not_accepted(replay, version, request_, reply):
    judge = replay(HOSTS, policy="drop")
    judge(outbound(version, icmp(version, request_, id=7)))
    assert judge(inbound(version, icmp(version, reply, id=7))) == "pass reply"
    assert judge(inbound(version, icmp(version, reply, id=8))) == "drop policy"
    assert judge(inbound(version, icmp(version, request_, id=7))) == "drop policy"


@pytest.mark.parametrize(("version", "errors"), [(4, [3, 11, 12]), (6, [1, 2, 3, 4])])
def test_an_icmp_error_passes_if_it_quotes_our_packet(replay, version, errors):
    judge, router = replay(HOSTS, policy="drop"), THEM[version][:-1] + "9"
    judge(outbound(version, tcp(443, 5555)))
    ours, forged = (ip(US[version], THEM[version], tcp(443, port))[:-12] for port in (5555, 5556))
    for error in errors:
        assert judge(sent_by(router, icmp(version, error, ours))) == "pass related"
        assert judge(sent_by(router, icmp(version, error, forged))) == "drop policy"
        assert judge(sent_by(router, icmp(version, error, ours[:-1]))) == "drop policy"


def test_what_keeps_a_host_on_its_network_passes_policy_drop(replay):
    judge = replay(policy="drop")
    assert judge(ethernet(bytes(28), type=0x0806)) == "pass arp"
    assert judge(ethernet(bytes(46), type=0x8809)) == "pass not_ip"
    assert judge(inbound(4, udp(68, 67))) == "pass dhcp"
    assert judge(sent_by("fe80::1", udp(546, 33000))) == "pass dhcp"
    assert judge(inbound(4, udp(69, 67))) == judge(inbound(4, tcp(68, 67))) == "drop policy"
    for kind in range(133, 138):
        assert judge(inbound(6, icmp(6, kind), hops=255)) == "pass neighbour_discovery"
        assert judge(inbound(6, icmp(6, kind), hops=254)) == "drop policy"
    query = behind([HOP_BY_HOP], icmp(6, 130))
    assert judge(sent_by("fe80::1", query)) == "pass neighbour_discovery"
    assert judge(inbound(4, (UDP, b""), offset=8)) == "drop policy"


def test_a_list_file_does_not_keep_dhcp_from_answering(replay, tmp_path):
    (tmp_path / "bogons").write_text("0.0.0.0/8\n192.168.0.0/16\n")
    judge = replay(block_files=[tmp_path / "bogons"])
    assert judge(sent_by("192.168.1.1", udp(68, 67))) == "pass policy"
    assert judge(sent_by("0.0.0.0", udp(67, 68))) == "pass policy"
    assert judge(sent_by("192.168.1.1", udp(22, 67))) == "drop block_list"
