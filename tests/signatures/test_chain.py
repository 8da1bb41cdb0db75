"""The signature chain in the kernel, attached to nothing."""

import json
import random
import re

import pytest
import yaml

from ebph.replay.captures import read_capture
from tests.support import signature_model
from tests.support.harness import IN_GUEST, REPOSITORY, command
from tests.support.packets import (
    ACK,
    FIN,
    SYN,
    THEM,
    US,
    ethernet,
    inbound,
    ip,
    pcap,
    sent_by,
    tcp,
    udp,
)

pytestmark = pytest.mark.beside
ALPHABETS = {
    "two letters": b"abAB",
    "bytes that fold alike": b"\0 @`\x80\xa0!aA\x01",
    "text": bytes(range(32, 127)),
    "binary": bytes(range(256)),
}


def to_port(port, data, version=4, **options):
    return inbound(version, udp(port, data=data), **options)


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize("size, plain", [(4, False), (40, True), (300, False)])
def test_random_rules_and_packets_agree_with_the_reference(chain, alphabet, size, plain):
    source = random.Random(f"{alphabet} {size}")
    generator = signature_model.Generator(source, ALPHABETS[alphabet], plain)
    rules = [generator.rule(sid, late=size == 40) for sid in range(1, size + 1)]
    filter = chain("ipvar TEN 10.0.0.0/8", *(rule.text for rule in rules))
    # A dsize of 0 contradicts a content.
    assert all(
        "no packet can match" in each.problem for each in filter.inspector.signature_set.skipped
    )
    counts = dict.fromkeys(filter.inspector.counts(), 0)
    for _ in range(50 if IN_GUEST else 300):
        packet, frame = generator.packet(rules)
        sids, is_dropped = signature_model.matching_sids(rules, packet)
        verdict = filter.verdict(frame)
        assert (list(verdict.sids), verdict.verdict == "drop") == (sids, is_dropped), packet
        assert verdict.reason == (f"sid:{sids[0]}" if sids else "policy")
        for sid in sids:
            counts[sid] += 1
    assert {sid: matched for sid, (matched, _) in filter.inspector.counts().items()} == counts
    assert any(counts.values())


@pytest.mark.host_only
def test_a_pattern_is_found_at_every_place_of_every_size(chain):
    text = bytes(range(200, 219))
    filter = chain(
        f'drop udp any any -> any any (content:"|{text.hex()}|"; sid:1;)',
        f'alert udp any any -> any any (content:"|{text[-1:].hex()}|"; sid:2;)',
    )
    cases = [(1472, at) for at in range(1472 - 18)]
    cases += [(size, at) for size in range(19, 2049) for at in (0, size - 19)]
    for size, at in cases:
        payload = (bytes(at) + text).ljust(size, b"\0")
        assert filter.verdict(to_port(9, payload)).sids == (1, 2), (size, at)
    # What the last packet left behind is no part of a shorter one.
    assert filter(to_port(9, payload[:-1])) == "pass policy"


def test_the_longest_content_and_the_most_places(chain):
    filter = chain(
        f'alert udp any any -> any any (content:"{"a" * 2047}b"; sid:1;)',
        'alert udp any any -> any any (content:"a"; offset:2047; sid:2;)',
        'alert udp any any -> any any (content:"A"; sid:3;)',
    )
    assert filter.verdict(to_port(9, b"a" * 2047 + b"b")).sids == (1,)
    assert filter.verdict(to_port(9, b"a" * 2048)).sids == (2,)
    assert filter.verdict(to_port(9, b"a" * 2047 + b"A")).sids == (3,)


def test_what_lies_past_the_limit_is_counted(chain):
    filter = chain('drop udp any any -> any 9 (content:"evil"; sid:1;)')
    assert filter(to_port(9, bytes(2044) + b"evil" + bytes(6000))) == "drop sid:1"
    assert filter(to_port(9, bytes(2045) + b"evil")) == "pass policy"
    assert filter(to_port(10, bytes(3000))) == "pass policy"
    totals = filter.inspector.totals()
    assert (totals["long_packets"], totals["bytes_past_limit"]) == (2, 6001)


