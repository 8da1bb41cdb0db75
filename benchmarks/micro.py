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
_DEBIANS_HELLO = Path("/var/tmp/lmbench/hello")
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


def _provide_hello() -> bool:
    """lat_proc runs a fixed path, and times a failure just as readily. Debian has its own."""
    lat_proc, hello = shutil.which("lat_proc"), shutil.which("hello")
    if not lat_proc or not hello or bytes(_DEBIANS_HELLO) not in Path(lat_proc).read_bytes():
        return Path("/tmp/hello").exists()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/var/tmp"], check=True)
    _DEBIANS_HELLO.parent.mkdir()
    return bool(shutil.copy(hello, _DEBIANS_HELLO))


def lmbench_cases() -> Cases:
    def time(command: str) -> float:
        output = _run_on_one_core(*command.split())
        if not (match := re.search(r"([0-9.]+) microseconds", output)):
            raise ValueError(f"{command} printed no time: {output}")
        return 1000 * float(match[1])

    has_hello = _provide_hello()
    return {
        f"lmbench: {name}": functools.partial(time, command)
        for name, (ours, command) in _CASES.items()
        if shutil.which(command.split()[0]) and (has_hello or ours not in ("exec", "shell"))
    }
