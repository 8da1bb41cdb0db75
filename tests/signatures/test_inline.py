"""Inline modules and pcres, whose verdict falls on the packet itself, over veth."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import threading
from pathlib import Path

import pytest

from ebph.client import Error
from tests.support.harness import PATIENCE, command, wait_for
from tests.support.inspection import PORT, Bench
from tests.support.network import PEER, is_readable
from tests.support.packets import inbound, ip, pcap, udp

MODULE = """
import time

def inspect(packet):
    order = packet.payload.split()[0].decode()
    if order == "slow":
        time.sleep(0.002)
    if order == "raise":
        raise KeyError
    return order if order in ("drop", "log", "ban") else None
"""
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
# No verdict comes late, however busy the machine is.
PATIENT = {"inline_timeout": f"{PATIENCE}s"}


def configure(bench, *rules, **settings):
    module = bench.module(9, "m.py", MODULE, proto="udp", inline=True)
    return bench.configure(*rules, modules=[module], **PATIENT | settings)


def arrivals(bench, *payloads, source=PEER[4]):
    """Those of the payloads that arrive. A flow keeps its order, so one more marks their end."""
    for payload in (*payloads, b"end"):
        bench.send(payload, source)
    return list(iter(lambda: bench.receivers[6 if ":" in source else 4].recv(9999), b"end"))


def holder_of(daemon):
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    children = (pid for task in tasks for pid in (task / "children").read_text().split())
    holders = (pid for pid in children if b".holder" in Path(f"/proc/{pid}/cmdline").read_bytes())
    with contextlib.suppress(OSError):
        return int(next(holders, 0))


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_modules_drop_falls_on_the_packet(bench, mode):
    module = bench.module(9, "m.py", MODULE, proto="udp", inline=True)
    assert bench.site.configure(mode=mode, signatures={"modules": [module], **PATIENT}) == []
    (before, _), counted = bench.counts(9), bench.status()["inline"]
    for source in PEER.values():
        sent = [b"one", b"drop", b"log", b"raise", b"two"]
        assert arrivals(bench, *sent, source=source) == [b"one", b"log", b"raise", b"two"]
    wait_for(lambda: bench.counts(9) == (before + 4, 2), "the counts")
    assert bench.daemon.event("signature", sid=9, dropped=True, src=PEER[6])["dport"] == PORT
    assert bench.site.reaches(PEER[4], PORT + 1)
    status = bench.status()
    assert (status["inline"] - counted, status["lost_verdicts"], status["failed_checks"]) == (
        12,
        2,
        2,
    )
    assert "12 packets, 2 without a verdict" in bench.daemon.admin("status").stdout
    for warning in ("KeyError:  (line 9)", "Packets get no inline verdict"):
        wait_for(lambda text=warning: text in bench.daemon.paths.log.read_text(), warning)
    bench.site.configure()
    assert "ebph" not in bench.site.host.run("nft", "list", "tables")
    assert not holder_of(bench.daemon)


@pytest.mark.host_only
def test_an_inline_pcre_stalls_a_connection_and_leaves_no_trace_on_the_rest(bench):
    rule = 'drop tcp any any -> any any (flow:to_server; content:"GET"; pcre:"/a{3}/"; sid:1;)'
    assert bench.configure(rule, inline=True, **PATIENT) == []
    others = f"ether saddr != {bench.site.peer.link('wan0')['address']} drop"
    late = f"chain late {{ type filter hook input priority 0; meta mark != 0 drop; {others}; }}"
    bench.site.host.run("nft", f"flush ruleset; table inet mine {{ {late}; }}")
    served, client = bench.site.connect(4)
    for data in (b"GET aa", b"aaa"):
        client.send(data)
        assert served.recv(9) == data
    client.send(b"GET aaa")
    wait_for(lambda: bench.counts(1)[1] >= 2, "the drop of a retransmission")
    assert not is_readable(served)
    bench.site.host.run("nft", "delete table inet mine")


@pytest.mark.host_only
def test_packets_that_need_no_verdict_wait_behind_those_of_their_flow(bench):
    rule = f'drop udp any any -> any {PORT} (content:"look"; pcre:"/bad/"; sid:1;)'
    bench.configure(rule, inline=True, workers=2, **PATIENT)
    sent = [b"%b %d" % (b"look" * (n % 7 == 1) + b"bad" * (n % 2), n) for n in range(100)]
    with contextlib.ExitStack() as workers:
        for pid in bench.status()["workers"]:
            workers.enter_context(stopped(pid))
        for payload in sent:
            bench.send(payload)
        assert bench.receivers[4].recv(99) == sent[0]
        wait_for(lambda: bench.status()["inline"] == 15)
        assert not is_readable(bench.receivers[4])
    assert arrivals(bench) == [each for each in sent[1:] if b"lookbad" not in each]


@pytest.mark.host_only
def test_a_worker_that_is_killed_under_traffic_loses_and_reorders_nothing(bench):
    configure(bench, inline_timeout="50ms")
    receiver, is_over, sent = bench.receivers[4], threading.Event(), []
    receiver.setsockopt(socket.SOL_SOCKET, 33, 16 << 20)  # SO_RCVBUFFORCE

    def send():
        while not is_over.wait(0.002) and len(sent) < 10_000:
            sent.append(b"slow %d" % len(sent))
            bench.send(sent[-1])

    (first,) = bench.status()["workers"]
    (sender := threading.Thread(target=send)).start()
    try:
        wait_for(lambda: len(sent) > 50)
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: bench.status()["workers"] not in ([first], [None]), "another worker")
        configure(bench, "alert tcp any any -> any 1 (sid:2;)", inline_timeout="50ms")
    finally:
        is_over.set()
        sender.join()
    assert arrivals(bench) == sent
    assert 0 < bench.status()["lost_verdicts"] < len(sent)
    configure(bench)
    assert arrivals(bench, b"drop") == []


@pytest.mark.host_only
@pytest.mark.parametrize("fail_closed", [False, True])
def test_a_packet_without_a_verdict_passes_unless_the_user_fails_closed(bench, fail_closed):
    configure(bench, inline_timeout="20ms", fail_closed=fail_closed)
    with stopped(bench.status()["workers"][0]):
        bench.send(b"drop", times=3)
        wait_for(lambda: bench.status()["lost_verdicts"] == 3, "the count")
    configure(bench, fail_closed=fail_closed)
    assert arrivals(bench) == [b"drop"] * 3 * (not fail_closed)
    assert bench.counts(9)[1] == 0


@pytest.mark.host_only
def test_a_holder_that_dies_is_started_again(bench):
    configure(bench)
    os.kill(first := holder_of(bench.daemon), signal.SIGKILL)
    wait_for(lambda: holder_of(bench.daemon) not in (None, 0, first), "another holder")
    wait_for(lambda: "inline verdicts is started again" in bench.daemon.paths.log.read_text())
    assert arrivals(bench, b"drop", b"fine") == [b"fine"]


@pytest.mark.host_only
@pytest.mark.parametrize("fail_closed", [False, True])
def test_without_a_daemon_the_kernel_keeps_the_users_choice(site, tmp_path, fail_closed):
    bench = Bench(site.start(), tmp_path)
    configure(bench, fail_closed=fail_closed)
    site.daemon.crash()
    wait_for(lambda: "ebph" not in site.host.run("nft", "list", "tables"), "the holder's end")
    bench.send(b"drop")
    site.ebphd("start")
    assert arrivals(bench, b"drop") == [b"drop"] * (not fail_closed)
    assert site.status()["dropped"]["signature"] == fail_closed


@pytest.mark.host_only
def test_a_reload_says_why_nothing_can_be_held(bench):
    bench.site.host.run("nft", "add table inet ebph")
    with pytest.raises(Error, match="another process has the table inet ebph"):
        configure(bench)
    bench.site.host.run("nft", "delete table inet ebph")
    with pytest.raises(Error, match="does not take one packet"):
        bench.configure(modules=[bench.module(9, "m.py", "def inspect(): pass")])
    (warning,) = configure(bench, inline=True)
    assert "a module needs an `inline: true` of its own" in warning


@pytest.mark.host_only
def test_a_dry_run_holds_nothing_and_a_late_module_cannot_drop(bench):
    configure(bench, dry_run=True)
    assert (arrivals(bench, b"drop"), holder_of(bench.daemon)) == ([b"drop"], 0)
    wait_for(lambda: "Signature 9 (m.py) would drop" in bench.daemon.paths.log.read_text())
    bench.configure(modules=[bench.module(10, "m.py", MODULE, proto="udp")])
    assert arrivals(bench, b"drop") == [b"drop"]
    wait_for(lambda: "which needs `inline: true`" in bench.daemon.paths.log.read_text())


@pytest.mark.host_only
def test_ebph_replay_drops_inline(bench, tmp_path):
    module = bench.module(9, "m.py", MODULE, inline=True)
    rule = 'drop udp any any -> any any (pcre:"/^a+$/"; sid:1;)'
    signatures = bench.section(rule, modules=[module], inline=True, ban_time="1m")
    (tmp_path / "ebph.yaml").write_text(json.dumps({"signatures": signatures}, default=str))
    payloads = [b"fine", b"log", b"drop", b"aaa", b"ban", b"fine"]
    frames = [(at, inbound(4, udp(PORT, data=data))) for at, data in enumerate(payloads)]
    (tmp_path / "a.pcap").write_bytes(pcap(frames))
    flags = ["--root", bench.daemon.paths.root, "--config", tmp_path / "ebph.yaml", "--json"]
    rows = command("ebph-replay", "packets", tmp_path / "a.pcap", *flags).stdout.splitlines()
    assert ["{verdict} {reason}".format(**json.loads(row)) for row in rows] == [
        *("pass policy", "pass sid:9", "drop sid:9", "drop sid:1", "drop sid:9", "drop ban")
    ]


@pytest.mark.host_only
def test_a_device_without_ethernet(bench):
    with bench.site.host.entered(), open("/dev/net/tun", "r+b", buffering=0) as tun:
        fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"tun0", TUN_WITHOUT_HEADER))
        bench.site.host.ip("address add 10.99.0.1/24 dev tun0", "link set tun0 up")
        module = bench.module(9, "m.py", MODULE, proto="udp", inline=True)
        bench.site.configure(interfaces=["tun0"], signatures={"modules": [module], **PATIENT})
        receiver = bench.site.host.socket("10.99.0.1", port=PORT)
        for payload in (b"one", b"drop", b"two"):
            tun.write(ip("10.99.0.2", "10.99.0.1", udp(PORT, data=payload)))
        assert [receiver.recv(9), receiver.recv(9)] == [b"one", b"two"]
