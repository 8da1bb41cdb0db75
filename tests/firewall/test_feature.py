"""Real traffic between namespaces, through a running daemon's filter."""

import json
import os
import socket
import threading
import time
from datetime import datetime

import pytest

from ebph.kernel.loader import objects
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import compile_filter
from tests.support.harness import IN_GUEST, wait_for
from tests.support.network import FAR, HOST, OTHER, PEER, carries, is_readable
from tests.support.packets import THEM, ethernet, ip, sent_by, udp

pytestmark = pytest.mark.beside
both_families = pytest.mark.parametrize("version", [4, 6])
both_transports = pytest.mark.parametrize("kind", ["udp", "tcp"])


@both_families
@both_transports
def test_block_and_allow(wall, version, kind):
    source, daemon = FAR[version], wall.daemon
    assert wall.reaches(source, kind=kind)
    daemon.block(source)
    assert not wall.reaches(source, kind=kind)
    assert wall.reaches(PEER[version], kind=kind)
    daemon.allow(source)
    assert wall.reaches(source, kind=kind)
    daemon.disallow(source)
    assert not wall.reaches(source, kind=kind)
    daemon.unblock(source)
    assert wall.reaches(source, kind=kind)


@pytest.mark.parametrize(("version", "prefix"), [(4, "198.51.100.0/24"), (6, "2001:db8::/32")])
def test_a_prefix_is_blocked_by_command_configuration_and_file(wall, tmp_path, version, prefix):
    (tmp_path / "list").write_text(prefix)
    for section in ({"block": [prefix]}, {"block_files": [tmp_path / "list"]}):
        assert wall.configure(**section) == []
        assert not wall.reaches(FAR[version])
    wall.configure(block=[prefix], allow_files=[tmp_path / "list"])
    assert wall.reaches(FAR[version])
    wall.configure()
    wall.daemon.block(prefix)
    assert not wall.reaches(FAR[version])
    assert wall.reaches(PEER[version])


@both_families
@both_transports
def test_rules_match_in_order_and_count(wall, version, kind):
    rules = [
        {"action": "pass", "src": PEER[version], "proto": kind, "dport": [53, 5000]},
        {"action": "drop", "proto": kind, "dport": "3000-7999"},
    ]
    wall.configure(rules=rules)
    assert wall.reaches(PEER[version], 5000, kind)
    assert not wall.reaches(FAR[version], 5000, kind)
    assert not wall.reaches(PEER[version], 7999, kind)
    assert wall.reaches(PEER[version], 8000, kind)
    assert wall.reaches(FAR[version], 5000, "tcp" if kind == "udp" else "udp")
    if kind == "udp":
        wall.configure(rules=[{"action": "drop", "dport": 1}, *rules])
        counts = [(rule["matched"], rule["dropped"]) for rule in wall.daemon.rules()]
        assert counts == [(0, 0), (1, 0), (2, 2)]


def test_status_counts_each_packet_by_reason(wall):
    wall.configure(block=[THEM[4]], allow=["198.51.100.8"], rules=[{"action": "drop", "dport": 9}])
    before = wall.status()

    def frame(source, *tags):
        return ethernet(ip(source, "203.0.113.1", udp(9)), tags)

    blocked = [frame(THEM[4]), frame(THEM[4], 0x8100), frame(THEM[4], 0x88A8, 0x8100)]
    others = [frame("198.51.100.8")] * 5 + [frame("198.51.100.9")] * 7 + [frame(FAR[4])[:36]] * 11
    wall.peer.send_frames("wan0", *blocked, *others)
    wait_for(lambda: wall.status()["dropped"]["malformed"] == before["dropped"]["malformed"] + 11)
    after = wall.status()
    changes = {why: n - before["dropped"][why] for why, n in after["dropped"].items()}
    assert {why: n for why, n in changes.items() if n} == {
        "block_list": 3,
        "rule": 7,
        "malformed": 11,
    }
    assert after["passed"]["allow_list"] == before["passed"]["allow_list"] + 5
    assert after["entries"] == {"allow": 1, "block": 1}


def test_a_rate_limit_holds_on_the_real_clock(wall):
    wall.configure(rules=[{"action": "limit", "dport": 5000, "rate": "1/h", "burst": 3}])
    assert [wall.reaches(PEER[4], 5000) for _ in range(5)] == [True] * 3 + [False] * 2


@both_families
def test_under_policy_drop_the_host_still_gets_its_answers(wall, version):
    wall.configure(policy="drop")
    for side in (wall.host, wall.peer):
        side.ip("neighbour flush dev wan0")
    ours, theirs = wall.connect(version, outward=True)
    assert carries(ours, theirs) and carries(theirs, ours, 30_000)

    asker, server = wall.host.socket(HOST[version]), wall.peer.socket(PEER[version])
    asker.connect(server.getsockname())
    server.connect(asker.getsockname())
    assert carries(asker, server)
    assert carries(server, asker, 5000), "an answer in fragments"
    server.close()
    asker.send(b"anyone?")
    with pytest.raises(ConnectionRefusedError):  # which takes an ICMP error
        asker.recv(10)
    passed = wall.status()["passed"]
    assert passed["related"] and passed["fragment"] and passed["reply"]


