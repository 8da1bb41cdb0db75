"""Compiled rules and sets against plain references, in the real program."""

import ipaddress
import random

import pytest

from ebph.kernel.loader.layout import const
from tests.support.harness import IN_GUEST
from tests.support.packets import THEM, ethernet, icmp, inbound, ip, sent_by, tcp, udp

FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ece": 64, "cwr": 128}
ADDRESS = {4: ipaddress.IPv4Address, 6: ipaddress.IPv6Address}
BITS = {4: 32, 6: 128}
PACKETS = 300 if IN_GUEST else 1500


def random_span(chance, version, centres):
    """Near one of a few addresses, so that spans nest and overlap at every scale."""
    bits = BITS[version]
    first = chance.choice(centres[version]) ^ chance.getrandbits(chance.randint(1, bits))
    size = chance.choice([0, 0, chance.randint(0, 8), chance.randint(0, bits - 8)])
    if chance.random() < 0.3:
        return version, first, min(first + chance.getrandbits(size), 2**bits - 1)
    return version, first >> size << size, first | 2**size - 1


def random_centres(chance):
    # Not ::, around which are the IPv4-mapped addresses.
    ends = {4: [0, 2**32 - 1], 6: [2**128 - 1]}
    return {v: [chance.getrandbits(BITS[v]) for _ in range(3)] + ends[v] for v in (4, 6)}


def written(span):
    version, first, last = span
    return f"{ADDRESS[version](first)}-{ADDRESS[version](last)}"


def near(chance, first, last, highest):
    value = chance.choice([first, last, chance.randint(first, last)] * 3 + [first - 1, last + 1])
    return min(max(value, 0), highest)


def random_rule(chance, centres, breadth):
    def some(make):
        return [make() for _ in range(chance.choice([1, 1, 2, 3]))]

    def ports():
        first = chance.choice([0, 65535, chance.randint(0, 200), chance.randint(0, 65535)])
        return first, min(65535, first + chance.choice([0, 0, 9, 5000]))

    version = chance.choice([4, 6])
    choices = {
        "src": some(lambda: random_span(chance, version, centres)),
        "dst": some(lambda: random_span(chance, version, centres)),
        "proto": chance.choice([[6], [17], [6, 17], [1, 58], [47], [132]]),
        "sport": some(ports),
        "dport": some(ports),
        "interface": chance.sample(["eth0", "eth1", "eth2"], 2),
    }
    flags = chance.sample(list(FLAGS), 3)
    choices |= {"flags": flags[: chance.randint(1, 2)], "no_flags": flags[2:]}
    rule = {key: choices[key] for key in chance.sample(list(choices), chance.randint(breadth, 7))}
    if rule.keys() & {"flags", "no_flags"} and "proto" in rule:
        rule["proto"] = [6]
    if rule.keys() & {"sport", "dport"} and rule.get("proto") in ([1, 58], [47]):
        del rule["proto"]
    return rule | {"action": chance.choice(["pass", "drop"])}


def as_configured(rule):
    spell = {"src": written, "dst": written, "sport": "%d-%d".__mod__, "dport": "%d-%d".__mod__}
    return {key: list(map(spell[key], v)) if key in spell else v for key, v in rule.items()}


def packet_near(chance, rule):
    spans = rule.get("src") or rule.get("dst")
    version = spans[0][0] if spans else chance.choice([4, 6])
    packet = {"version": version, "proto": chance.choice(rule.get("proto", [6, 6, 17, 47]))}
    for key, highest in (("src", 2 ** BITS[version] - 1), ("dst", 2 ** BITS[version] - 1)):
        packet[key] = near(
            chance, *chance.choice(rule.get(key, [(0, 1 << 24, highest)]))[1:], highest
        )
    packet["later"] = chance.random() < 0.05
    if packet["proto"] in (6, 17, 132) and not packet["later"]:
        for key in ("sport", "dport"):
            packet[key] = near(chance, *chance.choice(rule.get(key, [(0, 65535)])), 65535)
        if packet["proto"] == 6:
            wanted = sum(FLAGS[name] for name in rule.get("flags", []))
            packet["flags"] = chance.choice([wanted, wanted, chance.getrandbits(8)])
    return packet


def frame_of(packet):
    body = tcp(packet.get("dport", 80), packet.get("sport", 80), packet.get("flags", 2))[1]
    source, destination = (ADDRESS[packet["version"]](packet[key]) for key in ("src", "dst"))
    return ethernet(ip(source, destination, (packet["proto"], body), offset=64 * packet["later"]))


def matches(rule, packet, interface):
    for key, wanted in rule.items():
        value = packet.get("flags" if key == "no_flags" else key)
        if key in ("src", "dst"):
            fits = any(v == packet["version"] and a <= value <= b for v, a, b in wanted)
        elif key in ("sport", "dport"):
            fits = value is not None and any(first <= value <= last for first, last in wanted)
        elif key in ("flags", "no_flags"):
            fits = value is not None and all(
                bool(value & FLAGS[f]) == (key == "flags") for f in wanted
            )
        else:
            fits = key == "action" or (interface if key == "interface" else value) in wanted
        if not fits:
            return False
    return True


