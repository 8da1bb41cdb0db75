"""Real daemons among simulated hosts: a ban's delay, catching up, memory, and the servers' load."""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import resource
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.bench import Bench, bench, cpu_seconds
from benchmarks.fleet import crowd
from benchmarks.range.host import until
from tests.support.lan import SERVER_PROGRAMS, Lan, Servers

_PROBE_SECONDS = 0.001
_SURELY_DROPPED = 30  # probes in a row
_IDLE_SECONDS = 20


def _megabytes(pid: int, field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


class RealHost:
    """A daemon with the default features, and a jail that bans at the first failure."""

    def __init__(self, lan: Lan, servers: Servers, folder: Path, cache: Path) -> None:
        self.network, self.addresses = lan.add_host()
        self.log = folder.with_suffix(".log")
        self.log.touch()
        jail = {"filter": "sshd", "file": str(self.log), "maxretry": 1}
        settings = {"firewall": {"interfaces": ["wan0"]}, "jails": {"sshd": jail}}
        lines = (f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
        self.daemon = Bench(folder, "".join(lines))
        self.daemon.paths.cache.parent.mkdir(parents=True)
        self.daemon.paths.cache.symlink_to(cache)
        self._fleet = {
            "servers": servers.urls,
            "credentials": str(servers.credentials(folder.name)[0]),
        }

    @contextlib.contextmanager
    def running(self, joins: bool = True) -> Iterator["RealHost"]:
        if joins:
            with self.daemon.paths.config.open("a") as file:
                file.write(f"fleet: {json.dumps(self._fleet)}\n")
        with self.network.entered():
            self.daemon.ebphd("start")
        try:
            until(lambda: not joins or self.link("server"), "the fleet")
            yield self
        finally:
            self.daemon.close()
            self.daemon.ebphd("stop")

    def link(self, field: str) -> object:
        return self.daemon.status()["fleet"][field]

    def megabytes(self, field: str = "VmRSS") -> float:
        return _megabytes(self.daemon.status()["pid"], field)


def _delay(lan: Lan, sender: RealHost, receiver: RealHost, attacker: str) -> float:
    """Returns the seconds from a log line on one host to the first packet dropped on the other."""
    with (
        receiver.network.socket(receiver.addresses[4]) as sink,
        lan.switch.socket(attacker) as source,
    ):
        sink.setblocking(False)
        sent, last_through = [time.monotonic()], 0
        with sender.log.open("a") as log:
            log.write(
                f"{time.strftime('%b %e %H:%M:%S')} box sshd[1]: Failed password for root"
                f" from {attacker} port 1 ssh2\n"
            )
        while len(sent) <= last_through + _SURELY_DROPPED:
            source.sendto(b"%d" % len(sent), sink.getsockname())
            sent.append(time.monotonic())
            time.sleep(_PROBE_SECONDS)
            with contextlib.suppress(BlockingIOError):
                while True:
                    last_through = max(last_through, int(sink.recv(16)))
        return sent[last_through + 1] - sent[0]


def _percentiles(seconds: Sequence[float]) -> str:
    cuts = [1000 * each for each in statistics.quantiles(seconds, n=100, method="inclusive")]
    return f"median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f} ms, of {len(seconds):,}"


def _servers_cpu(servers: Servers) -> float:
    return sum(cpu_seconds(each.pid) for each in servers.processes.values())


def _timed(what: str, began: float, count: int) -> None:
    print(f"{what:34}{count:,} in {time.monotonic() - began:.2f} s")


def _measure(lan: Lan, servers: Servers, folder: Path, arguments: argparse.Namespace) -> None:
    (cache := arguments.cache or folder / "cache").mkdir(exist_ok=True)
    one, two, new = (RealHost(lan, servers, folder / name, cache) for name in ("one", "two", "new"))
    for _ in range(2):  # The first compiles.
        with new.running(joins=False):
            time.sleep(2)
            alone = new.megabytes()
    files = servers.credentials(*(f"host{number}" for number in range(arguments.hosts)))
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=crowd.run, args=(servers.addresses, files, theirs)
    )
    with one.running(), two.running(), contextlib.ExitStack() as cleanup:
        attackers = (f"198.18.{number // 250}.{number % 250 + 1}" for number in range(10_000))

        def delays() -> Iterator[float]:
            for _ in range(arguments.tries):
                yield _delay(lan, one, two, next(attackers))
                time.sleep(arguments.pause)

        time.sleep(2)
        print(f"{'Daemon':34}{alone:.1f} MB alone, {two.megabytes() - alone:+.1f} MB with the link")
        print(f"{'In force, 2 hosts':34}{_percentiles(list(delays()))}", flush=True)
        began, before = (
            time.monotonic(),
            sum(_megabytes(each.pid) for each in servers.processes.values()),
        )
        with lan.switch.entered():
            process.start()
        cleanup.callback(process.kill)
        theirs.close()
        ours.recv()
        _timed("Simulated hosts joined", began, arguments.hosts)
        time.sleep(_IDLE_SECONDS)  # The servers are still busy with the joining.
        cpu = _servers_cpu(servers)
        time.sleep(_IDLE_SECONDS)
        idle = (_servers_cpu(servers) - cpu) / _IDLE_SECONDS
        memory = sum(_megabytes(each.pid) for each in servers.processes.values())
        print(f"{'Servers, idle':34}{idle:.1%} of a core, {memory:.0f} MB ({before:.0f} before)")

        began, cpu = time.monotonic(), _servers_cpu(servers)
        print(f"{'In force, among those':34}{_percentiles(list(delays()))}")
        seconds = time.monotonic() - began
        busy, rate = (_servers_cpu(servers) - cpu) / seconds, arguments.tries / seconds
        time.sleep(1)
        ours.send(0)
        arrivals, failures = ours.recv()
        print(
            f"{'Arrived at the simulated hosts':34}{_percentiles(arrivals)}; {failures} links lost"
        )
        print(f"{'Servers, meanwhile':34}{busy:.1%} of a core, at {rate:.1f} bans a second")
        _timed("fleet hosts", time.monotonic(), len(one.daemon.fleet_hosts()))
        _timed(
            "fleet incidents",
            time.monotonic(),
            sum(len(r["hosts"]) for r in one.daemon.fleet_incidents()),
        )
        print(
            f"{'False alarms of silence':34}{len(one.daemon.incidents(severity='high'))}",
            flush=True,
        )
        ours.send(arguments.bans)
        ours.recv()
        until(lambda: two.link("received") == arguments.bans + 2 * arguments.tries, "the bans")
        wanted, began = two.link("bans"), time.monotonic()
        with new.running():
            until(lambda: int(str(new.link("bans"))) >= int(str(wanted)), "catching up", 600)
            _timed("A new host started and caught up", began, int(str(wanted)))
            print(f"{'Daemon, after that':34}{new.megabytes() - alone:+.1f} MB")
    stored = sum(each.stat().st_size for each in servers.folder.glob("servers/*/data/**/*.blk"))
    print(f"{'On the disks of the servers':34}{stored / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1000, help="simulated ones")
    parser.add_argument("--servers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--release", choices=SERVER_PROGRAMS, default="debian12", help="of NATS")
    parser.add_argument("--tries", type=int, default=300, help="bans that are timed")
    parser.add_argument("--pause", type=float, default=0.2, help="between those, in seconds")
    parser.add_argument("--bans", type=int, default=100_000, help="for the new host to catch up on")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep compiled code there")
    arguments = parser.parse_args()
    if not SERVER_PROGRAMS[arguments.release].exists():
        parser.error("nats-server is missing; run scripts/test.sh --version to fetch it")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with bench() as place, contextlib.closing(Lan()) as lan:
        program = SERVER_PROGRAMS[arguments.release]
        servers = Servers(lan.switch, place.folder / "fleet", arguments.servers, program)
        with contextlib.closing(servers.start()):
            _measure(lan, servers, place.folder, arguments)


if __name__ == "__main__":
    main()