@both_families
@both_transports
def test_under_policy_drop_only_what_a_rule_passes_gets_in(wall, version, kind):
    wall.configure(policy="drop", rules=[{"action": "pass", "dport": 22}])
    assert wall.reaches(PEER[version], 22, kind)
    assert not wall.reaches(PEER[version], 23, kind)


@both_families
def test_a_silent_connection_outlives_the_turn_to_policy_drop(wall, version):
    ours, theirs = wall.connect(version)
    wall.configure(policy="drop")
    assert carries(theirs, ours) and carries(ours, theirs)


def test_reloads_under_traffic_give_no_wrong_verdict(wall, tmp_path):
    """Both rule sets pass the same packets, each by other means, so any mixture would show."""
    (tmp_path / "list").write_text(FAR[4])
    sections = [
        {"block": [FAR[4]], "rules": [{"action": "drop", "proto": "udp", "dport": 7001}]},
        {
            "block_files": [tmp_path / "list"],
            "policy": "drop",
            "rules": [{"action": "pass", "dport": 7000}],
        },
    ]
    wall.configure(**sections[0])
    ours, theirs = wall.connect(4)
    wanted, unwanted = (wall.host.socket(HOST[4], port=port) for port in (7000, 7001))
    friend, foe = wall.peer.socket(PEER[4]), wall.peer.socket(FAR[4])
    done, rounds, wrong = threading.Event(), [], []

    def send():
        try:
            while not done.is_set() and len(rounds) < 5_000_000:
                foe.sendto(b"blocked", wanted.getsockname())
                friend.sendto(b"ruled out", unwanted.getsockname())
                friend.sendto(b"wanted", wanted.getsockname())
                assert wanted.recv(100) == b"wanted"
                assert carries(theirs, ours)
                rounds.append(None)
        except (AssertionError, OSError) as error:
            wrong.append(error)

    before, sender = wall.dropped(), threading.Thread(target=send)
    sender.start()
    try:
        for reload in range(1, 11 if IN_GUEST else 101):
            wall.configure(**sections[reload % 2])
    finally:
        done.set()
        sender.join()
    assert not wrong and not is_readable(unwanted)
    assert len(rounds) > 100
    assert wall.dropped() - before == 2 * len(rounds)


def test_bad_settings_leave_the_old_ones_in_force(wall):
    wall.configure(block=[FAR[4]])
    wall.write_config(rules=[{"action": "drop", "proto": "icmp", "dport": 70}])
    refused = wall.daemon.admin("reload", check=False)
    assert refused.returncode == 2
    assert "ebph.yaml:" in refused.stderr and "only tcp, udp and sctp have ports" in refused.stderr
    assert not wall.reaches(FAR[4])
    assert wall.daemon.get("firewall.block") == [FAR[4]]


def test_what_the_verifier_refuses_leaves_the_old_rules_in_force(site, filter_cache):
    # A build whose egress program, which only policy drop loads, exits without a result.
    code, cache = compile_filter(filter_cache), site.daemon.paths.cache
    code.description["programs"]["ebph_egress"] = {"code": "9500000000000000", "maps": []}
    body = json.dumps(code.description).encode()
    cache.unlink()
    objects._write_cache(cache / "filter.bpf", objects._seal(code.build, body) + b"\n" + body)

    site.start(block=[FAR[4]])
    site.write_config(policy="drop", allow=[FAR[4]])
    refused = site.daemon.admin("reload", check=False)
    assert refused.returncode == 1 and "the kernel refused the rules" in refused.stderr
    assert site.reaches(PEER[4]) and not site.reaches(FAR[4])
    assert site.daemon.get("firewall.policy") == "pass"


@pytest.mark.host_only
def test_the_kernel_ends_a_block_on_time_with_no_daemon(site):
    site.start()
    site.daemon.block("198.51.0.0/16", PEER[6])
    site.daemon.block(PEER[4], "198.51.100.0/24", "2001:db8::/32", duration="1500ms")
    site.daemon.crash()
    receivers = {version: site.host.socket(HOST[version]) for version in (4, 6)}

    def send(*sources):
        for source in sources:
            receiver = receivers[6 if ":" in source else 4]
            with site.peer.socket(source) as sender:
                sender.sendto(source.encode(), receiver.getsockname())

    send(PEER[4], FAR[6], *OTHER.values())
    assert [receivers[version].recv(99).decode() for version in (4, 6)] == list(OTHER.values())
    time.sleep(1.5)
    send(FAR[4], PEER[6], PEER[4], FAR[6])
    assert [receivers[version].recv(99).decode() for version in (4, 6)] == [PEER[4], FAR[6]]