@pytest.mark.parametrize(
    ("seed", "size", "breadth"),
    [
        *((seed, size, 1) for seed, size in enumerate([1, 3, 10, 10, 30])),
        *((5, 64, 3), (6, 65, 3), (7, 300, 4)),
        pytest.param(8, 4200, 6, marks=pytest.mark.host_only),
    ],
)
def test_random_rules_agree_with_a_plain_first_match(replay, seed, size, breadth):
    chance = random.Random(seed)
    centres = random_centres(chance)
    rules = [random_rule(chance, centres, breadth) for _ in range(size)]
    interface, policy = chance.choice(["eth0", "eth1", "other"]), chance.choice(["pass", "drop"])
    judge = replay(interface=interface, policy=policy, rules=list(map(as_configured, rules)))
    winners = set()
    for _ in range(PACKETS if size < 1000 else 400):
        packet = packet_near(chance, chance.choice([*rules, *rules[4096:] * 10]))
        first = next((n for n, r in enumerate(rules, 1) if matches(r, packet, interface)), None)
        verdict = judge.verdict(frame_of(packet))
        assert verdict.rule == first, packet
        assert verdict.verdict == (rules[first - 1]["action"] if first else policy), packet
        winners.add(first)
    assert len(winners) >= min(size / 10, 30)
    assert size < 4096 or max(filter(None, winners)) > 4096


@pytest.mark.parametrize(("seed", "size"), [(1, 4), (2, 9), (3, 200), (4, 3000)])
def test_random_sets_agree_with_a_plain_search(replay, seed, size):
    chance = random.Random(seed)
    centres = random_centres(chance)
    spans = [random_span(chance, chance.choice([4, 6]), centres) for _ in range(size)]
    spans = [span for span in spans if size < 100 or span[2] - span[1] < 300]
    judge, seen = replay(block=list(map(written, spans))), set()
    for _ in range(PACKETS):
        version, first, last = chance.choice(spans)
        stray = chance.choice([0, 0, 1 << chance.randrange(BITS[version])])
        source = near(chance, first, last, 2 ** BITS[version] - 1) ^ stray
        blocked = any(v == version and a <= source <= b for v, a, b in spans)
        expected = "drop block_list" if blocked else "pass policy"
        assert judge(sent_by(str(ADDRESS[version](source)))) == expected
        seen.add(blocked)
    assert seen == {True, False}


def test_a_prefix_of_one_family_says_nothing_of_the_other(replay):
    for everything, blocked, other in (("0.0.0.0/0", 4, 6), ("::/0", 6, 4)):
        judge = replay(block=[everything])
        assert judge(sent_by(THEM[blocked])) == "drop block_list"
        assert judge(sent_by(THEM[other])) == "pass policy"


def test_the_verifier_takes_the_most_rules_with_every_stage_and_the_deepest_tries(replay, tmp_path):
    deep = [str(ADDRESS[v](1 << bit)) for v in (4, 6) for bit in range(1, BITS[v])]
    (tmp_path / "deep").write_text("\n".join(deep))
    (tmp_path / "a.rules").write_text("alert tcp any any -> any 1 (flow:established; sid:1;)")
    everything = {"src": deep, "dst": deep, "sport": 1, "flags": "syn", "interface": "eth0"}
    everything |= {"out_interface": "eth1", "state": "new"}
    rules = [{"action": "limit", "rate": "1/s", "proto": "tcp", **everything}]
    rules += [{"action": "pass", "dport": port} for port in range(2, const.MAX_PACKET_RULES + 1)]
    judge = replay(
        allow=deep,
        block=deep,
        block_files=[tmp_path / "deep"],
        policy="drop",
        rules=rules,
        flood={"enabled": True},
        signatures={"files": [tmp_path / "a.rules"]},
    )
    assert judge.verdict(inbound(6, udp(const.MAX_PACKET_RULES))).rule == const.MAX_PACKET_RULES
    assert judge(inbound(4, udp(1))) == "drop policy"


def test_a_rate_limit_passes_its_burst_and_then_its_rate(replay):
    judge = replay(rules=[{"action": "limit", "proto": "icmp", "rate": "10/s", "burst": 7}])
    ping = inbound(4, icmp(4, 8))
    assert [judge(ping) for _ in range(9)] == ["pass rule"] * 7 + ["drop rate_limit"] * 2
    assert judge(inbound(4, udp(9))) == "pass policy"
    passed = 0
    for step in range(1, 1301):
        judge.seconds = step / 100
        passed += judge(ping) == "pass rule"
    assert passed == 130
    judge.seconds = 1000
    assert [judge(ping) for _ in range(20)].count("pass rule") == 7


def test_the_default_burst_is_one_periods_worth(replay):
    judge = replay(rules=[{"action": "limit", "dport": 22, "rate": "3/m"}])
    assert [judge(inbound(4, tcp(22))) for _ in range(5)].count("pass rule") == 3


def test_icmp_types(replay):
    pings = {"action": "drop", "proto": ["icmp", "icmpv6"], "icmp_type": "echo-request"}
    others = [
        {"action": "drop", "proto": "icmp", "icmp_type": [13, 255]},
        {"action": "drop", "no_flags": "ack"},
    ]
    judge = replay(rules=[pings, *others])
    dropped = {
        version: [
            kind
            for kind in range(256)
            if judge(inbound(version, icmp(version, kind))) == "drop rule"
        ]
        for version in (4, 6)
    }
    assert dropped == {4: [8, 13, 255], 6: [128]}
    assert judge.warnings == []


def test_rules_that_would_end_ipv6_or_never_match_are_warned_of(replay):
    for rule in ({"action": "drop"}, {"action": "limit", "proto": "icmpv6", "rate": 9}):
        assert "rule 1 drops neighbour discovery" in replay(rules=[rule]).warnings[0]
    judge = replay(interfaces=["wan*"], rules=[{"action": "drop", "interface": "wna0"}])
    assert judge.warnings == ["a rule names wna0, which is not in firewall.interfaces"]
