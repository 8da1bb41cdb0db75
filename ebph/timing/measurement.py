"""One measurement, from attaching to the last checkpoint."""

import contextlib
import math
import os
import platform
import select
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ebph import _procfs
from ebph._errors import BadInput
from ebph._text import decode
from ebph._times import rfc3339
from ebph.kernel.monitor.call_timer import CallTimer
from ebph.timing import runs

_LONGEST_SLEEP = 3600
_SECONDS_TO_END = 5


def _family_of(pid: int) -> list[int]:
    children = defaultdict(list)
    for each, process in _procfs.all_lineages().items():
        children[process.parent].append(each)
    family = [pid]
    for member in family:
        family += children.pop(member, [])
    return family


@contextlib.contextmanager
def _ending_signal() -> Iterator[int]:
    """Yields a descriptor that turns readable at an interrupt."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing)
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    caught = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
    earlier = {number: signal.signal(number, lambda *_: None) for number in caught}
    try:
        yield reading
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Measurement:
    """Times a command, or a process with its descendants, or with neither the whole host."""

    def __init__(
        self,
        cache: Path,
        pid: int | None,
        command: Sequence[str],
        put_ebphd_behind: Callable[[], bool],
    ) -> None:
        self._put_ebphd_behind = put_ebphd_behind
        self._with_ebphd = False
        self._pid, self._command = pid, command
        self._ends: list[int] = []
        self._executable = shutil.which(command[0]) if command else None
        if command and not self._executable:
            raise BadInput(f"cannot run {command[0]}: there is no such program")
        if pid:
            try:
                self._ends.append(os.pidfd_open(pid))
            except OSError:
                raise BadInput(f"there is no process {pid}") from None
        self._timer = CallTimer(cache)
        self._started, self._began = time.time(), time.monotonic()

    def snapshot(self, complete: bool = False, exit_status: int | None = None) -> runs.Run:
        totals, lost = self._timer.totals()
        return runs.Run(
            calls=runs.by_frequency(totals),
            started=rfc3339(self._started),
            seconds=round(time.monotonic() - self._began, 3),
            complete=complete,
            ebphd=self._with_ebphd,
            kernel=platform.release(),
            pid=self._pid,
            command=[decode(os.fsencode(word)) for word in self._command] or None,
            exit_status=exit_status,
            lost=lost,
        )

    def run(
        self, seconds: float, interval: float, checkpoint: Callable[[], None], output: int | None
    ) -> runs.Run:
        """Measures until the time is up, the subject exits, or a signal comes.

        `output` is the descriptor for the command's standard output.
        """
        with _ending_signal() as interrupted:
            self._timer.start(
                whole_host=not self._pid and not self._command,
                children=bool(self._command),
                pids=_family_of(self._pid) if self._pid else (),
            )
            # Only what runs after our hook is timed, and hooks run in the order of attachment.
            self._with_ebphd = self._put_ebphd_behind()
            self._started, self._began = time.time(), time.monotonic()
            child = None
            if self._command:
                child = subprocess.Popen(self._command, executable=self._executable, stdout=output)
                self._ends.append(os.pidfd_open(child.pid))
            self._wait([interrupted, *self._ends], seconds, interval, checkpoint)
            self._timer.stop()
            run = self.snapshot(True, child.poll() if child else None)
            if child:
                _end(child)
            return run

    def _wait(
        self, ends: list[int], seconds: float, interval: float, checkpoint: Callable[[], None]
    ) -> None:
        due = interval
        while (elapsed := time.monotonic() - self._began) < seconds:
            if elapsed >= due:
                checkpoint()
                due = (math.floor(elapsed / interval) + 1) * interval
            if select.select(ends, [], [], min(seconds - elapsed, due - elapsed, _LONGEST_SLEEP))[
                0
            ]:
                return


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.terminate()
    try:
        child.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
