"""Turning the kernel's records of single calls into one event for each burst."""

import asyncio
import time

from msgspec.structs import asdict

from ebph._text import decode
from ebph._times import SECOND, rfc3339
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import acceptance, explanation
from ebph.profiles.alerts import Alerts
from ebph.profiles.bursts import Burst, Coalescer
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.context import describe_subject
from ebph.profiles.events import Anomaly, NewSequence
from ebph.profiles.pairs import read_pairs
from ebph.profiles.session import Session
from ebph.profiles.vouching import Vouching

_FLUSH_INTERVAL = 0.1


class Anomalies:
    """Collects each open burst's calls and details, and reports it once it is due."""

    def __init__(self, session: Session, alerts: Alerts, vouching: Vouching) -> None:
        self._session = session
        self._alerts = alerts
        self._vouching = vouching
        self._tables = session.catalog.tables
        self._bursts = Coalescer()
        self._flush_timer: asyncio.TimerHandle | None = None

    def note_call(self, entry: ProfileEntry, event: struct.event) -> None:
        now = time.monotonic()
        burst = self._bursts.find(event)
        if not burst:
            self._vouching.check_script(entry)
            process = self._alerts.process(entry, event)
            process.comm = decode(c_string(event.comm))
            burst = self._bursts.begin(event, process, now)
            if event.type == const.EVENT_SKIPPED:  # A bare count does not say.
                profile = self._tables.profiles.get(entry.id)
                burst.after_upgrade = bool(profile and profile.upgraded)
        burst.add(event, now)
        if not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_INTERVAL, self._flush)

    def note_context(self, event: struct.event, record: bytes) -> None:
        context = struct.context_event.from_buffer_copy(record)
        self._alerts.note_context(context)
        if (burst := self._bursts.find(event)) and not burst.context:
            burst.context = context

    def note_subject(self, event: struct.event, record: bytes) -> None:
        if (burst := self._bursts.find(event)) and (subject := describe_subject(record)):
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
        for burst in self._bursts.take_due(float("inf")):
            self._report(burst)

    def _flush(self) -> None:
        self._flush_timer = None
        for burst in self._bursts.take_due(time.monotonic(), keep=self._vouching.undecided):
            self._report(burst)
        if self._bursts:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_INTERVAL, self._flush)

    def _report(self, burst: Burst) -> None:
        process, sequence = burst.process, [call_names()[call] for call in burst.sequence]
        calls = ", ".join(sequence).upper() or f"{burst.count} more"
        subject = f"PID {process.pid} ({process.comm} {process.key}): {calls}"
        if not burst.is_anomaly:
            learned = NewSequence(**asdict(process), sequence=sequence, count=burst.count)
            self._session.events.write(learned, f"New sequence in {subject}")
            return
        threshold = self._alerts.threshold(burst.first.profile)
        alert = self._alerts.describe(
            process,
            "high" if burst.score >= threshold and not burst.after_upgrade else "low",
            burst.token,
            burst.context,
            burst.peer,
            needed_score=min(burst.score, threshold),
        )
        pairs = read_pairs(self._tables, burst.first.profile)
        anomaly = Anomaly(
            **asdict(alert),
            sequence=sequence,
            unexpected=explanation.unexpected(pairs, burst.sequence, burst.missing),
            count=burst.count,
            lfc=burst.lfc,
            score=burst.score,
            began=rfc3339((time.time_ns() + burst.first.time - time.monotonic_ns()) / SECOND),
            touched=burst.touched,
            pairs=acceptance.named(burst.cells),
            pairs_complete=burst.cells_complete,
        )
        self._alerts.write(anomaly, f"Anomalies in {subject}", burst.peer)
