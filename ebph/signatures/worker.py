"""A process without privileges that runs pcre and the users' Python modules on copies of packets.

Reads a pickled JobList from its input. Takes the descriptors of its ring, of the file in which it
notes its progress, and of a socket for its reports: one JSON array a line.
"""

import contextlib
import json
import mmap
import pickle
import select
import signal
import socket
import sys
import time
import types
from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ebph import _privileges
from ebph.kernel.loader.maps import RingBuffer
from ebph.signatures.packets import HEADERS, read_packet
from ebph.signatures.pcre import Matcher, Pcre

HANG_SECONDS = 5
TAKEN, LOADING = range(2)  # the words of its progress; a job is counted from 1
_BATCH = 64
_REPORT_SECONDS = 0.02
_SAMPLES, _BANS = 5, 256  # in one report: of each signature, and in all
_LONGEST_ERROR = 300
Check = Callable[[bytes, bytes], object]


class Job(NamedTuple):
    """One signature for a worker to run: a rule's pcres, or a Python module's source."""

    pcres: tuple[Pcre, ...] = ()
    verdict: str = "log"  # when they all match
    file: str = ""
    text: bytes = b""


class JobList(NamedTuple):
    """All that a worker is told at its start: its jobs, and how to report on them."""

    jobs: list[Job]
    may_ban: bool
    reports_at_once: bool


def _load(job: Job) -> Check:
    if job.pcres:
        matchers = list(map(Matcher, job.pcres))

        def check(_headers: bytes, payload: bytes) -> str | None:
            for matches in matchers:
                if not matches(payload):
                    return None
            return job.verdict

        return check
    module = sys.modules[job.file] = types.ModuleType(job.file)
    exec(compile(job.text, job.file, "exec"), vars(module))
    if not callable(inspect := getattr(module, "inspect", None)):
        raise TypeError("it has no function inspect(packet)")
    return lambda headers, payload: inspect(read_packet(headers, payload))


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:_LONGEST_ERROR]


class _SignatureWorker:
    """Runs the jobs on each copied packet, and reports the results to the daemon."""

    def __init__(self, channel: socket.socket, plan: JobList, progress: memoryview) -> None:
        self._channel, self._progress, self._may_ban = channel, progress, plan.may_ban
        self._interval = 0 if plan.reports_at_once else _REPORT_SECONDS
        self._wanted_bytes = (len(plan.jobs) + 63) // 64 * 8
        self._checks: list[Check] = []
        self._begin_report()
        for number, job in enumerate(plan.jobs):
            progress[LOADING] = number + 1
            signal.alarm(HANG_SECONDS)
            try:
                self._checks.append(_load(job))
            except BaseException as error:  # a module may do anything, sys.exit too
                self._errors[number] = _describe(error)
                self._checks.append(lambda _headers, _payload: None)
        self._report()

    def _begin_report(self) -> None:
        self._done = self._failed = self._lost_bans = 0
        self._counts: Counter[int] = Counter()
        self._samples: list[tuple[int, bool, str]] = []
        self._banned: set[bytes] = set()
        self._errors: dict[int, str] = {}
        self._due = time.monotonic() + self._interval

    def _report(self) -> None:
        numbers = [self._done, self._failed, self._lost_bans]
        report = [*numbers, list(self._counts.items()), self._samples, list(self._errors.items())]
        signal.alarm(0)  # a daemon that is busy is no hang of ours
        self._channel.sendall(json.dumps(report).encode() + b"\n")
        signal.alarm(HANG_SECONDS)
        self._begin_report()

    def _inspect(self, copy: bytes) -> None:
        start = self._wanted_bytes + HEADERS
        wanted = int.from_bytes(copy[: self._wanted_bytes], "little")
        headers, payload = copy[self._wanted_bytes : start], copy[start:]
        while wanted:
            number = wanted.bit_length() - 1
            wanted ^= 1 << number
            try:
                if (verdict := self._checks[number](headers, payload)) is not None:
                    self._note(number, verdict, headers)
            except Exception as error:
                self._failed += 1
                self._errors[number] = _describe(error)
        self._done += 1

    def _note(self, number: int, verdict: object, headers: bytes) -> None:
        if verdict not in ("log", "ban"):
            raise ValueError(f'inspect returned {verdict!r}, not None, "log" or "ban"')
        self._counts[number] += 1
        bans = verdict == "ban" and self._may_ban and headers[:16] not in self._banned
        if bans and len(self._banned) == _BANS:
            self._lost_bans += 1
        elif bans or self._counts[number] <= _SAMPLES:
            self._samples.append((number, bans, b64encode(headers).decode()))
            self._banned.update([headers[:16]] * bans)

    def serve(self, ring: RingBuffer) -> None:
        """Inspects copies until the daemon has closed its end and the ring is empty."""
        is_last_round = False
        while (copies := ring.read(_BATCH)) or not is_last_round:
            self._progress[TAKEN] += len(copies)
            for copy in copies:
                self._inspect(copy)
                if time.monotonic() >= self._due:
                    self._report()
            if not copies:
                is_last_round = self._wait(ring)
        self._report()

    def _wait(self, ring: RingBuffer) -> bool:
        """Waits for more copies, and returns whether the daemon has closed its end."""
        if self._done and time.monotonic() >= self._due:
            self._report()
        events = select.poll()
        for each in (ring.descriptor, self._channel):
            events.register(each, select.POLLIN)
        signal.alarm(0)
        ready = dict(events.poll(1000 * self._interval if self._done else None))
        signal.alarm(HANG_SECONDS)
        return self._channel.fileno() in ready


def main() -> None:
    ring, progress, channel = map(int, sys.argv[1:])
    # The alarm ends the process, even inside PCRE2.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    copies, words = RingBuffer(ring), memoryview(mmap.mmap(progress, 0)).cast("Q")
    plan = pickle.loads(sys.stdin.buffer.read())
    _privileges.drop()
    with contextlib.suppress(ConnectionError):
        _SignatureWorker(socket.socket(fileno=channel), plan, words).serve(copies)


if __name__ == "__main__":
    main()
