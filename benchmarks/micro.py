"""The cases of lmbench's OS suite: ours, and lmbench's own where they are on PATH."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import compile_c

# Our arguments, and lmbench's.
_CASES = {
    "null call": ("null", "lat_syscall null"),
    "read": ("read", "lat_syscall read"),
    "write": ("write", "lat_syscall write"),
    "stat": ("stat", "lat_syscall stat /etc/passwd"),
    "fstat": ("fstat", "lat_syscall fstat /etc/passwd"),
    "open/close": ("open", "lat_syscall open /etc/passwd"),
    **{
        f"select, {count} {noun}": (f"{noun} {count}", f"lat_select -n {count} {kind}")
        for noun, kind in (("files", "file"), ("sockets", "tcp"))
        for count in (10, 100, 250, 500)
    },
    "signal install": ("install", "lat_sig install"),
    "signal catch": ("catch", "lat_sig catch"),
    "fork+exit": ("fork", "lat_proc fork"),
    "fork+exec": ("exec", "lat_proc exec"),
    "fork+sh": ("shell", "lat_proc shell"),
    "pipe": ("pipe", "lat_pipe"),
    "UNIX socket": ("unix", "lat_unix"),
}
Cases = dict[str, Callable[[], float]]


def _run_on_one_core(*command: str) -> str:
    pinned = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *command]
    # ENOUGH spares lmbench some seconds of calibration in every run.
    environment = os.environ | {"ENOUGH": "5000", "TIMING_O": "0", "LOOP_O": "0"}
    return subprocess.check_output(pinned, text=True, stderr=subprocess.STDOUT, env=environment)


def own_cases(folder: Path) -> Cases:
    program = compile_c("micro.c", folder / "micro")

    def time(arguments: str) -> float:
        return float(_run_on_one_core(str(program), *arguments.split()))

    return {name: functools.partial(time, ours) for name, (ours, _) in _CASES.items()}


def lmbench_cases() -> Cases:
    def time(command: str) -> float:
        output = _run_on_one_core(*command.split())
        if not (match := re.search(r"([0-9.]+) microseconds", output)):
            raise ValueError(f"{command} printed no time: {output}")
        return 1000 * float(match[1])

    # lat_proc runs this fixed path, and times a failure just as readily.
    has_hello = any(Path(folder, "hello").exists() for folder in ("/tmp", "/var/tmp/lmbench"))
    return {
        f"lmbench: {name}": functools.partial(time, command)
        for name, (ours, command) in _CASES.items()
        if shutil.which(command.split()[0]) and (has_hello or ours not in ("exec", "shell"))
    }