def test_the_filter_has_no_gap_at_a_crash_or_a_restart_and_ends_with_stop(site):
    site.start(policy="drop", rules=[{"action": "pass", "dport": 7000}])
    (entry,) = site.daemon.block(FAR[4], duration="1h", reason="scanning")["entries"]
    site.daemon.allow(OTHER[6])
    asker, server = site.host.socket(HOST[4]), site.peer.socket(PEER[4])
    asker.connect(server.getsockname())
    server.connect(asker.getsockname())
    assert carries(asker, server)
    receiver = site.host.socket(HOST[4], port=7000)

    def still_filters():
        for source in (FAR[4], PEER[4]):
            site.peer.socket(source).sendto(source.encode(), receiver.getsockname())
        return receiver.recv(99).decode() == PEER[4] and carries(server, asker)

    site.daemon.crash()
    assert still_filters()
    for action in ("start", "restart"):
        site.ebphd(action)
        assert still_filters()
    assert site.status()["dropped"]["block_list"] == 3

    site.daemon.crash()
    site.ebphd("stop")
    assert "xdp" not in site.host.link("wan0")
    assert not site.host.run("tc", "filter", "show", "dev", "wan0", "egress")
    site.ebphd("start")
    assert entry in site.daemon.lists()
    assert 3000 < datetime.fromisoformat(entry["expires"]).timestamp() - time.time() <= 3600
    assert not site.reaches(FAR[4], 7000)
    assert site.reaches(OTHER[6])
    site.ebphd("stop")
    assert "xdp" not in site.host.link("wan0")


def test_it_can_be_switched_on_and_off_while_the_daemon_runs(wall):
    wall.daemon.set("firewall.interfaces", [])
    assert "xdp" not in wall.host.link("wan0")
    assert wall.daemon.block(FAR[4])["warnings"] == [
        "no interface is filtered; see ebph-admin status"
    ]
    wall.daemon.set("firewall.interfaces", "wan0")
    assert not wall.reaches(FAR[4])


def test_reloads_leak_nothing(wall):
    def descriptors():
        return len(os.listdir(f"/proc/{wall.daemon.pid}/fd"))

    before = descriptors()
    for port in range(5):
        wall.configure(policy="drop", rules=[{"action": "pass", "dport": port}])
    wall.configure()
    wait_for(lambda: descriptors() <= before, "the descriptors to be closed")


def test_a_full_flow_table_is_counted(wall):
    wall.configure(policy="drop")
    sender = wall.host.socket(HOST[4], socket.SOCK_DGRAM)
    for port in range(1, 60_001):
        sender.sendto(b"", (PEER[4], port))
    assert 0 < wall.status()["lost_flows"] < 1000


@pytest.mark.parametrize("version", [4, 6])
def test_a_block_that_has_dropped_packets_ends_when_it_is_lifted_or_shortened(wall, version):
    source = FAR[version]
    for lift in (wall.daemon.unblock, lambda each: wall.daemon.block(each, duration="1ms")):
        wall.daemon.block(source, duration="1h")
        assert [wall.reaches(source) for _ in range(3)] == [False] * 3
        lift(source)
        wait_for(lambda: wall.reaches(source), "its end")


@pytest.mark.host_only
def test_more_timed_entries_than_the_cache_starts_with_end_on_time(replay):
    judge, start = replay(), 30 * 86400 * 10**9
    blocked = [(0xF0000000 + 2 * n).to_bytes(4) for n in range(30_000)]
    ends = (start + (10 + n % 2 * 9000) * 10**9 for n in range(len(blocked)))
    judge._maps.lists.add(
        (each, 32, const.DROP_BAN, end) for each, end in zip(blocked, ends, strict=True)
    )
    frame = sent_by("240.0.0.0")

    def fates(sources):
        return [judge(frame[:26] + each + frame[30:]) for each in sources]

    assert set(fates(blocked)) == {"drop ban"}
    assert set(fates(each[:3] + bytes([each[3] + 1]) for each in blocked[:2000])) == {"pass policy"}
    for judge.seconds, expected in (
        (9.9, ["drop ban"] * 2),
        (10, ["pass policy", "drop ban"]),
        (9010, ["pass policy"] * 2),
    ):
        assert fates(blocked[:2000]) == expected * 1000


def test_nested_prefixes_come_and_go_one_by_one(wall):
    outer, inner = "198.51.0.0/16", "198.51.100.0/24"
    for first, second in ((outer, inner), (inner, outer)) * 2:
        wall.daemon.block(outer, inner)
        wall.daemon.unblock(first)
        assert not wall.reaches(FAR[4])
        wall.daemon.unblock(second)
        assert wall.reaches(FAR[4])
