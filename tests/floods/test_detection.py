"""Flood detection in the real kernel program, fed by hand on a clock of the test's own."""

import collections
import heapq
import ipaddress
import itertools
import json
import random

import pytest

from ebph._times import SECOND
from ebph.replay.captures import Captured, read_capture
from ebph.replay.routes import ends_of
from tests.support.harness import command
from tests.support.packets import (
    ACK,
    RST,
    SYN,
    THEM,
    US,
    ethernet,
    icmp,
    inbound,
    ip,
    outbound,
    pcap,
    tcp,
    udp,
)

ON = {"enabled": True}
VICTIM = "10.10.10.10"  # of the recorded floods
VECTORS = {
    "syn": lambda version: (tcp(443), {}),
    "syn_ack": lambda version: (tcp(443, flags=SYN | ACK), {}),
    "ack": lambda version: (tcp(443, flags=ACK), {}),
    "udp": lambda version: (udp(9999), {}),
    "ntp": lambda version: (udp(9999, sport=123), {}),
    "unlisted amplifier": lambda version: (udp(9999, sport=33848, data=bytes(900)), {}),
    "ping": lambda version: (icmp(version, {4: 8, 6: 128}[version]), {}),
    "icmp": lambda version: (icmp(version, {4: 3, 6: 1}[version], bytes(48)), {}),
    "fragment": lambda version: (udp(9999), {"offset": 1480}),
    "gre": lambda version: ((47, bytes(8)), {}),
    "malformed": lambda version: ((6, bytes(8)), {}),
}


def forged(version, vector, id=1):
    inner, options = VECTORS[vector](version)
    options, chance = options | {"id": id}, random.Random(1)
    while True:
        source = (
            0xF0000000 | chance.getrandbits(28)
            if version == 4
            else 0x3FFF << 112 | chance.getrandbits(108)
        )
        packet = ip(ipaddress.ip_address(source), US[version], inner, **options)
        yield ethernet(packet, to=b"\x02\0\0\0\0\x02")  # a broadcast gets no challenge


def pour(wall, frames, rate, seconds):
    """Returns how many met each fate."""
    fates = collections.Counter()
    for frame in itertools.islice(frames, round(rate * seconds)):
        wall.seconds += 1 / rate
        fates[wall(frame)] += 1
    return fates


def attack(wall, version, vector):
    frames = forged(version, vector)
    pour(wall, frames, 50_000, 0.03)
    assert pour(wall, frames, 50_000, 0.004) == {"drop flood": 200}
    return frames


@pytest.fixture
def wall(replay):
    return replay(hosts=[*US.values(), "203.0.113.2"], flood=ON)


@pytest.mark.parametrize("version", [4, 6])
def test_each_vector_is_dropped_while_it_lasts_and_only_for_its_victim(wall, version):
    for vector in VECTORS:
        frames = attack(wall, version, vector)
        assert wall(ethernet(ip(THEM[4], "203.0.113.2", udp(9999)))) == "pass policy"
        wall.seconds += 3.1
        assert wall(next(frames)).startswith("pass"), vector
        wall.seconds += 1


@pytest.mark.parametrize("version", [4, 6])
def test_what_the_host_asked_for_passes_any_flood(wall, version):
    request = udp(53, sport=5000)
    echo, reply = ({4: 8, 6: 128}[version], {4: 0, 6: 129}[version])
    for inner in (tcp(443, sport=5000), request, icmp(version, echo, id=7)):
        wall(outbound(version, inner))
    for vector in VECTORS:
        attack(wall, version, vector)
    pour(wall, forged(version, "ntp"), 50_000, 0.01)
    error = icmp(version, {4: 3, 6: 2}[version], ip(US[version], THEM[version], request))
    wanted = [
        inbound(version, tcp(5000, sport=443, flags=SYN | ACK)),
        inbound(version, udp(5000, sport=53, data=bytes(8)), more=True, id=9),
        inbound(version, udp(1), offset=16, id=9),
        inbound(version, icmp(version, reply, id=7)),
        inbound(version, error),
    ]
    assert list(map(wall, wanted)) == ["pass policy"] * len(wanted)
    download = itertools.repeat(inbound(version, tcp(5000, sport=443, flags=ACK)))
    assert pour(wall, download, 200_000, 0.01) == {"pass policy": 2000}
    assert wall(inbound(version, udp(5001, sport=53))) == "drop flood"
    assert wall(inbound(version, udp(1), offset=16, id=10)) == "drop flood"


