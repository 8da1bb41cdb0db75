"""Signatures, modules and workers in a daemon, with packets over veth."""

import json
import os
import signal
import threading
from pathlib import Path

import pytest
from msgspec import convert

from ebph.client import Error
from ebph.metrics import render
from ebph.signatures.feature import Signatures
from ebph.signatures.results import SignaturesStatus
from tests.support.harness import wait_for
from tests.support.inspection import PORT, Bench
from tests.support.network import FAR, HOST, OTHER, PEER, is_readable
from tests.support.packets import ethernet, ip, udp

pytestmark = pytest.mark.beside
DROP_EVIL = f'drop udp any any -> any {PORT} (msg:"Evil \x1b[2J"; content:"evil"; sid:1; rev:2;)'
BY_FIRST_BYTE = """
int inspect(const struct ebph_packet *packet)
{
    if (!packet->captured)
        return EBPH_NEXT;
    return packet->payload[0] == 'd' ? EBPH_DROP : packet->payload[0] == 'l' ? EBPH_LOG : EBPH_NEXT;
}
"""
EVERY_THIRD = """
BPF_HASH(seen, u16, u64);

static int inspect(const struct ebph_packet *packet)
{
    u16 port = packet->dport;
    u64 zero = 0, *count = seen.lookup_or_try_init(&port, &zero);
    return packet->payload[0] == 'd' || (count && ++*count % 3 == 0) ? EBPH_DROP : EBPH_NEXT;
}
"""
OBEDIENT = """
import os, time

flows = set()

def inspect(packet):
    order = packet.payload.decode()
    if order == "crash":
        os._exit(7)
    if order == "hang":
        time.sleep(100)
    if order == "raise":
        raise KeyError("no\\nway")
    if order == "first":
        flows.add(packet.sport)
    if order == "again":
        return "log" if packet.sport in flows else None
    return order if order in ("log", "ban") else None
"""


def test_a_live_drop_with_its_events_and_counters(bench):
    assert bench.status() is None
    assert bench.configure(DROP_EVIL) == []
    for source in PEER.values():
        assert bench.arrives(b"." * 1400 + b"evi", source)
        assert not bench.arrives(b"." * 1400 + b"evil", source)
    bench.send(b"evil", times=99)
    wait_for(lambda: bench.counts(1) == (101, 101), "the counts")
    assert bench.site.status()["dropped"]["signature"] == 101
    events = wait_for(lambda: (found := bench.daemon.events("signature", sid=1))[4:] and found)
    assert len(events) < 20
    wanted = {"msg": "Evil \x1b[2J", "rev": 2, "src": PEER[6], "dst": HOST[6], "dport": PORT}
    assert events[1].items() >= (wanted | {"proto": "udp", "dropped": True}).items()

    bench.configure("alert tcp any any -> any 1 (sid:2;)", DROP_EVIL, "alert x (sid:3;)")
    assert bench.counts(1) == (101, 101)
    scraped = render(Signatures.metrics(convert(bench.daemon.status(), SignaturesStatus))).decode()
    assert 'ebph_signature_packets_total{stage="selected"} 103.0' in scraped
    bench.site.configure()
    assert bench.arrives(b"evil") and bench.status() is None


def test_every_stage_at_once_is_verified_and_drops(bench):
    bench.site.peer.run("ethtool", "-K", "wan0", "tx", "off")
    signatures = bench.section(
        f'drop udp any 1024: -> [{HOST[4]},10.1.0.0/16,{HOST[6]}] {PORT} (content:"evil"; sid:1;)',
        'drop tcp any any -> any 81 (flow:established,to_server; content:"a"; content:"b";'
        " within:9; threshold: type both, track by_src, count 9, seconds 9; sid:2;)",
        'drop tcp any any -> any 82 (pcre:"/a/"; sid:3;)',
        scans="drop",
        inline=True,
    )
    rules = [
        {
            "action": "drop",
            "src": f"10.9.{n}.0/24",
            "dst": "10.8.0.1",
            "proto": "tcp",
            "flags": "syn",
        }
        for n in range(99)
    ]
    bench.site.configure(
        signatures=signatures,
        policy="drop",
        rules=[
            *rules,
            {"action": "drop", "interface": "wan0", "out_interface": "lo", "state": "new"},
            {"action": "pass", "src": list(PEER.values()), "proto": "udp", "dport": PORT},
        ],
        block=["10.7.0.0/16", "2001:db8:7::/48"],
        flood={"enabled": True, "spread_over": [0]},
        jails={"shop": {"reports": True, "ports": 443}},
        fleet={"servers": ["nats://127.0.0.1:9"], "name": "here"},
    )
    for source in PEER.values():
        assert bench.arrives(b"good", source) and not bench.arrives(b"evil", source)


