"""Has one program alert once a second under each kind of noise, and under all at once."""

import argparse
import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import callers
from benchmarks.bench import bench, cpu_seconds, require_programs
from benchmarks.noise.kinds import KINDS, Scene, alerter, on_own_disk, settings
from ebph.client import Client, Error
from ebph.events.reader import EventReader


@dataclass
class Outcome:
    alerts: int
    written: int
    first_is_explained: bool
    slowest_answer: float  # seconds
    daemon_cpu: float  # percent of a core
    crowding: list[str]  # the resources that `status` names someone for
    stalls: int


def _timed(daemon: Client, method: str) -> float:
    began = time.monotonic()
    daemon.call(method)
    return time.monotonic() - began


def _explains(daemon: Client, id: str) -> bool:
    with contextlib.suppress(Error):
        return bool(daemon.explain(id)["anomalies"])
    return False


def _alert_under(scene: Scene, kinds: Sequence[str], count: int) -> tuple[Outcome, Counter[int]]:
    daemon, program = scene.daemon, alerter(scene)
    pids, slowest, first, pid = Counter[int](), 0.0, "", daemon.status()["pid"]
    with contextlib.ExitStack() as noise:
        for kind in kinds:
            noise.enter_context(KINDS[kind](scene))
        began, spent = time.monotonic(), cpu_seconds(pid)
        for second in range(1, count + 1):
            with subprocess.Popen([program, *callers.CALM, *callers.UNUSED[1:21]]) as process:
                pids[process.pid] += 1
            slowest = max(slowest, *(_timed(daemon, each) for each in ("status", "incidents")))
            if not first:
                own = (each["id"] for each in daemon.alerts() if each.get("exe") == str(program))
                first = next(own, "")
            time.sleep(max(0, began + second - time.monotonic()))
        cpu = 100 * (cpu_seconds(pid) - spent) / (time.monotonic() - began)
        status = daemon.status()
        crowding = sorted({each["resource"] for each in status["crowding"]})
        explained = _explains(daemon, first)
    return Outcome(count, 0, explained, slowest, cpu, crowding, len(status["stalls"])), pids


def measure(kinds: Sequence[str], count: int, cache: Path | None) -> Outcome:
    with bench(cache=cache) as daemon:
        daemon.folder.chmod(0o755)
        scene = Scene(daemon, daemon.paths, daemon.folder, callers.build("caller", daemon.folder))
        ignored = [{"exe": sys.executable, "mode": "ignore"}]
        daemon.paths.config.write_text(settings(scene, programs=ignored))
        with on_own_disk(daemon.paths.log.parent, daemon.folder / "disk"):
            daemon.ebphd("start")
            outcome, pids = _alert_under(scene, kinds, count)
            daemon.ebphd("stop")
            events = list(EventReader(daemon.paths.events, from_start=True).read())
            assert not [each for each in events if "Internal error" in each["message"]]
    own = (e for e in events if e["type"] == "anomaly" and e["exe"].endswith("/alerter"))
    outcome.written = (pids & Counter(each["pid"] for each in own)).total()
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"of {', '.join(KINDS)} and all; default: each")
    parser.add_argument("--alerts", type=int, default=300)
    parser.add_argument("--cache", type=Path, help="keep compiled code in this folder")
    arguments = parser.parse_args()
    require_programs({"bindfs": "bindfs", "mkfs.ext4": "e2fsprogs"})
    for kind in arguments.kinds or [*KINDS, "all"]:
        outcome = measure(
            list(KINDS) if kind == "all" else [kind], arguments.alerts, arguments.cache
        )
        print(json.dumps({"noise": kind, **asdict(outcome)}), flush=True)


main()
