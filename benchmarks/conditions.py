"""Timing things with no hook, with an empty hook and with ebphd, in turns so that drift cancels."""

import contextlib
import math
import os
import random
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from benchmarks.bench import Bench
from ebph.kernel import libbpf

CONDITIONS = ("base", "empty_hook", "ebphd")
_RETURN_ZERO = bytes.fromhex("b700000000000000 9500000000000000")


@contextlib.contextmanager
def empty_hook() -> Iterator[None]:
    program = libbpf.load_program("empty", libbpf.PROGRAM_RAW_TRACEPOINT, _RETURN_ZERO)
    link = libbpf.attach(program, "sys_enter")
    try:
        yield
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
    entering: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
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
    return timings
