"""Timing things with no hook, with an empty hook and with ebphd, in turns so that drift cancels."""

import contextlib
import math
import operator
import os
import random
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.bench import Bench
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.pins import Pins

CONDITIONS = ("base", "empty_hook", "ebphd")
_RETURN_ZERO = bytes.fromhex("b700000000000000 9500000000000000")


@contextlib.contextmanager
def empty_hook() -> Iterator[int]:
    program = libbpf.load_program("empty", libbpf.PROGRAM_RAW_TRACEPOINT, _RETURN_ZERO)
    link = libbpf.attach(program, "sys_enter")
    try:
        yield program
    finally:
        os.close(link)
        os.close(program)


@contextlib.contextmanager
def _profiling(daemon: Bench) -> Iterator[None]:
    """Not `on` and `off`, which would leave the fork and exec hooks in the base."""
    daemon.set("profiles.enabled", True)
    yield
    status = daemon.status()
    assert status["calls"] and not status["lost_threads"], "ebphd did not see the load"
    daemon.set("profiles.enabled", False)


@dataclass
class Estimate:
    """A median, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Estimate":
        ordered = sorted(values)
        rank = max(0, math.floor(len(values) / 2 - 0.98 * math.sqrt(len(values))))
        return cls(statistics.median(ordered), ordered[rank], ordered[-1 - rank])

    def __str__(self) -> str:
        return f"{self.value:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


@dataclass
class Timings:
    """Nanoseconds for one operation, in each round."""

    base: list[float] = field(default_factory=list)
    empty_hook: list[float] = field(default_factory=list)
    ebphd: list[float] = field(default_factory=list)
    # By the kernel's own accounts: far less noisy, but blind to caches and to entering a hook.
    percent_in_programs: float = 0

    def percent(self, condition: str, over: str = "base") -> Estimate:
        """What a condition adds to another, in percent of the base."""
        rounds = zip(getattr(self, condition), getattr(self, over), self.base, strict=True)
        return Estimate.of([100 * (more - less) / base for more, less, base in rounds])


def interleave(
    daemon: Bench, cases: Mapping[str, Callable[[], float]], rounds: int
) -> dict[str, Timings]:
    """The daemon runs, with profiling switched off. A first pass trains its profiles."""
    with _profiling(daemon):
        for case in [*cases.values()] * 2:
            case()
    entering: dict[str, Callable[[], contextlib.AbstractContextManager[object]]] = {
        "base": contextlib.nullcontext,
        "empty_hook": empty_hook,
        "ebphd": lambda: _profiling(daemon),
    }
    timings = {name: Timings() for name in cases}
    for _ in range(rounds):
        for condition in random.sample(CONDITIONS, len(CONDITIONS)):
            with entering[condition]():
                for name in random.sample(list(cases), len(cases)):
                    getattr(timings[name], condition).append(cases[name]())
    with _profiling(daemon):
        for name, case in cases.items():
            timings[name].percent_in_programs = percent_in_programs(daemon, case)
    return timings


def _run_time(programs: Iterable[str]) -> tuple[int, int]:
    """Nanoseconds and runs, summed over the programs with these fdinfo files."""
    text = "".join(Path(name).read_text() for name in programs)
    nanoseconds, runs = (re.findall(rf"{key}:\s*(\d+)", text) for key in ("run_time_ns", "run_cnt"))
    return sum(map(int, nanoseconds)), sum(map(int, runs))


def _open_programs(daemon: Bench, cleanup: contextlib.ExitStack) -> list[str]:
    """Returns an fdinfo file for each program on a hook. Its time includes its tail calls'."""
    ids = set()
    for pin in filter(Path.is_file, Pins(daemon.paths).folder.glob("**/links-*/**/*")):
        with libbpf.opened(pin) as link:
            ids.add(libbpf.linked_program_id(link))
    descriptors = [
        libbpf.checked(libbpf.library().bpf_prog_get_fd_by_id(id), "open a program") for id in ids
    ]
    for descriptor in descriptors:
        cleanup.callback(os.close, descriptor)
    return [f"/proc/self/fdinfo/{descriptor}" for descriptor in descriptors]


def percent_in_programs(daemon: Bench, case: Callable[[], object]) -> float:
    """Returns the time in ebphd's programs, less what the accounting adds to an empty one."""
    with contextlib.ExitStack() as cleanup:
        accounting = libbpf.checked(libbpf.library().bpf_enable_stats(0), "have BPF programs timed")
        cleanup.callback(os.close, accounting)
        empty = cleanup.enter_context(empty_hook())
        groups = (_open_programs(daemon, cleanup), [f"/proc/self/fdinfo/{empty}"])
        before, began = [_run_time(group) for group in groups], time.perf_counter_ns()
        for _ in range(3):
            case()
        elapsed = time.perf_counter_ns() - began
        (spent, runs), (idle, idle_runs) = (
            map(operator.sub, _run_time(group), earlier)
            for group, earlier in zip(groups, before, strict=True)
        )
    return float(100 * (spent - runs * idle / idle_runs) / elapsed)
