"""A process without privileges that runs pcre and the users' Python modules on copies of packets.

Reads a pickled JobList from its input. Takes the descriptors of its ring, of the file in which it
notes its progress, of a socket for its reports (one JSON array a line), and perhaps of one for its
answers on the packets that are held.
"""

import contextlib
import json
import mmap
import pickle
import select
import signal
import socket
import struct
import sys
import time
import traceback
import types
from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from inspect import signature
from typing import NamedTuple

from ebph import _privileges
from ebph.kernel.loader.maps import RingBuffer
from ebph.signatures.answers import Answers
from ebph.signatures.holder import DROPS, PASSES, UNJUDGED
from ebph.signatures.packets import HEADERS, read_packet
from ebph.signatures.pcre import Matcher, Pcre
from ebph.signatures.thresholds import Threshold, Tracker

HANG_SECONDS = 5
TAKEN, LOADING = range(2)  # the words of its progress; a job is counted from 1
_BATCH = 64
_REPORT_SECONDS = 0.02
_SAMPLES, _BANS = 5, 256  # in one report: of each signature, and in all
_LONGEST_ERROR = 300
_TRAILER = struct.Struct("=QQ")  # struct copy_trailer
Check = Callable[[bytes, bytes], object]


class Job(NamedTuple):
    """One signature for a worker to run: a rule's pcres, or a Python module's source."""

    pcres: tuple[Pcre, ...] = ()
    verdict: str = "log"  # when they all match
    file: str = ""
    text: bytes = b""
    is_inline: bool = False
    threshold: Threshold | None = None


class JobList(NamedTuple):
    """All that a worker is told at its start: its jobs, and how to report on them."""

    jobs: list[Job]
    may_ban: bool
    reports_at_once: bool
    inline_timeout: int = 0


class _Copy(NamedTuple):
    """A packet, and when it reached the filter."""

    headers: bytes
    payload: bytes
    arrival: int


class _JobMatch(NamedTuple):
    """A job's verdict on a packet. Unless it is loud, a threshold keeps it from alerting."""

    job: int
    verdict: str
    is_loud: bool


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
    if isinstance(inspect, types.FunctionType):
        try:
            signature(inspect).bind(None)
        except TypeError:
            raise TypeError("its inspect does not take one packet") from None
    return lambda headers, payload: inspect(read_packet(headers, payload))


def _describe(error: BaseException, job: Job) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [f" (line {n})" for frame, n in frames if frame.f_code.co_filename == job.file]
    return f"{type(error).__name__}: {error}"[:_LONGEST_ERROR] + "".join(lines[-1:])