@pytest.mark.host_only
def test_what_the_commands_show(bench):
    bench.configure(DROP_EVIL.replace("sid:1", "sid:21"), "alert dns any any -> any any (sid:3;)")
    bench.send(b"evil")
    event = bench.daemon.event("signature", sid=21)
    assert event in bench.daemon.alerts()
    assert "did you mean signature?" in bench.daemon.admin("logs", "--type", "signatures").stderr
    for words, expected in {
        ("signatures",): "21 drop   kernel        1       1 Evil \\x1b[2J",
        ("signatures", "--skipped"): "a.rules:2 ebpH does not support its dns",
        ("status",): "1 in force, 1 skipped",
        ("reload",): "1 in force, 1 skipped",
        ("why", PEER[4]): "A signature may drop",
        ("explain", event["id"]): f"dropped udp from {PEER[4]} port",
        ("logs", "--digest"): f"signature: 21 Evil \\x1b[2J (from {PEER[4]})",
    }.items():
        assert expected in bench.daemon.admin(*words).stdout


@pytest.mark.host_only
def test_a_pattern_in_a_jumbo_frame_on_a_tcp_connection(site, tmp_path):
    site.host.ip("link set wan0 mtu 9000")
    site.peer.ip("link set wan0 mtu 9000")
    (tmp_path / "a.rules").write_text('drop tcp any any -> any any (content:"evil"; sid:1;)')
    site.start(signatures={"files": [tmp_path / "a.rules"]})
    ours, theirs = site.connect(4)
    theirs.sendall(bytes(8000))
    assert ours.recv(8000, 0x100) == bytes(8000)
    assert site.daemon.status()["signatures"]["bytes_past_limit"] == 8000 - 2048
    theirs.sendall(bytes(2000) + b"evil" + bytes(6000))
    assert site.daemon.event("signature")["dropped"] and not is_readable(ours)


def test_a_module_is_added_swapped_and_removed_under_traffic_with_no_gap(bench):
    one = bench.module(30, "one.c", BY_FIRST_BYTE)
    other = bench.module(30, "other.c", BY_FIRST_BYTE.replace("'l'", "'L'"))
    rule = f'drop udp any any -> any {PORT} (content:"d"; depth:1; sid:30;)'
    bench.configure(rule)
    receiver, received, done = bench.receivers[4], [], threading.Event()

    def traffic():
        while not done.wait(0.0002) and len(received) < 500_000:
            bench.send(b"drop me", times=5)
            bench.send(b"pass")
            received.append(receiver.recv(99))

    assert bench.arrives(b"pass")
    thread = threading.Thread(target=traffic)
    thread.start()
    try:
        for rules, modules in [([], [one]), ([], [other]), ([], [one]), ([rule], [])]:
            before = len(received)
            bench.configure(*rules, modules=modules)
            assert len(received) > before
    finally:
        done.set()
        thread.join()
    assert set(received) == {b"pass"}
    assert bench.counts(30) == (5 * len(received),) * 2


@pytest.mark.host_only
def test_modules_pass_on_log_and_drop_and_keep_their_maps(bench):
    modules = [
        bench.module(31, "a.c", BY_FIRST_BYTE, msg="A"),
        bench.module(32, "b.c", EVERY_THIRD),
    ]
    bench.configure(modules=modules)
    assert [bench.arrives(payload) for payload in (b"log", b"drop", b"x")] == [True, False, True]
    assert (bench.counts(31), bench.counts(32)) == ((2, 1), (0, 0))
    assert bench.daemon.event("signature", sid=31, dropped=False)["msg"] == "A"
    assert bench.site.reaches(PEER[4], PORT + 1)
    bench.configure(DROP_EVIL, modules=modules[1:])
    assert [bench.arrives(b"x") for _ in range(4)] == [False, True, True, False]