@pytest.mark.parametrize("version", [4, 6])
def test_a_client_that_tries_again_and_completes_its_handshake_gets_in(wall, version):
    flood = attack(wall, version, "syn")
    attack(wall, version, "ack")
    syn = inbound(version, tcp(443, seq=100))
    assert [wall(syn), wall(syn)] == ["drop flood"] * 2
    wall.seconds += 1
    assert (
        wall(syn[:-4] + b"\1\2" + syn[-2:]) == "pass retry"
    )  # a new timestamp alters the checksum
    wall(outbound(version, tcp(40000, sport=443, flags=SYN | ACK, seq=5000, ack=101)))
    assert wall(inbound(version, tcp(443, flags=ACK, ack=5002))) == "drop flood"
    assert wall(inbound(version, tcp(443, flags=ACK, ack=5001))) == "pass policy"
    assert wall(inbound(version, tcp(443, sport=40001))) == "pass policy"
    assert wall(next(flood)) == "reply challenge"  # The port is now known to be served.


@pytest.mark.parametrize("answers", [True, False])
def test_only_a_port_that_is_served_is_answered_for_and_never_to_a_listed_source(replay, answers):
    wall = replay(hosts=[US[4]], flood=ON | {"answer_syns": answers})
    flood = attack(wall, 4, "syn")
    wall(outbound(4, tcp(40000, sport=443, flags=SYN | ACK)))
    assert pour(wall, flood, 50_000, 0.002) == {"reply challenge" if answers else "drop flood": 100}
    assert wall(inbound(4, tcp(444))) == "drop flood"
    syns = (inbound(4, tcp(443, seq=number)) for number in itertools.count())
    pour(wall, syns, 50_000, 0.01)
    assert pour(wall, syns, 50_000, 0.002) == {"drop gray_list": 100}


def to_inner_host(number, source="198.51.100.8"):
    return ethernet(ip(source, ipaddress.ip_address(0x0A010000 + number), udp(9)))


def test_a_flood_on_a_forwarded_host_costs_no_other_a_packet(wall):
    sources = (ipaddress.ip_address(0xF0000000 + number) for number in itertools.count())
    flood = (to_inner_host(0, source) for source in sources)
    pour(wall, flood, 50_000, 0.03)
    assert pour(wall, flood, 50_000, 0.004) == {"drop flood": 200}
    others = map(to_inner_host, range(1, 1000), sources)
    assert pour(wall, others, 10_000, 0.05) == {"pass policy": 500}


def test_a_flood_that_retransmits_is_challenged(wall):
    pour(wall, forged(4, "syn"), 50_000, 0.05)
    wall.seconds += 0.95
    fates = pour(wall, forged(4, "syn", id=2), 50_000, 0.05)
    assert fates == {"drop flood": 500, "pass retry": 30, "reply challenge": 1970}
    wall.seconds += 0.95
    copies = pour(wall, forged(4, "syn", id=2), 50_000, 0.05)
    assert copies == {"reply challenge": 30, "drop flood": 2470}
    attack(wall, 4, "ack")
    assert wall(inbound(4, tcp(443, flags=RST, seq=12345))) == "drop flood"


@pytest.mark.parametrize(("rate", "gray_seconds"), [(20_000, 60), (1_500, 10)])
def test_a_source_turns_gray_and_then_is_blocked(wall, rate, gray_seconds):
    ours, other = inbound(4, udp(9)), ethernet(ip(THEM[4], "203.0.113.2", udp(9)))
    assert pour(wall, itertools.repeat(ours), rate, 140 / rate) == {
        "pass policy": 100,
        "drop gray_list": 40,
    }
    assert wall(ethernet(ip("198.51.100.8", US[4], udp(9)))) == wall(other) == "pass policy"
    wall.seconds += gray_seconds - 1
    assert wall(ours) == "drop gray_list"
    wall.seconds += 1
    assert pour(wall, itertools.repeat(ours), rate, 140 / rate) == {
        "pass policy": 100,
        "drop ban": 40,
    }
    wall.seconds += 599
    assert wall(other) == "drop ban"
    wall.seconds += 2
    assert wall(other) == "pass policy"