class _SignatureWorker:
    """Runs the jobs on each copied packet, and reports the results to the daemon."""

    def __init__(
        self, channel: socket.socket, plan: JobList, progress: memoryview, answers: Answers | None
    ) -> None:
        self._jobs, self._answers, self._tracker = plan.jobs, answers, Tracker()
        self._inline_jobs = sum(job.is_inline << number for number, job in enumerate(plan.jobs))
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
                self._errors[number] = _describe(error, job)
                self._checks.append(lambda _headers, _payload: None)
        self._report()

    def _begin_report(self) -> None:
        self._done = self._failed = self._lost_bans = self._tracker.lost = 0
        self._counts, self._drops, self._alerts = (Counter[int]() for _ in range(3))
        self._samples: list[tuple[int, bool, bool, str]] = []
        self._banned: set[bytes] = set()
        self._errors: dict[int, str] = {}
        self._due = time.monotonic() + self._interval

    def _report(self) -> None:
        if self._answers:
            self._answers.flush()
        numbers = [self._done, self._failed, self._lost_bans, self._tracker.lost]
        counts = [(job, count, self._drops[job]) for job, count in self._counts.items()]
        report = [*numbers, counts, self._samples, list(self._errors.items())]
        signal.alarm(0)  # a daemon that is busy is no hang of ours
        self._channel.sendall(json.dumps(report).encode() + b"\n")
        signal.alarm(HANG_SECONDS)
        self._begin_report()

    def _inspect(self, copy: bytes) -> None:
        start, end = self._wanted_bytes + HEADERS, len(copy) - _TRAILER.size
        wanted = int.from_bytes(copy[: self._wanted_bytes], "little")
        arrival, ticket = _TRAILER.unpack_from(copy, end)
        packet = _Copy(copy[self._wanted_bytes : start], copy[start:end], arrival)
        self._done += 1
        inline = wanted & self._inline_jobs
        if inline and self._judge_inline(inline, packet, ticket):
            return
        if others := wanted ^ inline:
            if self._answers:
                self._answers.flush()
            for match in self._run(others, packet)[0]:
                self._note(match, packet.headers, drops=False)

    def _judge_inline(self, wanted: int, packet: _Copy, ticket: int) -> bool:
        """Returns whether the packet is dropped. With no holder, it only would be."""
        answers = self._answers
        is_in_time = not answers or answers.has_time_for(packet.arrival)
        matches, is_sure = self._run(wanted, packet) if is_in_time else ([], False)
        drops = bool(matches) and matches[-1].verdict != "log"
        answer = DROPS if drops else PASSES if is_sure else UNJUDGED
        drops &= not answers or answers.add(ticket, packet.arrival, answer)
        for match in matches:
            self._note(match, packet.headers, drops and match is matches[-1])
        return drops

    def _run(self, wanted: int, packet: _Copy) -> tuple[list[_JobMatch], bool]:
        """Returns the matches, up to one that drops the packet, and whether no check failed."""
        matches, is_sure = [], True
        while wanted:
            number = wanted.bit_length() - 1
            wanted ^= 1 << number
            try:
                verdict = self._checks[number](packet.headers, packet.payload)
                if verdict is not None and (match := self._match(number, verdict, packet)):
                    matches.append(match)
                    if verdict != "log" and self._jobs[number].is_inline:
                        break
            except Exception as error:
                self._failed, is_sure = self._failed + 1, False
                self._errors[number] = _describe(error, self._jobs[number])
        return matches, is_sure

    def _match(self, number: int, verdict: object, packet: _Copy) -> _JobMatch | None:
        job, loudness = self._jobs[number], "loud"
        if verdict == "drop" and not job.is_inline:
            raise ValueError('inspect returned "drop", which needs `inline: true`')
        if verdict not in ("log", "ban", "drop"):
            raise ValueError(f'inspect returned {verdict!r}, not None, "log", "ban" or "drop"')
        if threshold := job.threshold:
            count = self._tracker.count(number, threshold, packet.headers, packet.arrival)
            loudness = threshold.judge(count)
        return (
            None if loudness == "ignored" else _JobMatch(number, str(verdict), loudness == "loud")
        )

    def _note(self, match: _JobMatch, headers: bytes, drops: bool) -> None:
        number = match.job
        self._counts[number] += 1
        self._drops[number] += drops
        self._alerts[number] += match.is_loud
        bans = match.verdict == "ban" and self._may_ban and headers[:16] not in self._banned
        alerts = match.is_loud and self._alerts[number] <= _SAMPLES
        if bans and len(self._banned) == _BANS:
            self._lost_bans += 1
        elif bans or alerts or (drops and not self._interval):
            self._samples.append((number, bans, drops, b64encode(headers).decode()))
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
            if self._answers:
                self._answers.flush()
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
    ring, progress, channel, *holder = map(int, sys.argv[1:])
    # The alarm ends the process, even inside PCRE2.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    copies, words = RingBuffer(ring), memoryview(mmap.mmap(progress, 0)).cast("Q")
    plan = pickle.loads(sys.stdin.buffer.read())
    answers = Answers(socket.socket(fileno=holder[0]), plan.inline_timeout) if holder else None
    _privileges.drop()
    with contextlib.suppress(ConnectionError):
        _SignatureWorker(socket.socket(fileno=channel), plan, words, answers).serve(copies)


if __name__ == "__main__":
    main()
