"""Turning the kernel's records of single calls into one event for each burst."""

import asyncio
import os
import stat
import time
from collections import deque
from ctypes import sizeof
from functools import partial

from msgspec.structs import asdict

from ebph import _lookups, _procfs
from ebph._text import decode
from ebph._times import FOREVER, SECOND, rfc3339
from ebph.events.provenance import Provenance
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import acceptance, evidence, explanation
from ebph.profiles.alerts import Alerts, file_link
from ebph.profiles.bursts import Burst, Coalescer
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.context import describe_subject
from ebph.profiles.delayed_bursts import DelayedBursts
from ebph.profiles.events import Anomaly, NewSequence
from ebph.profiles.lessons import Lesson
from ebph.profiles.pairs import read_pairs
from ebph.profiles.session import Session
from ebph.profiles.severity import AUTO
from ebph.profiles.verdicts import AnomalyVerdict, Situation
from ebph.profiles.vouching import Vouching

_FLUSH_INTERVAL = 0.1
_LONGEST_TURN = 0.01


class Anomalies:
    """Collects each open burst's calls and details, and reports it once it is due."""

    def __init__(self, session: Session, alerts: Alerts, vouching: Vouching) -> None:
        self._session = session
        self._alerts = alerts
        self._verdicts = alerts.verdicts
        self._vouching = vouching
        self._tables = session.catalog.tables
        self._bursts = Coalescer()
        self.delayed = DelayedBursts()
        self._due: deque[Burst] = deque()
        self._flush_timer: asyncio.TimerHandle | None = None

    def note_call(self, entry: ProfileEntry, event: struct.event) -> None:
        now = time.monotonic()
        burst = self._bursts.find(event)
        if not burst:
            self._vouching.check_script(entry)
            process = self._alerts.process(entry, event)
            process.comm = decode(c_string(event.comm))
            burst = self._bursts.begin(entry, event, process, now)
            if burst.is_anomaly:
                burst.ticket = self._session.monitor.events.ticket(event.tid)
            profile = self._tables.profiles.get(entry.id)
            burst.calls = self._verdicts.troubles.count(entry.id, profile)
            if event.type == const.EVENT_SKIPPED:  # A bare count does not say.
                burst.after_upgrade = bool(profile and profile.upgraded)
        burst.add(event, now)
        if not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_INTERVAL, self._flush)

    def note_context(self, event: struct.event, record: bytes) -> None:
        # A release's hooks may have left shorter records in the ring.
        whole = record.ljust(sizeof(struct.context_event), b"\0")
        context = struct.context_event.from_buffer_copy(whole)
        self._alerts.note_context(context)
        if (burst := self._bursts.find(event)) and not burst.context:
            burst.context = context

    def note_subject(self, event: struct.event, record: bytes) -> None:
        if not (burst := self._bursts.find(event)):
            return
        if event.subject_kind == const.SUBJECT_FAILED_PEER:
            self._verdicts.troubles.note_failure(event)
        elif event.subject_kind == const.SUBJECT_MADE_EXECUTABLE:
            burst.note_executable(event, _is_no_program)
        elif subject := describe_subject(record):
            burst.add_subject(event.call, subject)

    def note_peer(self, event: struct.event, record: bytes) -> None:
        peer = struct.peer_event.from_buffer_copy(record)
        self._alerts.note_peer(peer)
        if burst := self._bursts.find(event):
            burst.add_peer(peer)

    def relearn(self, entry: ProfileEntry) -> None:
        """Teaches a profile the pairs of its open bursts, after an upgrade is vouched for.

        The new version's start-up was judged before the verdict, and perhaps dropped as dense.
        """
        for burst in self._bursts.of_profile(entry.id):
            burst.after_upgrade = True
            for cell, distances in burst.cells.items():
                self._session.monitor.control(
                    const.CONTROL_TEACH, entry.id, *cell, distances, const.SET_TRAIN
                )

    def finish(self) -> None:
        """Reports every burst that is still open."""
        if self._flush_timer:
            self._flush_timer.cancel()
        self._due += self._bursts.take_due(float("inf"))
        while self._due:
            self._report(self._due.popleft())

    def _flush(self) -> None:
        """Reports for one turn only, so that a flood leaves the loop time for its other work."""
        now = time.monotonic()
        self._due += () if self._due else self._bursts.take_due(now, keep=self._vouching.undecided)
        try:
            while self._due and time.monotonic() < now + _LONGEST_TURN:
                self._report(self._due.popleft())
        finally:
            self._flush_timer = None
            if self._due or self._bursts:
                pause = 0 if self._due else _FLUSH_INTERVAL
                self._flush_timer = asyncio.get_running_loop().call_later(pause, self._flush)

    def _report(self, burst: Burst) -> None:
        process, sequence = burst.process, [call_names()[call] for call in burst.sequence]
        calls = ", ".join(sequence).upper() or f"{burst.count} more"
        subject = f"PID {process.pid} ({process.comm} {process.key}): {calls}"
        if burst.is_anomaly:
            try:
                self._report_anomaly(burst, sequence, f"Anomalies in {subject}")
            finally:
                burst.ticket()
            return
        for request, cells in burst.cells_by_request.items():
            times = burst.first.time, burst.ended
            self._session.lessons.offer(
                Lesson(burst.entry, request, *times, {}, evidence.telling(cells))
            )
        if self._session.config.profiles.log_new_sequences:
            learned = NewSequence(**asdict(process), sequence=sequence, count=burst.count)
            self._session.events.write(learned, f"New sequence in {subject}")

    def _report_anomaly(self, burst: Burst, sequence: list[str], message: str) -> None:
        process, first = burst.process, burst.first
        context = burst.context or self._alerts.context_of(process.tid)
        situation = self._verdicts.situation(process, first, context, burst.peer)
        pairs = read_pairs(self._tables, first.profile)
        places = explanation.unexpected(pairs, burst.sequence, burst.missing)
        self.delayed.add_earlier_calls(burst)
        verdict = self._verdicts.rate(burst, situation, pairs, [burst.sequence[n] for n in places])
        self.delayed.note_verdict(burst, verdict.severity == "high")
        self._learn_from(burst, situation, verdict)
        needed_score = min(burst.score, self._alerts.threshold(first.profile))
        severity = verdict.severity
        peer = self._alerts.peer_of_burst(burst.peer, context, first.time, needed_score, severity)
        # A pool's thread, or a proxy's kept connection, carries many clients in one request.
        is_shared = process.tid != process.pid or "via" in (peer or {})
        if peer and peer["certain"] and is_shared and self._is_high_by_association(verdict):
            peer["certain"], peer["doubt"] = False, "other_causes"
        alert = self._alerts.describe(process, severity, burst.token, context, peer)
        anomaly = Anomaly(
            **asdict(alert),
            service=situation.service,
            trigger=verdict.trigger,
            why=verdict.why,
            unexplained=list(verdict.unexplained),
            sequence=sequence,
            unexpected=places,
            count=burst.count,
            lfc=burst.lfc,
            score=burst.score,
            began=rfc3339((time.time_ns() + first.time - time.monotonic_ns()) / SECOND),
            touched=burst.touched,
            pairs=acceptance.named(burst.cells),
            pairs_complete=burst.cells_complete,
        )
        self._alerts.write(anomaly, message, _provenance(burst, situation, verdict), burst.peer)

    def _is_high_by_association(self, verdict: AnomalyVerdict) -> bool:
        """Returns whether it is high only because something else in its request was."""
        is_weighed = verdict.scales and self._session.config.profiles.high_score == AUTO
        return bool(is_weighed and verdict.severity == "high" and not verdict.unexplained)

    def _learn_from(self, burst: Burst, situation: Situation, verdict: AnomalyVerdict) -> None:
        lessons, entry, began = self._session.lessons, burst.entry, burst.first.time
        is_high, scales = verdict.severity == "high", verdict.scales
        if not scales:
            if is_high:
                lessons.keep_out(entry, burst.cells, began)
            return
        # The kernel gives these no probation, by which any other program follows slow change.
        is_served = situation.known.serves or burst.is_for_client
        may_learn = self._session.config.profiles.anomaly_limit < FOREVER
        is_taught = is_served and may_learn and verdict.trigger != "login"
        for request, cells in burst.cells_by_request.items():
            if is_high and request in verdict.requests:
                # Otherwise a busy thread, which has one request for good, would stay high for good.
                if not self._is_high_by_association(verdict):
                    lessons.note_high(request, burst.ended)
                lessons.keep_out(entry, evidence.telling(cells), began)
            else:
                harmless = scales.harmless(cells) if is_taught else {}
                telling = evidence.telling(cells)
                lessons.offer(Lesson(entry, request, began, burst.ended, harmless, telling))


def _is_no_program(pid: int, path: str) -> bool:
    """Returns whether the path is known to be a folder or a socket, whose modes say nothing."""
    whole = os.path.join(_procfs.working_directory(pid), path)
    try:
        status = _procfs.in_root(
            pid, partial(_lookups.find_cached, os.fsencode(whole), _lookups.status_of)
        )
    except OSError:
        return False
    return not stat.S_ISREG(status.mode)


def _provenance(burst: Burst, situation: Situation, verdict: AnomalyVerdict) -> Provenance:
    found = situation.family.provenance(verdict.requests, burst.ended, verdict.severity == "high")
    planted = [file_link("planted", situation.service, path) for path in burst.made_executable]
    # An access is reported sooner than a burst, so the file may have been seen to run already.
    run = [file_link("run", situation.service, path) for path in burst.made_executable]
    # In a server, a burst may run on from one client's request into the next's.
    is_one_piece = burst.is_tail or not (verdict.scales and burst.is_for_client)
    found = found.in_burst(burst.token, follows=is_one_piece)
    follows = [*found.follows, *(each.key for each in (*planted, *run))]
    return found._replace(follows=follows, links=[*found.links, *planted])