def test_ipv6_sources_count_by_prefix(wall):
    frames = (ethernet(ip(f"2001:db8:2::{n:x}", US[6], udp(9))) for n in itertools.count())
    assert pour(wall, frames, 5000, 0.05) == {"pass policy": 100, "drop gray_list": 150}


def test_forgeries_get_no_peer_listed(replay):
    wall = replay(hosts=[US[4]], flood=ON, never_ban=["198.51.100.53"], allow=["198.51.100.9"])
    wall(outbound(4, tcp(40000, sport=443, flags=SYN | ACK, seq=1)))
    wall(inbound(4, tcp(443, flags=ACK, ack=2)))
    wall(ethernet(ip(US[4], "198.51.100.54", udp(51820))))
    for source in (THEM[4], "198.51.100.53", "198.51.100.54"):
        frame = ethernet(ip(source, US[4], udp(9)))
        assert pour(wall, itertools.repeat(frame), 50_000, 0.02) == {
            "pass policy": 100,
            "drop rate_limit": 900,
        }
        wall.seconds += 0.1
        assert wall(frame) == "pass policy"
    allowed = itertools.repeat(ethernet(ip("198.51.100.9", US[4], udp(9))))
    assert pour(wall, allowed, 100_000, 0.02) == {"pass allow_list": 2000}


def test_ordinary_load_is_let_in_again_after_a_burst(wall):
    frames = attack(wall, 4, "udp")
    pour(wall, frames, 6000, 3.2)
    assert pour(wall, frames, 6000, 0.3) == {"pass policy": 1800}


@pytest.mark.parametrize(("limit", "lost"), [(10_000, range(1, 200)), ("never", [0])])
def test_a_burst_of_one_vector_harms_the_others_only_briefly(replay, limit, lost):
    wall, clients = replay(hosts=[US[4]], flood=ON | {"udp_limit": limit}), forged(4, "udp")
    pour(wall, forged(4, "ping"), 50_000, 0.005)
    assert pour(wall, clients, 500, 2)["drop flood"] in lost


@pytest.mark.parametrize("version", [4, 6])
def test_tunnels_proxies_and_reordered_fragments_are_no_floods(wall, version):
    wall(outbound(version, udp(4789, sport=50_000)))
    wall(outbound(version, tcp(40000, sport=443, flags=SYN | ACK, seq=1)))
    wall(inbound(version, tcp(443, flags=ACK, ack=2)))
    for frame, rate in (
        (inbound(version, udp(4789, sport=51_000)), 50_000),
        (inbound(version, tcp(443, sport=41_000)), 3000),
        (inbound(version, udp(1), offset=16), 3000),
    ):
        assert set(pour(wall, itertools.repeat(frame), rate, 0.2)) == {"pass policy"}
        wall.seconds += 1
    stranger = itertools.repeat(ethernet(ip("198.51.100.8", US[4], udp(4789))))
    assert pour(wall, stranger, 50_000, 0.01)["drop gray_list"] == 400


def test_random_sources_flush_nothing(wall):
    wall(outbound(4, udp(53, sport=5000)))
    offender = ethernet(ip("198.51.100.8", US[4], udp(9)))
    pour(wall, itertools.repeat(offender), 50_000, 0.01)
    pour(wall, forged(4, "udp"), 100_000, 0.2)
    assert (wall(offender), wall(inbound(4, udp(5000, sport=53)))) == (
        "drop gray_list",
        "pass policy",
    )


