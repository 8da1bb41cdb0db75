"""The jails' speed and memory: matching, reporting, the time to the first drop, many addresses."""

import argparse
import contextlib
import itertools
import os
import random
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.bench import cpu_seconds, require_programs
from benchmarks.jailed import TRANSPORTS, WAIT, Jailed, jailed
from benchmarks.memory import kilobytes, show
from benchmarks.testbed import HOST, HOST_MAC, scatter
from ebph.client import Reporter

LINES, REPORTS, TRIALS, PORT = 300_000, 10_000_000, 500, 7000
LINES_FOR_SSHGUARD, ROUNDS_FOR_SSHGUARD = 1_000_000, 9
FAIL2BAN = Path(__file__).parent.parent / ".peers/fail2ban"
SSHG_PARSER = FAIL2BAN.with_name("sshguard") / "usr/libexec/sshguard/sshg-parser"


def _seconds(command: list[str], **options: object) -> float:
    began = time.monotonic()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **options)  # type: ignore[call-overload]
    return time.monotonic() - began


def _replay_of(jail: Jailed, sample: Path, count: int) -> tuple[Path, list[str]]:
    """Returns a log of so many lines, and the command that runs the sshd filter on it."""
    log = jail.daemon.folder / "auth.log"
    lines = itertools.cycle(sample.read_bytes().splitlines(keepends=True))
    log.write_bytes(b"".join(itertools.islice(lines, count)))
    replay = str(Path(sys.executable).with_name("ebph-replay"))
    return log, [replay, "log", str(log), "--json", "--filter", "sshd"]


def beside_sshguard(jail: Jailed, sample: Path) -> None:
    log, ours = _replay_of(jail, sample, LINES_FOR_SSHGUARD)

    def theirs() -> float:
        with log.open("rb") as lines:
            return _seconds([str(SSHG_PARSER)], stdin=lines)

    rounds = [(_seconds(ours), theirs()) for _ in range(ROUNDS_FOR_SSHGUARD)]
    our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
    show(f"{LINES_FOR_SSHGUARD} lines, built-in filter", our_time, "s")
    show(f"{LINES_FOR_SSHGUARD} lines, sshg-parser", their_time, "s")
    show("our share of its time", our_time / their_time, "x")


def beside_fail2ban(jail: Jailed, sample: Path) -> None:
    (log, ours), folder = _replay_of(jail, sample, LINES), FAIL2BAN / "etc/fail2ban"
    ours += ["--fail2ban-dir", str(folder)]
    theirs = [sys.executable, str(FAIL2BAN / "usr/bin/fail2ban-regex"), "-c", str(folder)]
    theirs += ["--usedns=no", str(log), "sshd"]
    environment = os.environ | {"PYTHONPATH": str(FAIL2BAN / "usr/lib/python3/dist-packages")}
    rounds = [(_seconds(ours), _seconds(theirs, env=environment)) for _ in range(3)]
    our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
    show(f"{LINES} lines, ebph-replay log", our_time, "s")
    show(f"{LINES} lines, fail2ban-regex", their_time, "s")
    show("ratio", their_time / our_time, "x")


def _report(jail: Jailed, flags: int, distinct: int) -> float:
    """The seconds until the jail has counted them all."""
    began = time.monotonic()
    subprocess.run([jail.tool, "rate", *map(str, (flags | WAIT, REPORTS, distinct))], check=True)
    while jail.daemon.jails()[0]["failures"] + jail.daemon.status()["reports"]["missed"] < REPORTS:
        time.sleep(0.01)
    return time.monotonic() - began


def rates(jail: Jailed) -> None:
    for (name, flags), distinct in itertools.product(TRANSPORTS.items(), (131_068, REPORTS)):
        jail.start(maxretry=1000)
        seconds = _report(jail, flags, distinct)
        show(f"{name}, {distinct} addresses", REPORTS / seconds / 1e6, "million/s")
        show("  missed", jail.daemon.status()["reports"]["missed"])
    _show_memory(jail)


def _show_memory(jail: Jailed) -> None:
    for name, pid in zip(("ebphd", "its worker"), jail.pids(), strict=True):
        show(f"  most resident, {name}", kilobytes(f"/proc/{pid}/status", "VmHWM") / 1024, "MB")


def memory(jail: Jailed) -> None:
    jail.start(maxretry=1)
    show(f"{REPORTS} addresses, each to be banned", _report(jail, 0, REPORTS), "s")
    for name in ("banned", "lost_bans"):
        show(f"  {name}", jail.daemon.jails()[0][name])
    _show_memory(jail)


def _frame(source: str) -> bytes:
    addresses = socket.inet_aton(source) + socket.inet_aton(HOST)
    header = struct.pack("!BBHIBBH", 0x45, 0, 28, 0, 64, socket.IPPROTO_UDP, 0) + addresses
    checksum = 0xFFFF - int.from_bytes(header) % 0xFFFF
    link = bytes.fromhex(HOST_MAC.replace(":", "") + "0200000000020800")
    datagram = struct.pack("!HHHH", 40000, PORT, 8, 0)
    return link + header[:10] + checksum.to_bytes(2) + addresses + datagram


@contextlib.contextmanager
def _reporting(jail: Jailed, name: str) -> Iterator[Callable[[str], object]]:
    if name == "file":
        with jail.log.open("ab", buffering=0) as log:
            yield lambda source: log.write(f"unwanted from {source}\n".encode())
    else:
        with Reporter("bench", transport="socket" if name == "socket" else "shared_memory") as api:
            yield api.address


def latency(jail: Jailed) -> None:
    with jail.testbed.host.entered():
        receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind((HOST, PORT))
    receiver.settimeout(0.02)
    with jail.testbed.peer.entered():
        sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sender.bind(("far", 0))

    def until_dropped(source: str, report: Callable[[str], object]) -> float:
        frame, began = _frame(source), time.perf_counter()
        report(source)
        with contextlib.suppress(TimeoutError):
            while (sent := time.perf_counter()) < began + 5:
                sender.send(frame)
                receiver.recv(1)
                time.sleep(0.00005)
        time.sleep(random.uniform(0, 0.06))  # some find the jail busy, and some asleep
        return (sent - began) * 1000

    for name in (*TRANSPORTS, "file"):
        jail.start(maxretry=1)
        with _reporting(jail, name) as report:
            times = sorted(until_dropped(scatter(n + 1), report) for n in range(TRIALS))
            show(f"{name}: report to drop, median", times[TRIALS // 2], "ms")
            show("  99th percentile", times[TRIALS * 99 // 100], "ms")
            before = sum(map(cpu_seconds, pids := jail.pids()))
            time.sleep(5)
            show("  CPU while the writer is idle", (sum(map(cpu_seconds, pids)) - before) * 20, "%")
        assert jail.daemon.jails()[0]["dropped"] == TRIALS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="an auth.log, to repeat; without it, no matching")
    parser.add_argument("--only", choices=["matching", "rates", "latency", "memory"])
    arguments = parser.parse_args()
    require_programs({"ethtool": "ethtool"})
    with jailed() as jail:
        if arguments.log and arguments.only in (None, "matching"):
            beside_sshguard(jail, arguments.log)
            beside_fail2ban(jail, arguments.log)
        for part in (rates, latency, memory):
            if arguments.only in (None, part.__name__):
                part(jail)


if __name__ == "__main__":
    main()
