"""The firewall on a router, between three namespaces, and its rules in a replay."""

import itertools
import json
import random
import socket

import pytest

from ebph._errors import BadInput
from tests.support.floods import flooding, forged
from tests.support.harness import command, wait_for
from tests.support.network import HOST, PEER, carries, is_readable
from tests.support.packets import (
    ACK,
    SYN,
    THEM,
    US,
    ethernet,
    icmp,
    ip,
    pcap,
    settings_of,
    tcp,
    udp,
)
from tests.support.router import GATEWAYS, INSIDE, INTERFACES

LAN, DMZ = INSIDE["lan0"], INSIDE["dmz0"]
RULES = [
    {"action": "pass", "state": "established"},
    {"action": "pass", "interface": "lan0", "out_interface": "wan0"},
    {"action": "pass", "out_interface": "dmz0", "proto": "tcp", "dport": 80, "flags": "syn"},
    {"action": "pass", "traffic": "local", "proto": "tcp", "dport": 22, "state": "new"},
    {"action": "drop", "traffic": "forwarded"},
    {"action": "drop", "state": "new", "proto": ["tcp", "udp"]},
]


def matched(site):
    return [rule["matched"] for rule in site.daemon.rules()]


@pytest.mark.parametrize("version", [4, 6])
def test_rules_tell_forwarded_from_local_and_new_from_established(router, version):
    site, inside = router.site, router.inside
    assert site.configure(interfaces=INTERFACES, rules=RULES) == []
    outsider, lan = (site.peer, PEER[version]), (inside, LAN[version])
    own, dmz = (site.host, HOST[version]), (inside, DMZ[version])
    cases = [
        (lan, outsider, 443, 2, True),
        (outsider, dmz, 80, 3, True),
        (outsider, own, 22, 4, True),
        (outsider, (site.host, GATEWAYS["lan0"][version]), 22, 4, True),
        (outsider, lan, 80, 5, False),
        (outsider, dmz, 22, 5, False),
        (outsider, own, 80, 6, False),
        (lan, own, 443, 6, False),
    ]
    for client, server, port, rule, passes in cases:
        before = matched(site)[rule - 1]
        assert router.connects(*client, *server, port) == passes, (client, server, port)
        assert matched(site)[rule - 1] > before


@pytest.mark.host_only
def test_replies_and_errors_come_back_through_nat(router):
    site = router.site
    site.configure(interfaces=INTERFACES, rules=RULES)
    chain = "chain out { type nat hook postrouting priority 100; oif wan0 masquerade; }"
    site.host.run("nft", f"table ip mine {{ {chain}; }}")
    asker, resolver = router.inside.socket(LAN[4]), site.peer.socket(PEER[4], port=53)
    asker.connect(resolver.getsockname())
    asker.send(b"question")
    _, seen_from = resolver.recvfrom(9)
    assert seen_from[0] == HOST[4]
    before = site.dropped()
    site.peer.socket(PEER[4], port=54).sendto(b"forged", seen_from)
    resolver.sendto(b"answer", seen_from)
    assert (asker.recv(9), site.dropped()) == (b"answer", before + 1)
    resolver.close()
    asker.send(b"again")
    with pytest.raises(ConnectionRefusedError):
        asker.recv(9)
    listener, client = site.peer.listen(PEER[4]), router.inside.socket(LAN[4], socket.SOCK_STREAM)
    client.connect(listener.getsockname())
    with listener.accept()[0] as served:
        assert carries(served, client, 50_000)
    site.host.run("nft", "delete table ip mine")


@pytest.mark.host_only
def test_under_policy_drop_a_rule_for_the_syn_lets_a_forwarded_connection_in(router):
    router.site.configure(policy="drop", rules=[{"action": "pass", "dport": 80, "flags": "syn"}])
    for port, passes in ((80, True), (81, False)):
        assert router.connects(router.site.peer, PEER[4], router.inside, LAN[4], port) == passes


@pytest.mark.host_only
def test_ipv6_is_forwarded_even_from_an_interface_that_acts_as_a_host(router):
    site = router.site
    site.configure(rules=[{"action": "drop", "out_interface": "lan0", "dport": 80}])
    site.host.run("sysctl", "-qw", "net.ipv6.conf.wan0.forwarding=0")
    for port, passes in ((80, False), (81, True)):
        assert router.connects(site.peer, PEER[6], router.inside, LAN[6], port) == passes
    site.host.run("sysctl", "-qw", "net.ipv6.conf.wan0.forwarding=1")