def test_a_pass_rule_does_not_skip_it_and_a_dry_run_drops_nothing(replay):
    rules = [{"action": "pass", "proto": "udp"}]
    attack(replay(hosts=[US[4]], flood=ON, rules=rules, policy="drop"), 4, "udp")
    dry = replay(hosts=[US[4]], flood=ON | {"dry_run": True})
    assert pour(dry, forged(4, "udp"), 50_000, 0.04) == {"pass policy": 1000, "pass flood": 1000}


def _source_of(frame):
    return ends_of(frame)[0]


def frames_of(path):
    with path.open("rb") as file:
        return list(read_capture(file, str(path)))


def at_the_victim(packets, as_server):
    """A conversation with one end moved to the victim, and squeezed into the flood's 2 s."""
    frames = [packet.frame for packet in packets]
    start = frames[0].index(_source_of(frames[0]))
    end = frames[0][start + 4 : start + 8] if as_server else _source_of(frames[0])
    span = max(1, packets[-1].time - packets[0].time)
    for packet in packets:
        time = SECOND // 10 + (packet.time - packets[0].time) * (SECOND * 18 // 10) // span
        yield time, packet.frame.replace(end, ipaddress.ip_address(VICTIM).packed), True


@pytest.mark.host_only
@pytest.mark.parametrize(
    "which",
    ["snmp", "dns", "DOMINATE", "spoofed", "."],
    ids=lambda name: name.strip(".") or "mixed",
)
def test_recorded_floods_with_ordinary_traffic(replay, public_data, which):
    floods = [frames_of(path) for path in sorted(public_data.glob(f"packets/floods/*{which}*"))]
    looped = itertools.chain.from_iterable(zip(*map(itertools.cycle, floods), strict=False))
    flood = (
        (n * 10_000, packet.frame, False) for n, packet in zip(range(200_000), looped, strict=False)
    )
    ordinary = [frames_of(path) for path in sorted(public_data.glob("packets/ordinary/*.pcap"))]
    ordinary = [packets for packets in ordinary if len(_source_of(packets[0].frame) or "") == 4]
    # The others hold a SYN flood, in which a capture cannot say whether a client would get in.
    served = [packets for packets in ordinary if len(packets) > 13] if which == "snmp" else []
    talks = [at_the_victim(p, False) for p in ordinary] + [at_the_victim(p, True) for p in served]
    wall, passed, total = (
        replay(hosts=[VICTIM], flood=ON),
        collections.Counter(),
        collections.Counter(),
    )
    for time, frame, is_ordinary in heapq.merge(flood, *talks, key=lambda each: each[0]):
        verdict = wall.judge(Captured(time, frame))
        if time >= SECOND // 20 and verdict.reason != "outgoing":
            passed[is_ordinary] += verdict.verdict != "drop"
            total[is_ordinary] += 1
    print(
        f"dropped {1 - passed[False] / total[False]:.2%}; ordinary {passed[True]} of {total[True]}"
    )
    assert passed[False] <= total[False] / 100
    assert passed[True] == total[True] > 300


@pytest.mark.host_only
def test_ordinary_captures_lose_nothing_even_with_no_host_named(replay, public_data):
    wall = replay(flood=ON)
    for path in public_data.glob("packets/ordinary/*.pcap"):
        packets, start = frames_of(path), wall.seconds + 10
        for packet in packets:
            wall.seconds = start + (packet.time - packets[0].time) / SECOND
            assert wall.verdict(packet.frame).verdict == "pass", path.name


@pytest.mark.host_only
def test_the_replay_command(filter_cache, tmp_path):
    (tmp_path / "ebph.yaml").write_text("flood: {enabled: true}")
    (tmp_path / "var/cache").mkdir(parents=True)
    (tmp_path / "var/cache/ebpH").symlink_to(filter_cache)
    (tmp_path / "in").write_bytes(pcap(zip(range(0, 10_000, 10), forged(4, "syn"), strict=False)))
    flags = ["--config", tmp_path / "ebph.yaml", "--host", US[4], "--root", tmp_path, "--json"]
    rows = map(
        json.loads, command("ebph-replay", "packets", tmp_path / "in", *flags).stdout.splitlines()
    )
    assert [row["reason"] for row in rows] == ["policy"] * 500 + ["flood"] * 500
