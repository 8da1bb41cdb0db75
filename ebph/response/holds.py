"""Resuming the processes that the kernel stopped.

All state is in the kernel's maps, which a SIGCONT from anyone updates. So this can be killed at
any point, and another process can finish the job.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from ebph import _procfs
from ebph._times import SECOND
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.tables import HoldTables, Tables

Chooser = Callable[[struct.hold], bool]
_PARENTS_REACT_WITHIN = 0.05
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


def everyone(_hold: struct.hold) -> bool:
    return True


def _is_alive(key: struct.process_key) -> bool:
    return _procfs.may_be_alive(key.pid, key.started)


def _send(key: struct.process_key, number: int) -> None:
    try:
        pidfd = os.pidfd_open(key.pid)
    except OSError:
        return
    try:
        if _is_alive(key):  # checked after the pidfd is open, so the pid cannot change hands
            signal.pidfd_send_signal(pidfd, number)
    except ProcessLookupError:
        pass
    finally:
        os.close(pidfd)


def _bit(number: int) -> int:
    return 1 << number - 1


def _stopped_by_another(key: struct.process_key, hold: struct.hold) -> bool:
    """Returns whether the process would be stopped now even without us."""
    if not hold.foreign or not _is_alive(key):
        return False
    if hold.foreign & _bit(signal.SIGSTOP):
        return True
    return bool(hold.foreign & _procfs.default_signals(key.pid)) and _procfs.has_job_control(
        key.pid
    )


class Holds:
    """The processes that the kernel has stopped to delay them, and the means to resume them."""

    def __init__(self, tables: HoldTables) -> None:
        self.tables = tables

    def held_until(self) -> dict[int, int]:
        """Returns when each held process resumes, by pid and on the monotonic clock."""
        now = time.monotonic_ns()
        return {
            key.pid: hold.until
            for key, hold in self.tables.holds.items()
            if hold.state != const.HOLD_RELEASED and hold.until > now and _is_alive(key)
        }

    def resume(self, early: Chooser | None = None) -> int | None:
        """Resumes whoever is due or chosen. Returns when the next is due, if anyone is."""
        now = time.monotonic_ns()
        waiting, ended = [], []
        for key, hold in self.tables.holds.items():
            if hold.state == const.HOLD_RELEASED:
                if now < hold.until + 2 * const.HOLD_LINGER or early:
                    ended.append(hold)
            elif not (self._is_due(hold, now) or (early and early(hold))):
                waiting.append(hold)
            elif not _stopped_by_another(key, hold):
                self._resume_process(key, hold.foreign)
                ended.append(hold)
        if ended:
            self._resume_ancestors(ended, waiting)
        return min((max(hold.until, now + SECOND // 1000) for hold in waiting), default=None)

    @staticmethod
    def _is_due(hold: struct.hold, now: int) -> bool:
        # While it is only armed, our SIGCONT could overtake the kernel's SIGSTOP.
        return bool(now >= hold.until + (SECOND if hold.state == const.HOLD_ARMED else 0))

    def _resume_process(self, key: struct.process_key, foreign: int) -> None:
        _send(key, signal.SIGCONT)
        hold = self.tables.holds.get(key)
        if not hold:
            return
        # SIGCONT discards stop signals: those the process handles, and any sent just now.
        for number in _STOP_SIGNALS:
            if (foreign | hold.foreign) & _bit(number):
                _send(key, number)
        if not _is_alive(key):
            hold.state, hold.until = const.HOLD_RELEASED, time.monotonic_ns()
            self.tables.holds[key] = hold

    def _resume_ancestors(self, ended: list[struct.hold], waiting: list[struct.hold]) -> None:
        """Resumes the ancestors that stopped because a held process did.

        su and sudo stop themselves when their child stops, and sudo its process group too.
        """
        stops = list(self.tables.stops.items())
        self_stopped = {key.pid: stop.time for key, stop in stops if stop.sender == key.pid}
        still_needed = {pid for hold in waiting for pid in hold.ancestors}
        causes = {
            pid: hold.since
            for hold in ended
            for pid in hold.ancestors
            if pid not in still_needed
            and hold.since <= self_stopped.get(pid, -1) <= hold.until + const.HOLD_LINGER
        }
        for key, stop in stops:
            if stop.sender in causes and stop.time >= causes[stop.sender]:
                _send(key, signal.SIGCONT)
                if not _is_alive(key):
                    self.tables.stops.discard(key)

    def forget_the_dead(self) -> None:
        """Removes the records of processes that have exited.

        Only those can go without racing the kernel, which may stop the living again.
        """
        now = time.monotonic_ns()
        for key, hold in self.tables.holds.items():
            if now > hold.until + 2 * const.HOLD_LINGER and not _is_alive(key):
                self.tables.holds.discard(key)


def release_everyone(pins: Path) -> None:
    """Ends the kernel's lease, then resumes whoever it holds. No daemon need run."""
    with contextlib.suppress(FileNotFoundError), contextlib.closing(Tables(pins)) as tables:
        settings = tables.settings[0]
        settings.lease_until = 0
        tables.settings[0] = settings
    with contextlib.suppress(FileNotFoundError), contextlib.closing(HoldTables(pins)) as held:
        if any(True for _ in held.holds.keys()):  # noqa: SIM118
            # Again for a stop that was under way, and for a su that reacts to it.
            for _ in range(3):
                Holds(held).resume(everyone)
                time.sleep(_PARENTS_REACT_WITHIN)
            Holds(held).resume(everyone)
