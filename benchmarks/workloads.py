"""Real programs under load. Each case returns the nanoseconds that one unit of its work takes."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import servers

PACKAGES = {
    "nginx": "nginx-light", "wrk": "wrk", "redis-server": "redis-server", "make": "make",
    "redis-benchmark": "redis-tools", "Xvfb": "xvfb", "x11perf": "x11-apps",
}  # fmt: skip
_DISPLAY = ":77"
# x11perf's name for each, and how many repetitions take a fraction of a second.
_X11_CASES = {
    "round trip": ("-prop", 200),
    "put image": ("-putimage100", 200),
    "map": ("-map", 200),
}


def _figure(pattern: str, *command: str | Path) -> float:
    output = subprocess.check_output(command, text=True)
    if not (match := re.search(pattern, output)):
        raise ValueError(f"{command[0]} printed no figure: {output}")
    return float(match[1])


def on_core(core: int) -> list[str]:
    cores = sorted(os.sched_getaffinity(0))
    return ["taskset", "--cpu-list", str(cores[core % len(cores)])]


def time_nginx() -> float:
    url = f"http://127.0.0.1:{servers.NGINX_PORT}/"
    return 1e9 / _figure(
        r"Requests/sec: +([0-9.]+)", *on_core(0), "wrk", "-t1", "-c32", "-d1s", url
    )


def _redis() -> float:
    command = [*on_core(0), "redis-benchmark", "-p", str(servers.REDIS_PORT), "-t", "set", "--csv"]
    return 1e9 / _figure(r'"SET","([0-9.]+)"', *command, "-n", "30000")


def _x11perf(test: str, repetitions: int) -> float:
    command = [*on_core(0), "x11perf", "-display", _DISPLAY, "-repeat", "1", "-subs", "4"]
    return 1e9 / _figure(r"\( *([0-9.]+)/sec\)", *command, "-reps", str(repetitions), test)


def _prepare_build(folder: Path) -> Callable[[], float]:
    folder.mkdir()
    for copy in range(2):
        for source in ("micro.c", "load.c", "flood.c"):
            shutil.copy(Path(__file__).with_name(source), folder / f"{copy}{source}")
    (folder / "Makefile").write_text("CFLAGS = -O1\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n")

    def build() -> float:
        began = time.perf_counter_ns()
        subprocess.run(["make", "-sB", f"-j{os.cpu_count()}"], cwd=folder, check=True)
        return time.perf_counter_ns() - began

    return build


def start(folder: Path, cleanup: contextlib.ExitStack) -> dict[str, Callable[[], float]]:
    def serve(*command: str | Path) -> None:
        cleanup.enter_context(servers.running(*on_core(1), *command))

    serve(*servers.nginx_command(folder, access_log=False))
    serve(*servers.redis_command(folder))
    # Only the abstract socket, which belongs to this network namespace.
    serve(
        "Xvfb", _DISPLAY, "-nolock", "-nolisten", "unix", "-noreset", "-screen", "0", "800x700x24"
    )
    for port in (servers.NGINX_PORT, servers.REDIS_PORT):
        servers.wait_for_port(port)
    while f"@/tmp/.X11-unix/X{_DISPLAY[1:]}" not in Path("/proc/net/unix").read_text():
        time.sleep(0.05)
    return {
        "nginx, a request": time_nginx,
        "redis, a SET": _redis,
        "C build": _prepare_build(folder / "build"),
        **{
            f"x11perf, {name}": functools.partial(_x11perf, *how)
            for name, how in _X11_CASES.items()
        },
    }
