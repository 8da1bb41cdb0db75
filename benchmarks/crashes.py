"""Kills a daemon with every feature on, at random moments, and counts what is lost."""

import argparse
import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks import callers
from benchmarks.bench import Bench, bench
from benchmarks.testbed import Testbed
from ebph import _procfs
from ebph.client import Client, Error
from ebph.daemon import instance
from ebph.events.reader import EventReader
from ebph.events.types import LoggedEvent

_PORT = 5353
_SERVICE_PORT = 8000


def _address(first: int, number: int) -> str:
    return f"{first}.{number >> 16}.{number >> 8 & 255}.{number & 255}"


class Trial:
    """A host at work, and a record of all that it was promised."""

    def __init__(self, daemon: Bench) -> None:
        self.daemon, self.folder, self.testbed = daemon, daemon.folder, Testbed("wan0")
        self.chance, self.numbers = random.Random(1), itertools.count(1)
        self.caller = callers.build("caller", self.folder)
        self.alerting: list[subprocess.Popen[bytes]] = []
        self.secrets: list[str] = []  # that the service has read
        self.programs: set[str] = set()
        self.normalized: set[str] = set()
        self.accepted: set[str] = set()
        self.blocked: set[str] = set()
        self.failed: set[str] = set()  # in the log
        self.caught_holding = 0
        self._configure()

    def _configure(self) -> None:
        (log := self.folder / "server.log").touch()
        (rules := self.folder / "local.rules").write_text(
            f'alert udp any any -> any {_PORT} (content:"knock"; sid:1;)\n'
        )
        jail = {"regex": "bad <ADDR>$", "maxretry": 1, "bantime": "1d"}
        settings = {
            "programs": [{"exe": sys.executable, "mode": "ignore"}],
            "profiles": {"anomaly_limit": "never", "save_interval": "300ms"},
            "response": {"delay_factor": 1, "max_delay": "20ms", "max_hold": "200ms"}
            | {"on_high": "refuse"},
            "firewall": {"interfaces": [self.testbed.name]},
            "flood": {"enabled": True},
            "signatures": {"files": [str(rules)]},
            "jails": {"file": jail | {"file": str(log)}, "syslog": jail | {"syslog": True}},
            "log": {"max_megabytes": 1000},
            "metrics": {"listen": "127.0.0.1:9435"},
        }
        self.daemon.paths.config.write_text(json.dumps(settings))

    def start(self) -> None:
        self.daemon.close()
        with self.testbed.host.entered():
            self.daemon.ebphd("start")

    def prepare(self) -> None:
        self.start()
        self.alerter = callers.trained(
            self.daemon, callers.copy_of(self.caller, self.folder / "alerter"), *callers.CALM
        )
        self.pairs = self.daemon.inspect(exe=str(self.alerter))["test"]
        self.shop = callers.build("actor", self.folder)
        with self.testbed.host.entered():
            self.service = subprocess.Popen([self.shop], stdin=-1, stdout=-1, bufsize=0)
            self._step("listen", _SERVICE_PORT)
            with socket.create_connection(("127.0.0.1", _SERVICE_PORT)):
                self._step("accept")
        self._step("read", self.caller)
        self.daemon.services()
        self.daemon.normalize(service=str(self.shop))
        self.daemon.tolerize(exe=str(self.shop))
        self.known = self._known()
        (self.folder / ".ssh").mkdir()
        self.daemon.close()
        self.daemon.call("stop", restarting=True)

    def _step(self, *words: object) -> None:
        assert self.service.stdin and self.service.stdout
        self.service.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        self.service.stdout.readline()

    def _known(self) -> set[str]:
        return {each["target"] for each in self.daemon.footprint(service=str(self.shop))["known"]}

    def misbehave(self) -> None:
        """This goes on whether or not a daemon runs."""
        number = next(self.numbers)
        self.alerting.append(subprocess.Popen([self.alerter, *callers.UNUSED[1:21]]))
        for process in self.alerting[-100:]:
            process.poll()
        if number % 4:
            return
        (secret := self.folder / f".ssh/id_{number}").touch()
        self._step("read", secret)
        self.secrets.append(str(secret))
        with (self.folder / "server.log").open("a") as log:
            log.write(f"bad {(address := _address(241, number))}\n")
        self.failed.add(address)

    def command(self, client: Client) -> None:
        """Gives one command, and remembers it if it is answered."""
        number, choice = next(self.numbers), self.chance.random()
        if choice < 0.6:
            client.block(address := _address(242, number))
            self.blocked.add(address)
        elif choice < 0.8:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                line = f"<13>app: bad {_address(243, number)}".encode()
                sender.sendto(line, socket.MSG_DONTWAIT, str(self.daemon.paths.syslog_socket))
        elif choice < 0.98:
            program = self.folder / f"program{number}"
            program.write_text(f"#!{self.caller}\n")
            program.chmod(0o755)
            subprocess.run([program], check=False)
            self.programs.add(str(program))
            client.normalize(exe=str(program))
            self.normalized.add(str(program))
        elif len(self.accepted) < 60:
            for read in [each for each in client.alerts() if each["type"] == "new_access"][-1:]:
                client.accept(read["id"])
                self.accepted.add(read["target"])

    def live_once(self) -> None:
        """Starts a daemon and kills it. One in five is killed as it starts."""
        flags = ["--nodaemon", f"--root={self.folder}", f"--follow={os.getpid()}"]
        ebphd = Path(sys.executable).with_name("ebphd")
        while instance.holder(self.daemon.paths):
            time.sleep(0.01)
        with self.testbed.host.entered():
            process = subprocess.Popen([ebphd, *flags], stderr=subprocess.PIPE)
        with process:
            assert process.stderr
            is_early = self.chance.random() < 0.2
            while not is_early and b"started, watching" not in (line := process.stderr.readline()):
                assert line, "ebphd did not start"
            killer = threading.Timer(self.chance.uniform(0, 1.5 if is_early else 0.5), process.kill)
            killer.start()
            with contextlib.suppress(Error, OSError), Client(self.folder) as client:
                while not is_early:
                    self.command(client)
                    time.sleep(0.02)
            killer.join()
        self.caught_holding += bool(self.stopped())

    def stopped(self) -> int:
        running = (each.pid for each in self.alerting if each.poll() is None)
        return sum(bool((stat := _procfs.stat(pid)) and stat.state == "T") for pid in running)

    def losses(self, events: list[LoggedEvent]) -> dict[str, int]:
        daemon = self.daemon
        status, listed = daemon.status(), {each["address"] for each in daemon.lists()}
        profiles = {each["exe"]: each["status"] for each in daemon.profiles()}
        anomalies = Counter(e["pid"] for e in events if e["type"] == "anomaly")
        reads = Counter(e["target"] for e in events if e["type"] == "new_access")
        bans = {e["address"] for e in events if e["type"] == "ban"} | self.failed
        return {
            "alerts": len(self.alerting) + len(self.secrets),
            "alerts_unwritten": (Counter(each.pid for each in self.alerting) - anomalies).total()
            + len(set(self.secrets) - reads.keys()),
            "alerts_counted_as_lost": status["lost_events"] + status["lost_accesses"],
            "accesses_written_twice": sum(count > 1 for count in reads.values()),
            "profiles": len(self.programs) + 1,
            "profiles_lost": len(self.programs - profiles.keys())
            + (daemon.inspect(exe=str(self.alerter))["test"] != self.pairs),
            "footprint_entries_lost": len(self.known - self._known()),
            "bans": len(bans),
            "bans_lost": len(bans - listed),
            "commands": len(self.blocked) + len(self.normalized) + len(self.accepted),
            "commands_lost": len(self.blocked - listed)
            + sum(profiles.get(each) != "normal" for each in self.normalized)
            + len(self.accepted - self._known()),
            "kills_while_holding": self.caught_holding,
            "left_stopped": self.stopped(),
            "internal_errors": sum("Internal error" in each["message"] for each in events),
        }


def _repeat(job: Callable[[], None], until: threading.Event) -> None:
    while not until.wait(0.25):
        job()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--cache", type=Path, help="keep compiled code in this folder")
    arguments = parser.parse_args()
    with bench(cache=arguments.cache) as daemon:
        (trial := Trial(daemon)).prepare()
        is_over = threading.Event()
        intruder = threading.Thread(target=_repeat, args=(trial.misbehave, is_over))
        intruder.start()
        try:
            for _ in range(arguments.kills):
                trial.live_once()
        finally:
            is_over.set()
            intruder.join()
        trial.start()
        time.sleep(3)  # for the last bursts to be reported
        found = trial.losses(list(EventReader(daemon.paths.events, from_start=True).read()))
        trial.service.kill()
        print(json.dumps({"kills": arguments.kills, **found}))


if __name__ == "__main__":
    main()