@pytest.mark.host_only
def test_a_module_that_cannot_be_trusted_or_loaded_leaves_the_chain_as_it_was(bench):
    good = bench.module(30, "good.c", BY_FIRST_BYTE)
    bench.configure(modules=[good])
    unowned, writable = (bench.module(30, name, BY_FIRST_BYTE) for name in ("u.c", "w.c"))
    os.chown(unowned["file"], 1000, 0)
    writable["file"].chmod(0o646)
    unbounded = "int inspect(const struct ebph_packet *p) { return p->payload[p->size]; }"
    for module, named in [
        (good | {"sha256": "0" * 64}, good["sha256"]),
        (good | {"file": "/missing.c"}, "No such file"),
        (unowned, "owned by root"),
        (writable, "writable by nobody else"),
        (bench.module(30, "i.c", '/**/#/**/inc\\\nlude "/tmp/a.h"'), "#include"),
        (bench.module(30, "n.c", "struct work { int a; };"), "lacks int inspect"),
        (bench.module(30, "s.c", "\nint inspect(oops"), "s.c:2:"),
        (bench.module(30, "v.c", unbounded), "unbounded memory access"),
        (bench.module(30, "s.py", "def inspect(:"), "SyntaxError"),
        (bench.module(30, "n.py", "x = 1"), "no function inspect"),
        (bench.module(30, "e.py", "import os; os._exit(3)"), "status 3"),
    ]:
        with pytest.raises(Error, match=named):
            bench.configure(modules=[module])
        assert not bench.arrives(b"drop")
    assert bench.daemon.get("signatures.modules")[0]["file"] == str(good["file"])
    assert (
        not Path(f"/proc/{bench.daemon.pid}/task")
        .joinpath(str(bench.daemon.pid), "children")
        .read_text()
    )


@pytest.mark.host_only
def test_the_chain_outlasts_the_daemon_and_a_start_leaves_a_bad_file_out(site, tmp_path):
    bench = Bench(site, tmp_path)
    module = bench.module(30, "a.c", BY_FIRST_BYTE)
    site.start(signatures=bench.section(DROP_EVIL, modules=[module]))
    site.daemon.crash()
    for payload in (b"evil", b"drop", b"fine"):
        bench.send(payload)
    assert bench.receivers[4].recv(99) == b"fine"

    (tmp_path / "a.rules").unlink()
    module["file"].write_text("changed")
    fatal = bench.module(31, "fatal.py", "import os; os._exit(3)")
    modules = [module, fatal, bench.module(32, "good.py", OBEDIENT)]
    site.write_config(signatures={"files": [tmp_path / "a.rules"], "modules": modules})
    site.ebphd("start")
    assert not bench.arrives(b"evil") and bench.arrives(b"drop") and bench.arrives(b"log")
    assert site.daemon.event("signature", sid=32)
    assert [row["sid"] for row in site.daemon.signatures()] == [1, 32]
    changed, died, missing = site.status()["warnings"]
    assert "SHA-256" in changed and "module 31" in died and "its earlier rules stay" in missing

    site.write_config(signatures=bench.section("<html>404</html>"))
    site.ebphd("restart")
    assert not bench.arrives(b"evil")
    assert "the last good copies" in site.status()["warnings"][0]


@pytest.mark.host_only
def test_rules_on_trial_roll_back_with_their_files(bench):
    bench.configure(DROP_EVIL)
    rollbacks = len(bench.daemon.events("rollback"))
    bench.section(DROP_EVIL.replace("evil", "good"))
    bench.daemon.call("reload", confirm_within="1s")
    wait_for(lambda: len(bench.daemon.events("rollback")) > rollbacks, "the rollback")
    assert bench.arrives(b"good") and not bench.arrives(b"evil")