@pytest.mark.host_only
def test_only_the_traffic_of_a_chain_is_selected(chain):
    rules = [
        f'drop udp any any -> {US[4]} {port} (content:"x"; sid:{port};)'
        for port in range(1000, 3000, 2)
    ]
    rules += ['drop tcp any 80 -> any any (content:"x"; sid:1;)']
    filter = chain(*rules, signatures={"scans": "alert"})
    others = [to_port(1001, b"x"), to_port(1000, b"x", 6), inbound(4, udp(9, 80, b"x"))]
    others += [inbound(4, tcp(1000, flags=flags, data=b"x")) for flags in (SYN, ACK, FIN | ACK)]
    assert {filter(frame) for frame in others} == {"pass policy"}
    assert filter.inspector.totals()["selected"] == 0
    assert filter(to_port(2998, b"x")) == "drop sid:2998"
    assert filter(inbound(6, tcp(9, 80, ACK, data=b"x"))) == "drop sid:1"
    assert filter.inspector.totals()["selected"] == 2


@pytest.mark.host_only
def test_thousands_of_signatures_that_share_their_ends(chain):
    def text(number):
        return f"GET /the/same/path/{number:x}/and/the/same/end"

    filter = chain(
        *(f'drop ip any any -> any any (content:"{text(n)}"; sid:{n};)' for n in range(1, 9001))
    )
    for number in (1, 4096, 4097, 9000):
        assert filter(to_port(9, text(number).encode())) == f"drop sid:{number}"
    assert filter(to_port(9, text(9001).encode())) == "pass policy"


@pytest.mark.parametrize("version", [4, 6])
def test_the_shipped_rules_catch_scans_and_nothing_that_tcp_sends(replay, version):
    filter = replay(signatures={"scans": "drop"})
    caught = {flags: filter(inbound(version, tcp(80, flags=flags))) for flags in range(256)}
    assert [caught[flags] for flags in (0, 41, 3)] == [f"drop sid:420000000{n}" for n in (1, 2, 3)]
    assert {caught[flags] for flags in (2, 194, 18, 82, 16, 24, 17, 25, 4, 20)} == {"pass policy"}


@pytest.mark.host_only
def test_the_shipped_rules_pass_ordinary_traffic(replay, public_data):
    filter, verdicts = replay(signatures={"scans": "drop"}), []
    for path in public_data.glob("packets/ordinary/*.pcap"):
        with path.open("rb") as file:
            verdicts += [filter.judge(packet).verdict for packet in read_capture(file, path.name)]
    assert len(verdicts) > 500 and set(verdicts) == {"pass"}


def test_signatures_come_last_and_only_the_allow_list_skips_them(chain):
    filter = chain(
        'drop ip any any -> any any (content:"data"; sid:1;)',
        "pass udp any any -> any 7 (sid:2;)",
        allow=["10.0.0.1"],
        block=["10.0.0.2"],
        policy="drop",
        rules=[{"action": "pass", "proto": "udp", "dport": [7, 9]}],
        flood={"enabled": True},
    )
    assert filter(sent_by("10.0.0.1")) == "pass allow_list"
    assert filter(sent_by("10.0.0.2", udp(7))) == "drop block_list"
    assert filter(sent_by("10.0.0.3", udp(8))) == "drop policy"
    assert filter(sent_by("10.0.0.3", udp(9))) == "drop sid:1"
    assert filter(sent_by("10.0.0.3", udp(9, data=b"fine"))) == "pass rule"
    assert filter(sent_by("10.0.0.3", udp(7))) == "pass sid:2"


@pytest.mark.host_only
@pytest.mark.parametrize("version", [4, 6])
def test_a_later_fragment_matches_only_plain_contents(chain, version):
    options = ['content:"evil"', 'content:"evil"; depth:4', 'content:!"good"', "dsize:<99"]
    rules = [
        f"alert udp any any -> any any ({each}; sid:{n};)" for n, each in enumerate(options, 1)
    ]
    filter = chain(*rules, 'alert udp any any -> any !5 (content:"evil"; sid:5;)')
    assert filter.verdict(to_port(9, b"evil1234", version, more=True)).sids == (1, 2, 3, 4, 5)
    assert filter.verdict(inbound(version, (17, b"evil1234"), offset=16)).sids == (1,)


@pytest.mark.host_only
def test_a_packet_that_hides_its_flags_is_dropped_only_if_a_rule_drops(replay, chain):
    tiny = inbound(4, (6, tcp(80, flags=0)[1][:8]), more=True)
    assert replay(signatures={"scans": "drop"})(tiny) == "drop malformed"
    assert replay(signatures={"scans": "alert"})(tiny) == "pass malformed"
    late = 'drop tcp any any -> any any (pcre:"/a/"; sid:1;)'
    assert chain(late, signatures={"inline": True})(tiny) == "drop malformed"
    dry = replay(signatures={"scans": "drop", "dry_run": True})
    assert (dry(tiny), dry(inbound(4, tcp(80, flags=0)))) == (
        "pass malformed",
        "pass sid:4200000001",
    )


