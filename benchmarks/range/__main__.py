"""Lets ebphd learn real servers, and prints what it then catches and what it raises falsely.

The only settings are `learning_time`, `normal_wait` and `on_high`, and ebphd is given no command.
"""

import argparse
import contextlib
import json
import random
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.bench import bench, require_programs
from benchmarks.range import defence
from benchmarks.range.host import private_host
from benchmarks.range.misuses import LISTENER_PORT, misuses
from benchmarks.range.observer import Observer, Outcome
from benchmarks.range.ordinary import Life
from benchmarks.range.site import PACKAGES, Site

_PROBATIONS = 6  # times the wait, which is ample for the least active service


@dataclass
class Findings:
    """The sentences that each ordinary event raised, and what each misuse did."""

    normal_after: dict[str, float | None] = field(default_factory=dict)
    high: dict[str, list[str]] = field(default_factory=dict)
    low: dict[str, list[str]] = field(default_factory=dict)
    digest: list[str] = field(default_factory=list)
    misuses: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    entries: dict[str, int] = field(default_factory=dict)
    statuses: dict[int, int] = field(default_factory=dict)
    failed: dict[str, int] = field(default_factory=dict)  # requests, in each ordinary event
    defended: defence.Defence | None = None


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


def _at_random(life: Life, seconds: float, seed: int) -> Iterator[tuple[str, Callable[[], None]]]:
    events, chance, end = list(life.events().items()), random.Random(seed), time.time() + seconds
    while time.time() < end:
        yield chance.choice(events)


def _live(observer: Observer, life: Life, wait: int, arguments: argparse.Namespace) -> Findings:
    findings, patience = Findings(), 60 + _PROBATIONS * wait

    def note(name: str) -> None:
        alerts = observer.alerts()
        high, low = (
            [each.get("why", each["message"]) for each in alerts if each["severity"] == severity]
            for severity in ("high", "low")
        )
        failed = life.statuses.total() - life.statuses[200] - sum(findings.failed.values())
        findings.failed[name] = findings.failed.get(name, 0) + failed
        findings.high.setdefault(name, []).extend(high)
        findings.low.setdefault(name, []).extend(low)
        print(
            f"{name:32}{len(high):5}{len(low):5}{failed:8}",
            *map(ascii, high),
            sep="\n    ",
            flush=True,
        )

    findings.normal_after = observer.await_profiles(4 * wait)
    print(f"{'Server':32} seconds until normal")
    for name, seconds in findings.normal_after.items():
        print(f"{name:32}{'never' if seconds is None else round(seconds):>8}")
    print(f"\n{'Ordinary life':32} high  low  failed")
    findings.entries = observer.await_footprints(patience)
    note("training")
    soak = _at_random(life, 60 * arguments.soak, arguments.seed)
    events = {} if arguments.only_misuses else life.events()
    for name, happen in soak if arguments.soak else events.items():
        happen()
        if not arguments.soak:
            observer.await_footprints(patience)
        note(name)
    findings.digest = observer.admin("logs", "--digest")
    print("", *findings.digest, sep="\n")
    return findings


def _misuse(observer: Observer, site: Site, findings: Findings) -> None:
    with _listener(LISTENER_PORT), _listener(LISTENER_PORT + 1):
        for misuse in misuses(site):
            findings.misuses.setdefault(misuse.service, {})[misuse.kind] = observer.watch(misuse)
    print(f"\n{'Misuses':32}   of high  as one incident  entries")
    for service, kinds in findings.misuses.items():
        caught = sum(each.is_caught for each in kinds.values())
        told = sum(each.is_told for each in kinds.values())
        print(f"{service:32}{len(kinds):5}{caught:5}{told:17}{findings.entries[service]:9}")
        for kind, outcome in kinds.items():
            if not (outcome.is_caught and outcome.is_told):
                print(f"    {kind}: {'' if outcome.is_caught else 'missed; '}{outcome.incidents!a}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="wait 10 s to learn, and not 60 s")
    parser.add_argument("--adopt", action="store_true", help="start the services before ebphd")
    parser.add_argument(
        "--soak", type=float, default=0, metavar="MINUTES", help="only ordinary events, at random"
    )
    parser.add_argument(
        "--defend",
        choices=("refuse", "report"),
        help="set on_high, and see what the misuses achieve among 20 busy clients",
    )
    parser.add_argument("--only-misuses", action="store_true", help="leave out the ordinary events")
    parser.add_argument(
        "--pause", type=float, default=0.05, help="between a busy client's requests, in seconds"
    )
    parser.add_argument("--seed", type=int, default=1, help="of the soak")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every finding there")
    parser.add_argument("--events", type=Path, metavar="FILE", help="copy the event log there")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep compiled code there")
    arguments = parser.parse_args()
    require_programs(PACKAGES)
    wait, event_seconds = (10, 1.5) if arguments.short else (60, 10)
    with contextlib.ExitStack() as cleanup:
        output = cleanup.enter_context(arguments.json.open("w")) if arguments.json else None
        copy = cleanup.enter_context(arguments.events.open("w")) if arguments.events else None
        daemon = cleanup.enter_context(bench(cache=arguments.cache))
        daemon.paths.config.write_text(
            f"footprints: {{learning_time: {wait}s}}\nprofiles: {{normal_wait: {wait}s}}\n"
            f"response: {{on_high: {arguments.defend or 'report'}}}\n"
        )
        top = cleanup.enter_context(private_host(daemon.folder / "scratch"))
        site = Site(top)
        if not arguments.adopt:
            daemon.ebphd("start", top)
        for unit in site.units.values():
            unit.start()
        if arguments.adopt:
            daemon.ebphd("start", top)
        life, observer = Life(site, event_seconds), Observer(daemon, site, arguments.short)
        with life.visitors():
            findings = _live(observer, life, wait, arguments)
            if not arguments.soak and not arguments.defend:
                _misuse(observer, site, findings)
        if arguments.defend and not arguments.soak:
            seconds = 0.1 if arguments.short else 0.5
            findings.defended = defence.defend(observer, site, life, seconds, arguments.pause)
            defence.show(findings.defended)
        findings.statuses = dict(life.statuses)
        total, good = life.statuses.total(), life.statuses[200]
        print(f"\n{total:,} ordinary requests, of which {good:,} succeeded")
        if output:
            json.dump(asdict(findings), output, indent=1)
        if copy:
            with daemon.paths.events.open() as events:
                shutil.copyfileobj(events, copy)


if __name__ == "__main__":
    main()