def test_a_pcre_alerts_and_bans_after_the_packet_has_passed(bench):
    rule = f'drop udp any any -> any {PORT} (content:"id="; pcre:"/id=\\d{{4}}/i"; sid:40;)'
    (warning,) = bench.configure(rule)
    assert "set signatures.ban_time" in warning
    assert all(map(bench.arrives, (b"nothing", b"id=12", b"id=1234", b"more")))
    assert not bench.daemon.event("signature", sid=40)["dropped"]
    wait_for(lambda: bench.status()["examined"] == 2, "the worker")
    assert (bench.status()["copied"], bench.counts(40)) == (2, (1, 0))

    bench.configure(rule, ban_time="10m")
    (worker,) = bench.status()["workers"]
    described = Path(f"/proc/{worker}/status").read_text()
    assert "Uid:\t0" not in described and "CapEff:\t0000000000000000" in described
    for source in (FAR[4], OTHER[4]):
        assert bench.arrives(b"id=1234", source)
    assert bench.daemon.event("ban", sid=40)["address"] == FAR[4]
    assert "gateway" in bench.daemon.event("ban_withheld", sid=40)["reason"]
    assert not bench.arrives(b"fine", FAR[4]) and bench.arrives(b"fine", OTHER[4])
    bench.daemon.set("firewall.block", "[10.9.9.9]")
    assert bench.status()["workers"] == [worker]


@pytest.mark.host_only
def test_every_sender_of_a_burst_is_banned(bench):
    bench.configure(modules=[bench.module(41, "a.py", OBEDIENT)], ban_time="10m")
    sources = {f"203.0.113.{number}" for number in range(1, 102)}
    frames = (ethernet(ip(source, HOST[4], udp(PORT, data=b"ban"))) for source in sources)
    bench.site.peer.send_frames("wan0", *frames)
    wait_for(lambda: {entry["address"] for entry in bench.daemon.lists()} == sources, "the bans")
    assert bench.status()["lost_bans"] == 0


@pytest.mark.host_only
def test_each_flow_stays_on_one_worker(bench):
    bench.configure(modules=[bench.module(50, "a.py", OBEDIENT)], workers=3)
    senders = [bench.site.peer.socket(PEER[4], port=port) for port in range(20000, 20053)]

    def send_from_each(order):
        for sender in senders:
            sender.sendto(order, (HOST[4], PORT))

    send_from_each(b"first")
    wait_for(lambda: bench.status()["examined"] == 53, "the workers")
    stopped = bench.status()["workers"][0]
    os.kill(stopped, signal.SIGSTOP)
    send_from_each(b"again")
    wait_for(lambda: bench.counts(50)[0], "the other workers")
    assert bench.counts(50)[0] < 53
    os.kill(stopped, signal.SIGCONT)
    wait_for(lambda: bench.counts(50) == (53, 0), "every flow")


@pytest.mark.host_only
def test_a_worker_that_fails_crashes_hangs_or_lags_loses_only_copies(bench):
    bench.configure(DROP_EVIL, modules=[bench.module(51, "a.py", OBEDIENT)])
    assert bench.arrives(b"raise")
    wait_for(lambda: bench.status()["failed_checks"] == 1, "the failure")
    for lost, order in enumerate((b"crash", b"hang"), 1):
        assert bench.arrives(order)
        wait_for(lambda lost=lost: bench.status()["lost_copies"] == lost, "the loss")
        assert not bench.arrives(b"evil") and bench.arrives(b"log")
        wait_for(lambda lost=lost: bench.counts(51) == (lost, 0), "a new worker")
    warnings = json.dumps(bench.daemon.events("warning"))
    assert "KeyError" in warnings and "status 7" in warnings

    (worker,) = bench.status()["workers"]
    os.kill(worker, signal.SIGSTOP)
    for _ in range(4001):
        bench.send(bytes(1400))
        assert bench.receivers[4].recv(9999) == bytes(1400)
    os.kill(worker, signal.SIGCONT)
    wait_for(lambda: (s := bench.status())["examined"] + s["lost_copies"] == 4006, "the rest")
    assert bench.status()["copied"] == 4006 and bench.status()["lost_copies"] > 1000
