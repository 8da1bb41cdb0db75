"""Trains footprints on real servers, and prints what they then catch and what they raise falsely.

The only setting is `learning_time`, and ebphd is given no command.
"""

import argparse
import contextlib
import json
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, bench, require_programs
from benchmarks.range.host import private_host, until
from benchmarks.range.misuses import LISTENER_PORT, Misuse, misuses
from benchmarks.range.ordinary import Life
from benchmarks.range.site import PACKAGES, Site
from ebph.events.reader import EventReader

_ALERT_SECONDS = 3  # A verdict may wait for the package manager's.
_PROBATIONS = 6  # times learning_time, which is ample for the least active service


@dataclass
class Findings:
    """The sentences that each ordinary event raised, and whether each misuse was high."""

    high: dict[str, list[str]] = field(default_factory=dict)
    low: dict[str, list[str]] = field(default_factory=dict)
    caught: dict[str, dict[str, bool]] = field(default_factory=dict)
    entries: dict[str, int] = field(default_factory=dict)
    statuses: dict[int, int] = field(default_factory=dict)


class Observer:
    """Reads the daemon's events and services, as a person would."""

    def __init__(self, daemon: Bench) -> None:
        self._daemon = daemon
        self._reader = EventReader(daemon.paths.events, from_start=True)

    def accesses(self) -> list[Any]:
        """Returns the `new_access` events since the last call."""
        self._daemon.services()
        return [event for event in self._reader.read() if event["type"] == "new_access"]

    def await_normal(self, site: Site, seconds: float) -> dict[str, int]:
        """Returns how many entries each service has, once all are normal."""

        def normal() -> dict[str, int]:
            rows = self._daemon.services()
            return {row["name"]: row["entries"] for row in rows if row["status"] == "normal"}

        try:
            until(lambda: site.units.keys() <= normal().keys(), "learning to end", seconds)
        except TimeoutError as error:
            rows = self._daemon.services()
            raise TimeoutError({row["name"]: row["progress"] for row in rows}) from error
        return normal()

    def catches(self, misuse: Misuse) -> bool:
        def is_named() -> bool:
            return any(
                (each["service"], each["action"], each["severity"])
                == (misuse.service, misuse.action, "high")
                and fnmatchcase(each["target"], misuse.target)
                for each in self.accesses()
            )

        self.accesses()
        misuse.commit()
        with contextlib.suppress(TimeoutError):
            until(is_named, "an alert", _ALERT_SECONDS)
            return True
        return False


@contextlib.contextmanager
def _listener(port: int) -> Iterator[None]:
    """Hangs up on whoever connects."""

    def hang_up() -> None:
        with contextlib.suppress(OSError):
            while True:
                server.accept()[0].close()

    with socket.create_server(("127.0.0.1", port)) as server:
        threading.Thread(target=hang_up, daemon=True).start()
        yield


def _exercise(daemon: Bench, site: Site, life: Life, learning_time: int) -> Findings:
    observer, findings = Observer(daemon), Findings()

    def note(name: str) -> None:
        events = observer.accesses()
        findings.high[name] = [each["why"] for each in events if each["severity"] == "high"]
        findings.low[name] = [each["why"] for each in events if each["severity"] == "low"]
        print(f"{name:32}{len(findings.high[name]):5}{len(findings.low[name]):5}", flush=True)
        for why in findings.high[name]:
            print(f"    {why!a}")

    print(f"{'Ordinary life':32} high  low")
    patience = 60 + _PROBATIONS * learning_time
    findings.entries = observer.await_normal(site, patience)
    note("training")
    for name, happen in life.events().items():
        happen()
        observer.await_normal(site, patience)
        note(name)
    with _listener(LISTENER_PORT), _listener(LISTENER_PORT + 1):
        for misuse in misuses(site):
            findings.caught.setdefault(misuse.service, {})[misuse.kind] = observer.catches(misuse)
    findings.statuses = dict(life.statuses)
    return findings


def _print_misuses(findings: Findings) -> None:
    print(f"\n{'Misuses':32} high   of  entries")
    for service, kinds in findings.caught.items():
        print(f"{service:32}{sum(kinds.values()):5}{len(kinds):5}{findings.entries[service]:9}")
        for kind in (kind for kind, is_caught in kinds.items() if not is_caught):
            print(f"    missed: {kind}")
    statuses = Counter(findings.statuses)
    print(f"\n{statuses.total():,} ordinary requests, of which {statuses[200]:,} succeeded")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="learn for 10 s, and not for 60 s")
    parser.add_argument("--adopt", action="store_true", help="start the services before ebphd")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every finding there")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep compiled code there")
    arguments = parser.parse_args()
    require_programs(PACKAGES)
    learning_time, event_seconds = (10, 1.5) if arguments.short else (60, 10)
    with contextlib.ExitStack() as cleanup:
        output = cleanup.enter_context(arguments.json.open("w")) if arguments.json else None
        daemon = cleanup.enter_context(bench())
        daemon.paths.config.write_text(f"footprints: {{learning_time: {learning_time}s}}\n")
        if arguments.cache:
            daemon.paths.cache.parent.mkdir(parents=True)
            daemon.paths.cache.symlink_to(arguments.cache.resolve())
        top = cleanup.enter_context(private_host(daemon.folder / "scratch"))
        site = Site(top)
        if not arguments.adopt:
            daemon.ebphd("start", top)
        for unit in site.units.values():
            unit.start()
        if arguments.adopt:
            daemon.ebphd("start", top)
        life = Life(site, event_seconds)
        with life.visitors():
            findings = _exercise(daemon, site, life, learning_time)
        _print_misuses(findings)
        if output:
            json.dump(asdict(findings), output, indent=1)


if __name__ == "__main__":
    main()
