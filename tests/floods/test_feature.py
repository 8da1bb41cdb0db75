"""Floods between namespaces, of generated packets, bounded in count and time."""

import itertools
import json
import os
import socket
import time

import pytest

from tests.support.floods import flooding, forged
from tests.support.harness import wait_for
from tests.support.network import FAR, HOST, OTHER, PEER, carries
from tests.support.packets import tcp, udp

# Low enough for an emulated guest to reach.
LIMITS = {f"{name}_limit": 200 for name in ("syn", "udp", "source")} | {"enabled": True}
SO_NO_CHECK = 11


@pytest.fixture
def wall(site):
    return site.start(flood=LIMITS)


def connects(wall, listener, source):
    client = wall.peer.socket(source, socket.SOCK_STREAM)
    client.connect(listener.getsockname()[:2])
    return client


def test_real_work_goes_on_under_two_floods_which_give_two_events_each(wall):
    ebph, (served, downloader) = wall.daemon, wall.connect(4)
    listener, resolver = wall.host.listen(HOST[4], 443), wall.peer.socket(OTHER[4], port=53)
    both = itertools.chain(*zip(forged(wall, tcp(443)), forged(wall, udp(9999)), strict=True))
    with flooding(wall, list(both)):
        starts = {v: ebph.event("flood_start", vector=v) for v in ("syn", "udp")}
        assert carries(downloader, served, 60_000)
        asker = wall.host.socket(HOST[4])
        asker.sendto(b"question", (OTHER[4], 53))
        resolver.sendto(b"answer", resolver.recvfrom(9)[1])
        assert asker.recv(9) == b"answer"
        connects(wall, listener, FAR[4]).send(b"new")
        assert listener.accept()[0].recv(9) == b"new"
        assert {attack["vector"] for attack in ebph.status()["flood"]["attacks"]} == {"syn", "udp"}
        assert f"syn on {HOST[4]} port 443" in ebph.admin("floods").stdout
        assert f"udp on {HOST[4]}" in ebph.cli("ebph-top").stdout
    ends = [ebph.event("flood_end", vector=vector) for vector in starts]
    assert [(e["victim"], e["port"]) for e in starts.values()] == [(HOST[4], 443), (HOST[4], 9999)]
    assert all(
        event["packets_per_second"] > 200 and event["top_sources"] for event in starts.values()
    )
    dropped = wall.status()["dropped"]
    assert sum(event["dropped"] for event in ends) == dropped["flood"] + dropped["challenge"] > 0
    assert len(ebph.events("flood_start")) == len(ebph.events("flood_end")) == 2


@pytest.mark.host_only
@pytest.mark.parametrize("version", [4, 6])
def test_a_real_client_answers_the_challenge(site, version):
    """Forged SYNs come again after a second, and use up what may pass on that alone."""
    wall = site.start(flood=LIMITS | {"answer_syns": False}, mode="generic")
    listener, client = (
        wall.host.listen(HOST[version], 443),
        wall.peer.socket(FAR[version], socket.SOCK_STREAM),
    )
    first = forged(wall, tcp(443), version, count=300)
    again = [frame[:-3] + b"\1" + frame[-2:] for frame in first]
    client.setblocking(False)
    wall.peer.send_frames("wan0", *first)
    client.connect_ex(listener.getsockname()[:2])
    time.sleep(0.95)
    with flooding(wall, again, burst=30, pause=0.02):
        peer = listener.accept()[1][0]
    assert peer == FAR[version]
    # Had it passed as a retry, the client would have had nothing to reset.
    assert tcp_counter(wall.peer, "OutRsts") > 0 < wall.status()["dropped"]["challenge"]


def test_a_gray_source_is_shown_and_pardoned_and_the_gateway_only_limited(wall):
    ebph = wall.daemon
    for source in (OTHER[4], FAR[4]):
        wall.peer.send_frames("wan0", *forged(wall, udp(9), source=source, count=300))
        time.sleep(0.2)
    wall.configure(flood=LIMITS)
    assert [(row["list"], row["address"]) for row in ebph.lists()] == [("gray", FAR[4])]
    assert wall.status()["dropped"]["rate_limit"] > 0
    sources = {each["address"] for each in ebph.event("flood_end")["top_sources"]}
    assert sources <= {OTHER[4], FAR[4]}
    assert "gray list" in ebph.admin("why", FAR[4]).stdout
    assert (wall.reaches(FAR[4]), wall.reaches(OTHER[4])) == (False, True)
    ebph.admin("unblock", FAR[4])
    assert wall.reaches(FAR[4])