@pytest.mark.host_only
def test_an_outgoing_interface_is_followed_by_its_name(router):
    site = router.site
    site.host.ip("link delete dmz0")
    (warning,) = site.configure(rules=[{"action": "drop", "out_interface": "dmz0"}])
    assert "out_interface dmz0, and there is no such interface yet" in warning
    router.plug("dmz0")
    wait_for(lambda: not site.status()["warnings"], "the new interface")
    assert not router.connects(site.peer, PEER[4], router.inside, DMZ[4], 80)
    assert router.connects(site.peer, PEER[4], router.inside, LAN[4], 80)


@pytest.mark.host_only
def test_a_flood_on_an_inner_host_is_reported_and_its_new_clients_get_in_at_once(router):
    site = router.site
    site.configure(mode="generic", flood={"enabled": True, "syn_limit": 200})
    listener = router.inside.listen(LAN[4], 443)
    with flooding(site, forged(site, tcp(443), victim=LAN[4])):
        site.daemon.event("flood_start", victim=LAN[4], vector="syn")
        retries = site.status()["passed"]["retry"]
        site.peer.socket(PEER[4], socket.SOCK_STREAM).connect((LAN[4], 443))
        wait_for(lambda: is_readable(listener))
    assert site.status()["passed"]["retry"] == retries


def test_random_rules_agree_with_a_plain_first_match(replay):
    chance = random.Random(1)
    choices = {
        "interface": ["eth0", "eth1"],
        "out_interface": ["eth1", "eth2", ["eth2", "eth3"]],
        "traffic": ["local", "forwarded"],
        "state": ["new", "established"],
    }
    ways = {
        US[4]: None,
        "224.0.0.5": None,
        "10.1.0.1": "eth1",
        "10.1.2.1": "eth2",
        "10.4.0.1": "eth4",
    }
    rules = [
        {"action": "drop", "dport": chance.randrange(30)}
        | {key: chance.choice(values) for key, values in choices.items() if chance.random() < 0.5}
        for _ in range(200)
    ]
    rules = [
        rule for rule in rules if rule.get("traffic") != "local" or "out_interface" not in rule
    ]
    routes = ["0.0.0.0/0=eth0", "10.1.0.0/16=eth1", "10.1.2.0/24=eth2", "10.4.0.0/16=eth4"]
    judge, winners = replay([US[4]], "eth0", routes, rules=rules), set()
    for (target, way), port, state in itertools.product(ways.items(), range(30), choices["state"]):
        if state == "established":
            if target.startswith("224"):
                continue
            assert judge(ethernet(ip(target, THEM[4], udp(40000, sport=port)))) == "pass outgoing"
        facts = {"interface": "eth0", "out_interface": str(way), "state": state}
        facts["traffic"] = "forwarded" if way else "local"
        fitting = (
            number
            for number, rule in enumerate(rules, 1)
            if rule["dport"] == port and all(v in rule.get(key, v) for key, v in facts.items())
        )
        winners.add(first := next(fitting, None))
        assert judge.verdict(ethernet(ip(THEM[4], target, udp(port)))).rule == first
    assert len(winners) > 40


@pytest.mark.host_only
def test_only_the_true_ack_completes_a_handshake_and_neighbour_discovery_is_not_new(replay):
    judge = replay(
        routes=["10.1.0.0/16=lan0"],
        interface="wan0",
        rules=[{"action": "pass", "flags": "syn"}, {"action": "drop", "state": "new"}],
    )
    judge(ethernet(ip("10.1.0.1", THEM[4], tcp(40000, sport=80, flags=SYN | ACK, seq=7))))
    acks = (ethernet(ip(THEM[4], "10.1.0.1", tcp(80, flags=ACK, ack=n))) for n in (9, 8, 9))
    assert list(map(judge, acks)) == ["drop rule", "pass policy", "pass policy"]
    assert judge(ethernet(ip("fe80::1", US[6], icmp(6, 135), hops=255))) == "pass policy"
    assert judge.warnings == []


@pytest.mark.host_only
def test_mistakes_in_rules_and_routes_are_named(tmp_path):
    rule = {"action": "drop", "traffic": "local", "out_interface": "eth0"}
    with pytest.raises(BadInput, match="local traffic has no `out_interface`"):
        settings_of({"rules": [rule]})
    with pytest.raises(BadInput, match="over 256 different out_interfaces"):
        settings_of({"rules": [{"action": "drop", "out_interface": f"v{n}"} for n in range(257)]})
    (tmp_path / "a.pcap").write_bytes(pcap([]))
    (tmp_path / "a.yaml").write_text(json.dumps({"firewall": {"rules": RULES}}))
    flags = ["packets", tmp_path / "a.pcap", "--config", tmp_path / "a.yaml", "--root", tmp_path]
    done = command("ebph-replay", *flags, "--route", "10.0.0.0/8", check=False)
    assert "--route: '10.0.0.0/8' is not PREFIX=INTERFACE" in done.stderr
