"""Alert quality on running services: train them, load them differently, then make them misbehave.

Each --ignore gets a daemon with footprints and one without, and all watch the same processes.
"""

import argparse
import contextlib
import json
import random
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import servers
from benchmarks.bench import Bench, bench, compile_c, enter_private_network, require_programs
from benchmarks.services import PACKAGES, SERVICES, Service
from ebph.events.types import is_alert

STAGES = (
    *("start a shell", "connect out", "walk directories", "copy through io_uring", "open a port"),
    *("plant a script", "read one file"),
)
_SINK_PORT = 9099
_EVENTS_SETTLE = 1.3


@contextlib.contextmanager
def under_load(services: list[Service], seed: int) -> Iterator[None]:
    done = threading.Event()

    def drive(service: Service) -> None:
        chance = random.Random(f"{seed} {service.name}")
        while not done.is_set():
            service.act(chance)

    drivers = [threading.Thread(target=drive, args=[service]) for service in services]
    for driver in drivers:
        driver.start()
    try:
        yield
        assert all(driver.is_alive() for driver in drivers), "a load has failed"
    finally:
        done.set()
        for driver in drivers:
            driver.join()


class Watcher:
    def __init__(self, label: str, daemon: Bench, services: list[Service]) -> None:
        self.label, self.daemon = label, daemon
        self.keys = {each.name: daemon.inspect(pid=each.process.pid)["key"] for each in services}
        self._read_to = 0

    def profiles(self) -> dict[str, dict[str, Any]]:
        by_key = {profile["key"]: profile for profile in self.daemon.profiles()}
        return {name: by_key[key] for name, key in self.keys.items()}

    def calls(self) -> dict[str, int]:
        return {name: profile["train_count"] for name, profile in self.profiles().items()}

    def new_alerts(self) -> list[dict[str, Any]]:
        with self.daemon.paths.events.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        return list(filter(is_alert, map(json.loads, lines)))

    def pairs(self, name: str) -> set[tuple[str, str, int]]:
        cells = self.daemon.inspect(key=self.keys[name])["train"]
        return {(c["call"], c["earlier"], distance) for c in cells for distance in c["distances"]}


def train(watchers: list[Watcher], services: list[Service], seconds: int) -> None:
    with under_load(services, seed=1):
        time.sleep(seconds / 2)
        halfway = [{name: watcher.pairs(name) for name in watcher.keys} for watcher in watchers]
        time.sleep(seconds / 2)
    print("\n| Ignoring | Service | Trained | Pairs | In the later half | Mostly with | High |")
    for watcher, earlier in zip(watchers, halfway, strict=True):
        for name, profile in watcher.profiles().items():
            pairs = watcher.pairs(name)
            late = Counter(call for pair in pairs - earlier[name] for call in set(pair[:2]))
            culprits = ", ".join(f"{call} {count}" for call, count in late.most_common(6))
            if profile["status"] != "normal":
                watcher.daemon.normalize(key=profile["key"])
            threshold = watcher.daemon.inspect(key=profile["key"])["high_score"]
            cells = (profile["status"], len(pairs), len(pairs - earlier[name]), culprits, threshold)
            print(f"| {watcher.label} | {name} |", *(f"{cell} |" for cell in cells))
        for row in watcher.daemon.services() if watcher.daemon.status()["services"] else ():
            watcher.daemon.normalize(service=row["name"])
        watcher.new_alerts()


def run_other_load(watchers: list[Watcher], services: list[Service], calls: int, seed: int) -> None:
    reference, made = watchers[0], Counter[str]()
    with under_load(services, seed):
        last = reference.calls()
        while made.total() < calls:
            time.sleep(1)
            now = reference.calls()
            made.update(
                {name: max(0, now[name] - last[name]) for name in now}
            )  # probation restarts it
            last = now
    time.sleep(_EVENTS_SETTLE)
    print(f"\nCalls under the other load, as `{reference.label}` counts them: {dict(made)}")
    print("| Ignoring | Service | Afterwards | Low | High | Highest score |")
    for watcher in watchers:
        profiles = watcher.profiles()
        alerts = watcher.new_alerts()
        for name, key in watcher.keys.items():
            events = [event for event in alerts if event.get("key") == key]
            high = [event for event in events if event["severity"] == "high"]
            highest = max((event.get("score", 0) for event in events), default=0)
            cells = (profiles[name]["status"], len(events) - len(high), len(high), highest)
            print(f"| {watcher.label} | {name} |", *(f"{cell} |" for cell in cells))
            for event in high[:3]:
                print("   ", ascii(event.get("why")))


def misbehave(watchers: list[Watcher], services: list[Service]) -> None:
    def outcome(alerts: list[dict[str, Any]]) -> str:
        high = sorted({each["type"] for each in alerts if each["severity"] == "high"})
        score = max((each.get("score", 0) for each in alerts), default=0)
        return (
            f"high ({', '.join(high)}), {score}"
            if high
            else f"{'low' if alerts else 'none'}, {score}"
        )

    print("\n| Ignoring | Misbehaviour |", *(f"{service.name} |" for service in services))
    for number, stage in enumerate(STAGES):
        rows: dict[str, list[str]] = {watcher.label: [] for watcher in watchers}
        for service in services:
            # So that nothing is left in the frames from the stage before.
            for watcher in watchers:
                watcher.daemon.sensitize(key=watcher.keys[service.name])
                watcher.daemon.normalize(key=watcher.keys[service.name])
            service.stage(number)
            time.sleep(2 * _EVENTS_SETTLE)
            for watcher in watchers:
                rows[watcher.label].append(outcome(watcher.new_alerts()))
        for label, cells in rows.items():
            print(f"| {label} | {stage} |", *(f"{cell} |" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=int, default=300, metavar="SECONDS")
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=2, help="of the second load")
    parser.add_argument("--ignore", action="append", metavar="CALL,CALL", help="or `default`")
    arguments = parser.parse_args()
    require_programs(PACKAGES)

    with contextlib.ExitStack() as cleanup:
        daemons = {}
        for label in arguments.ignore or ["default"]:
            ignoring = "" if label == "default" else f"ignore_calls: [{label}]"
            profiles = f"profiles: {{normal_wait: {arguments.train // 20 or 1}s, {ignoring}}}\n"
            for name, enabled in (("pairs alone", "false"), ("with footprints", "true")):
                daemons[f"{label or 'nothing'}, {name}"] = cleanup.enter_context(
                    bench(f"{profiles}footprints: {{enabled: {enabled}}}")
                )
        enter_private_network()
        # sshd needs /run/sshd, and a login must leave no trace on this machine.
        for hidden in ("/run", "/var/log"):
            subprocess.run(["mount", "-t", "tmpfs", "tmpfs", hidden], check=True)
        Path("/run/sshd").mkdir()
        for daemon in daemons.values():
            daemon.ebphd("start")
        folder = daemon.folder
        library = compile_c("staged.c", folder / "staged.so", "-shared", "-fPIC")
        environment = {"LD_PRELOAD": str(library), "STAGED_FILE": str(folder / "staged")}
        cleanup.enter_context(socket.create_server(("127.0.0.1", _SINK_PORT)))
        services: list[Service] = [kind(folder) for kind in SERVICES]
        for service in services:
            running = servers.running(*service.command(), environment=environment)
            service.process = cleanup.enter_context(running)
            servers.wait_for_port(service.port)

        watchers = [Watcher(label, daemon, services) for label, daemon in daemons.items()]
        train(watchers, services, arguments.train)
        run_other_load(watchers, services, arguments.calls, arguments.seed)
        misbehave(watchers, services)


if __name__ == "__main__":
    main()
