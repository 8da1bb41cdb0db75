"""Starting and restarting a signature worker, and checking its reports, which are not trusted."""

import json
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ebph.signatures.packets import HEADERS
from ebph.signatures.worker import HANG_SECONDS, LOADING, TAKEN, JobList

_LONGEST_REPORT = 64 << 20
_PROGRESS = struct.Struct("2Q")
_NONSENSE = (ValueError, msgspec.ValidationError, RecursionError)
_PAUSE = 1  # seconds between two starts


_Amount = Annotated[int, Meta(ge=0, lt=1 << 48)]
_Headers = Annotated[bytes, Meta(min_length=HEADERS, max_length=HEADERS)]


class WorkerReport(Struct, array_like=True):
    """What a worker has done since its last report. A signature is numbered by its job's place."""

    done: _Amount
    failed: _Amount
    lost_bans: _Amount
    lost_thresholds: _Amount
    counts: list[tuple[_Amount, _Amount, _Amount]]  # a job, its matches and its drops
    samples: list[tuple[_Amount, bool, bool, _Headers]]  # a job, and whether it bans and drops
    errors: list[tuple[_Amount, str]]


class WorkerHandle:
    """One worker as a child process, which is started again when it dies."""

    def __init__(self, plan: JobList, ring: int, answers: int | None = None) -> None:
        self.done = self.lost = self.deaths = 0
        self.last_death = ""
        self._last_loaded: int | None = None
        self._plan, self._ring, self._answers = plan, ring, answers
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def _start(self) -> None:
        self._started, self._unread, self._done_before = time.monotonic(), b"", self.done
        ours, theirs = socket.socketpair()
        with ours, theirs, open(os.memfd_create("plan"), "w+b") as plan:
            pickle.dump(self._plan, plan)
            plan.seek(0)
            with open(os.memfd_create("progress"), "w+b") as progress:
                progress.truncate(_PROGRESS.size)
                shared = [self._ring, progress.fileno(), theirs.fileno()]
                shared += [] if self._answers is None else [self._answers]
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, shared)],
                    stdin=plan,
                    stdout=subprocess.DEVNULL,
                    pass_fds=shared,
                    cwd="/",
                    start_new_session=True,
                )
                self._progress, self._channel = os.dup(progress.fileno()), ours.dup()

    def await_loading(self, patience: float) -> tuple[int | None, str] | None:
        """Waits until the worker has loaded its jobs.

        If that fails, returns the job that is at fault, if any is, and why.
        """
        deadline = time.monotonic() + patience
        while not self.deaths and (remaining := deadline - time.monotonic()) > 0:
            if reports := self.reports(remaining, restarts=False):
                return next(iter(reports[0].errors), None)
        self.close()
        return self._last_loaded, self.last_death or f"it was not ready in {patience} s"

    def reports(self, patience: float = 0, restarts: bool = True) -> list[WorkerReport]:
        """Returns the new reports, and waits `patience` seconds for their first bytes."""
        if not self._process:
            if not restarts or (not patience and time.monotonic() < self._started + _PAUSE):
                return []
            self._start()
        events = select.poll()
        events.register(self._channel, select.POLLIN)
        if not events.poll(1000 * patience):
            return []
        reports = []
        try:
            if not (received := self._channel.recv(1 << 20)):
                raise EOFError
            *lines, self._unread = (self._unread + received).split(b"\n")
            for line in lines:
                reports.append(self._checked(line))
                self.done += reports[-1].done
            if len(self._unread) > _LONGEST_REPORT:
                raise ValueError("too long")
        except (EOFError, OSError, *_NONSENSE):
            self.deaths += 1
            self.last_death = _describe_end(self.close())
        return reports

    def _checked(self, line: bytes) -> WorkerReport:
        report = msgspec.convert(json.loads(line), WorkerReport)
        jobs = [each[0] for each in report.counts] + [each[0] for each in report.samples]
        jobs += [job for job, _ in report.errors]
        if max(jobs, default=-1) >= len(self._plan.jobs):
            raise ValueError("there is no such job")
        report.errors = [(job, ascii(text)[1:-1][:1000]) for job, text in report.errors]
        return report

    def finish(self) -> None:
        """Asks the worker to empty its ring, report and end."""
        if self._process:
            self._channel.shutdown(socket.SHUT_WR)

    def close(self) -> int:
        """Kills the worker, and returns its exit status.

        The copies that it had taken and not reported on are lost.
        """
        process, self._process = self._process, None
        if not process:
            return 0
        self._channel.close()
        process.kill()
        status = process.wait()
        progress = _PROGRESS.unpack(
            os.pread(self._progress, _PROGRESS.size, 0).ljust(_PROGRESS.size, b"\0")
        )
        self.lost += max(0, progress[TAKEN] - (self.done - self._done_before))
        if 0 < progress[LOADING] <= len(self._plan.jobs):
            self._last_loaded = progress[LOADING] - 1
        os.close(self._progress)
        return status


def _describe_end(status: int) -> str:
    if status == -signal.SIGALRM:
        return f"it was stuck for {HANG_SECONDS} s"
    return f"it was ended by signal {-status}" if status < 0 else f"it exited with status {status}"