@pytest.mark.host_only
def test_a_baseline_classes_traffic_persists_and_learns_nothing_from_an_attack(site):
    settings = {"enabled": True, "udp_limit": 4000, "learning_time": "1s"}
    wall, ebph = site.start(flood=settings), site.daemon
    frames = forged(wall, udp(9), count=5000)

    def baseline():
        return next(
            (b for b in ebph.status()["flood"]["baselines"] if b["victim"] == HOST[4]), None
        )

    with flooding(wall, frames, burst=1, pause=0.03):
        wait_for(lambda: baseline() and baseline()["learned"])
    usual = baseline()["rates"]["udp"]
    wall.ebphd("stop").ebphd("start")
    assert 0 < baseline()["rates"]["udp"] == pytest.approx(usual, abs=1)
    wall.peer.send_frames("wan0", *frames[:300])
    time.sleep(0.15)
    wall.peer.send_frames("wan0", *frames[300:600])
    assert (ebph.event("flood_start")["priority"], wall.dropped()) == ("low", 0)
    with flooding(wall, frames, burst=20, pause=0.01):
        wait_for(wall.dropped)
    assert ebph.event("flood_end")["priority"] == "high"
    assert baseline()["rates"]["udp"] == pytest.approx(usual, abs=1)
    ebph.admin("floods", "--relearn")
    assert json.loads((ebph.paths.state / "baselines.json").read_text())["victims"] == {}


@pytest.mark.parametrize("policy", ["round_robin", "2_tuple", "4_tuple", "5_tuple"])
def test_packets_are_spread_over_the_chosen_cpus(site, policy):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    wall = site.start(flood={"spread_over": cpus, "spread_by": policy})
    receiver, by_flow = wall.host.socket(HOST[4]), []
    for _ in range(24):
        sender = wall.peer.socket(PEER[4])
        sender.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)  # veth would leave it unfinished
        # Only a connected socket notes where its packets arrive.
        receiver.connect(sender.getsockname())
        arrivals = set()
        for _ in range(6):
            sender.sendto(b"?", receiver.getsockname())
            assert receiver.recv(1) == b"?"
            arrivals.add(receiver.getsockopt(socket.SOL_SOCKET, socket.SO_INCOMING_CPU))
        by_flow.append(arrivals)
    assert {len(each) for each in by_flow} == {len(cpus) if policy == "round_robin" else 1}
    assert len(set().union(*by_flow)) == (1 if policy == "2_tuple" else len(cpus))


def tcp_counter(side, name):
    names, values = (
        line.split() for line in side.run("grep", "^Tcp:", "/proc/net/snmp").splitlines()
    )
    return int(values[names.index(name)])


@pytest.mark.parametrize("version", [4, 6])
def test_a_new_client_gets_the_kernels_cookie_while_the_flood_stays_out(site, version):
    """Only its SYN has a rule, so the policy must know the cookie too."""
    site.peer.run("ethtool", "-K", "wan0", "gro", "on", "tso", "off")
    site.host.ip("link set wan0 mtu 1400")
    site.peer.ip("link set wan0 mtu 1400")
    rules = [{"action": "pass", "proto": "tcp", "flags": "syn"}]
    wall = site.start(flood=LIMITS, policy="drop", rules=rules)
    listener, client = (
        wall.host.listen(HOST[version], 443),
        wall.peer.socket(FAR[version], socket.SOCK_STREAM),
    )
    listener.listen(8)
    with flooding(wall, forged(wall, tcp(443), version)):
        wall.daemon.event("flood_start", vector="syn")
        segments, answered = tcp_counter(wall.host, "InSegs"), wall.status()["dropped"]["challenge"]
        client.connect(listener.getsockname()[:2])
        with listener.accept()[0] as served:
            assert carries(client, served) and carries(served, client)
            wait_for(lambda: wall.status()["dropped"]["challenge"] > answered + 1000, "the flood")
            assert tcp_counter(wall.host, "InSegs") < segments + 100
            assert carries(client, served, 30_000)
    # It needed neither a second SYN nor a reset.
    assert (wall.status()["passed"]["retry"], tcp_counter(wall.peer, "OutRsts")) == (0, 0)


@pytest.mark.host_only
def test_without_the_kernels_cookies_no_forged_syn_is_let_in_to_fill_a_queue(site):
    site.host.run("sysctl", "-qw", "net.ipv4.tcp_syncookies=0")
    wall = site.start(flood=LIMITS, mode="generic")
    listener = wall.host.listen(HOST[4], 443)
    with flooding(wall, forged(wall, tcp(443))):
        wall.daemon.event("flood_start", vector="syn")
        segments, answered = tcp_counter(wall.host, "InSegs"), wall.status()["dropped"]["challenge"]
        wait_for(lambda: wall.status()["dropped"]["challenge"] > answered + 5000, "the flood")
        assert tcp_counter(wall.host, "InSegs") == segments
        connects(wall, listener, FAR[4])
    assert wall.status()["passed"]["retry"] == 0


@pytest.mark.host_only
def test_a_flood_opens_no_way_past_a_signature_on_syns(site, tmp_path):
    (tmp_path / "a.rules").write_text(f"drop tcp {FAR[4]} any -> any 443 (flags:S; sid:1;)")
    wall = site.start(flood=LIMITS, mode="generic", signatures={"files": [tmp_path / "a.rules"]})
    listener, client = wall.host.listen(HOST[4], 443), wall.peer.socket(FAR[4], socket.SOCK_STREAM)
    listener.listen(8)
    client.setblocking(False)
    with flooding(wall, forged(wall, tcp(443))):
        wall.daemon.event("flood_start", vector="syn")
        client.connect_ex(listener.getsockname())
        assert wall.daemon.event("signature", sid=1)["dropped"]
        connects(wall, listener, PEER[4])
        assert listener.accept()[1][0] == PEER[4]
