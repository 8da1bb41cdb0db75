"""How quickly ebph-top answers keys with 10,000 profiles, and what it costs the daemon."""

import os
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.bench import bench, cpu_seconds
from benchmarks.memory import run_copies, show

PROFILES = 10_000
WATCHED_SECONDS = 20
_KEYS = {"moving down": [b"j"], "typing in the filter": [b"9", b"\x7f"]}


def _wait_for_text(terminal: int, text: bytes) -> None:
    seen = b""
    while text not in seen:
        seen += os.read(terminal, 65536)


def _seconds_to_answer(terminal: int, key: bytes) -> float:
    while select.select([terminal], [], [], 0.06)[0]:
        os.read(terminal, 65536)
    began = time.monotonic()
    os.write(terminal, key)
    os.read(terminal, 65536)
    return time.monotonic() - began


def main() -> None:
    with bench() as daemon:
        daemon.ebphd("start")
        run_copies(daemon, PROFILES)
        pid, (ours, theirs) = daemon.status()["pid"], os.openpty()
        command = [str(Path(sys.executable).with_name("ebph-top")), f"--root={daemon.folder}"]
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
        began = time.monotonic()
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as top:
            _wait_for_text(ours, b"quit")
            show("first screen", time.monotonic() - began, "s")
            for name, keys in _KEYS.items():
                times = [_seconds_to_answer(ours, key) for key in keys * (200 // len(keys))]
                show(f"{name}, median", statistics.median(times) * 1000, "ms")
                show(f"{name}, slowest of {len(times)}", max(times) * 1000, "ms")
                os.write(ours, b"/" if name == "moving down" else b"\n")
            before = cpu_seconds(pid), cpu_seconds(top.pid)
            time.sleep(WATCHED_SECONDS)
            for name, who, earlier in zip(
                ("ebphd", "ebph-top"), (pid, top.pid), before, strict=True
            ):
                show(f"CPU of {name}", 100 * (cpu_seconds(who) - earlier) / WATCHED_SECONDS, "%")
            top.terminate()


if __name__ == "__main__":
    main()