@pytest.mark.host_only
def test_lengths_that_lie_read_nothing_beyond_the_packet(chain):
    filter = chain('drop ip any any -> any any (content:"evil"; sid:1;)')
    assert filter(to_port(9, b"....evil", length=5000)) == "drop sid:1"
    assert filter(to_port(9, b"....", length=5000)) == "pass policy"
    assert filter(to_port(9, b"....evil", length=32)) == "pass policy"
    assert filter(inbound(4, (17, udp(9, data=b"...e")[1] + b"vil"))) == "pass policy"
    assert filter(ethernet(ip(THEM[4], US[4], (47, b"evil")))) == "drop sid:1"


@pytest.mark.host_only
def test_a_rule_that_would_end_ipv6_draws_a_warning(chain):
    (warning,) = chain("drop icmp any any -> any any (sid:7;)").warnings
    assert "sid 7 drops neighbour discovery" in warning


@pytest.mark.host_only
def test_the_manuals_modules_work_as_they_are_printed(replay, tmp_path):
    page = "".join((REPOSITORY / f"docs/{n}.md").read_text() for n in ("signatures", "inline"))
    examples = re.findall(r"```(?:c|python)\n(.*?)```\s+```yaml\n(.*?)```", page, re.DOTALL)
    modules = []
    for code, settings in examples:
        modules += yaml.safe_load(settings)["signatures"]["modules"]
        modules[-1]["file"] = tmp_path / f"{len(modules)}{modules[-1]['file'].rpartition('/')[2]}"
        modules[-1]["file"].write_text(code)
    inline = replay(signatures={"modules": [modules.pop()]})
    assert inline(inbound(4, tcp(80, flags=ACK, data=b"../" * 6))) == "drop sid:2000003"
    filter = replay(signatures={"modules": modules})
    ntp = [filter(to_port(123, bytes([mode]))) for mode in (3, 6, 7)]
    assert ntp == ["pass policy", "pass sid:2000001", "drop sid:2000001"]
    web = [filter(inbound(4, tcp(80, flags=ACK, data=b"../" * count))) for count in (5, 6)]
    assert web == ["pass policy", "pass sid:2000002"]


@pytest.mark.host_only
def test_ebph_replay_names_the_sid_and_follows_a_workers_ban(tmp_path, filter_cache):
    (tmp_path / "var/cache").mkdir(parents=True)
    (tmp_path / "var/cache/ebpH").symlink_to(filter_cache)
    (tmp_path / "a.rules").write_text(
        'alert udp any any -> any 53 (content:"ev"; sid:11;)\n'
        'drop udp any any -> any 53 (content:"evil"; sid:12;)\n'
        'drop udp any any -> any 54 (pcre:"/^a+b$/"; sid:13;)\n'
        'drop udp any any -> any any (content:"e"; flowbits:isset,a; sid:14;)\n'
    )
    settings = {"signatures": {"files": [str(tmp_path / "a.rules")], "ban_time": "5s"}}
    (tmp_path / "ebph.yaml").write_text(yaml.safe_dump(settings))
    sent = [(0, 53, b"even"), (0, 53, b"evil"), (1, 54, b"aab"), (5, 9, b"e"), (7, 9, b"e")]
    (tmp_path / "a.pcap").write_bytes(pcap([(at * 10**6, to_port(*rest)) for at, *rest in sent]))
    flags = ["--root", tmp_path, "packets", tmp_path / "a.pcap", "--config", tmp_path / "ebph.yaml"]
    done = command("ebph-replay", *flags, "--json")
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"n": 1, "verdict": "pass", "reason": "sid:11", "sids": [11]},
        {"n": 2, "verdict": "drop", "reason": "sid:12", "sids": [12, 11]},
        {"n": 3, "verdict": "pass", "reason": "sid:13", "sids": [13]},
        {"n": 4, "verdict": "drop", "reason": "ban"},
        {"n": 5, "verdict": "pass", "reason": "policy"},
    ]
    assert "a.rules:4: sid 14 is skipped: ebpH does not support its flowbits" in done.stderr
    assert "sid:12" in command("ebph-replay", *flags).stdout
