"""Training one profile on recorded traces and judging others by it, in the real kernel program."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ebph._errors import BadInput
from ebph.kernel.loader.calls import call_names, weighty_calls
from ebph.kernel.loader.layout import const
from ebph.kernel.monitor.call_replay import CallReplay
from ebph.profiles import severity
from ebph.profiles.strace import EXEC, SIGNAL
from ebph.profiles.traces import Trace

_SCORED = (const.EVENT_ANOMALY, const.EVENT_SKIPPED)
_NOT_COUNTED = ("sigreturn", "rt_sigreturn", "restart_syscall")


class Judgement(NamedTuple):
    """A trace's highest score and LFC, and whether that score would raise a high alert."""

    name: str
    score: int
    alarm: bool
    lfc: int


class _CallIds(dict[str, int]):
    """The id for each call name or number in a trace. An unknown call gets a spare one.

    A number may be another system's, so it never stands for a call that is treated apart.
    """

    def __init__(self, ignored: Collection[int]) -> None:
        names, special = call_names(), {*ignored, *weighty_calls()}
        self._spare = [id for id, name in enumerate(names) if ":syscall_" in name]
        super().__init__((name, id) for id, name in enumerate(names) if ":syscall_" not in name)
        self.update({SIGNAL: const.REPLAY_SIGNAL, EXEC: const.REPLAY_EXEC})
        for id, name in enumerate(names[: const.ABI_CALLS - 1]):
            if id not in special and name not in _NOT_COUNTED:
                self[str(id)] = id
        self._most_unknown = len(self._spare)

    def __missing__(self, call: str) -> int:
        if call.isdigit() and call != (plain := call.lstrip("0") or "0"):
            return self[plain]
        if not self._spare:
            raise BadInput(f"the traces hold over {self._most_unknown} calls that Linux has not")
        return self.setdefault(call, self._spare.pop())


class TraceReplay:
    """One profile in a copy of the monitor, which is trained on some traces and judges others."""

    def __init__(self, cache: Path, ignored_calls: Collection[int], high_score: int) -> None:
        self._kernel = CallReplay(cache, ignored_calls)
        self._ids = _CallIds(ignored_calls)
        self.high_score = high_score

    def _peaks(self, trace: Trace) -> tuple[int, int]:
        steps = [const.REPLAY_START, *map(self._ids.__getitem__, trace.steps), const.REPLAY_EXIT]
        scored = [event for event in self._kernel.run(steps) if event.type in _SCORED]
        return max((e.score for e in scored), default=0), max((e.lfc for e in scored), default=0)

    def train(self, traces: Iterable[Trace]) -> int:
        """Makes the profile normal, and fixes its threshold. Returns the number of calls."""
        for trace in traces:
            self._peaks(trace)
        list(self._kernel.run([const.REPLAY_NORMALIZE]))
        profile = self._kernel.profile()
        self.high_score = severity.high_score(profile, self.high_score)
        return int(profile.train_count) if profile else 0

    def judge(self, trace: Trace) -> Judgement:
        score, lfc = self._peaks(trace)
        return Judgement(trace.name, score, score >= self.high_score, lfc)

    def close(self) -> None:
        self._kernel.close()
