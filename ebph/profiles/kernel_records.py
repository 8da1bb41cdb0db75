"""Turning the kernel's records into events."""

import asyncio
import time
from collections.abc import Callable
from ctypes import sizeof
from typing import TYPE_CHECKING, Any

from ebph import _cgroups
from ebph._text import decode
from ebph._times import SECOND, rfc3339
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import acceptance, explanation, peers, severity, upgrades
from ebph.profiles.bursts import Burst, Coalescer, burst_id
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.context import describe_context, describe_subject
from ebph.profiles.names import Name
from ebph.profiles.pairs import read_pairs
from ebph.profiles.users import UserNames
from ebph.profiles.vouching import Vouching

if TYPE_CHECKING:
    from ebph.profiles.session import Profiling

_RECORDS_A_TURN = 512
_FLUSH_INTERVAL = 0.1
_MOST_THREADS_REMEMBERED = 1024
_REFUSALS = {const.REFUSAL_DRY_RUN: None, const.REFUSAL_LSM: "lsm", const.REFUSAL_KILL: "kill"}


class Reporter:
    def __init__(self, profiling: "Profiling") -> None:
        self._profiling = profiling
        self._journal = profiling.journal
        self._catalog = profiling.catalog
        self._bursts = Coalescer()
        self._cgroups = _cgroups.CgroupNames()
        self._users = UserNames()
        self._contexts: dict[int, bytes] = {}  # by tid, the latest of each kind of record
        self._peers: dict[int, Any] = {}
        self._flush_timer: asyncio.TimerHandle | None = None
        self.vouching = Vouching(profiling, on_trusted=self._relearn)
        self._handlers: dict[int, Callable[[ProfileEntry, Any, Name], None]] = {
            const.EVENT_NEW_PROFILE: self._new_profile,
            const.EVENT_REPLACED: self._replaced,
            const.EVENT_LIBRARY: self._library,
            const.EVENT_NORMAL: self._normal,
            const.EVENT_NEW_SEQUENCE: self._call,
            const.EVENT_ANOMALY: self._call,
            const.EVENT_SKIPPED: self._call,
            const.EVENT_TOLERIZE_LIMIT: self._tolerize_limit,
            const.EVENT_ANOMALY_LIMIT: self._anomaly_limit,
            const.EVENT_DELAY: self._delay,
            const.EVENT_REFUSAL: self._refusal,
        }
        self._detail_handlers: dict[int, Callable[[Burst | None, Any, bytes], None]] = {
            const.EVENT_CONTEXT: self._context,
            const.EVENT_SUBJECT: self._subject,
            const.EVENT_PEER: self._peer,
        }

    def read(self) -> bool:
        """Takes one turn's worth. True if there may be more."""
        records = self._profiling.monitor.events.read(_RECORDS_A_TURN)
        stopped, moved = False, set()
        for record in records:
            event = struct.event.from_buffer_copy(record)
            if event.type == const.EVENT_STOPPED:
                stopped = True
            elif event.type == const.EVENT_ADOPT:
                moved.add(event.changed_pid)
            elif event.type in self._detail_handlers:
                self._detail_handlers[event.type](self._bursts.find(event), event, record)
            elif (entry := self._catalog.entry(event.profile)) and not entry.ignored:
                name = entry.origin
                if len(record) > sizeof(event):
                    name = Name.from_kernel(struct.named_event.from_buffer_copy(record).name)
                self._handlers[event.type](entry, event, name)
        if stopped:
            self._profiling.resume()
        for pid in moved:
            self._profiling.in_background(self._profiling.adopter.adopt, pid)
        return len(records) == _RECORDS_A_TURN

    def catch_up(self) -> None:
        """Bounded, since a flood may never end."""
        for _ in range(const.EVENT_RING_BYTES // sizeof(struct.event) // _RECORDS_A_TURN):
            if not self.read():
                return

    def finish(self) -> None:
        self.catch_up()
        if self._flush_timer:
            self._flush_timer.cancel()
        for burst in self._bursts.take_due(float("inf")):
            self._report_burst(burst)

    def _process(self, entry: ProfileEntry, event: struct.event) -> dict[str, Any]:
        cgroup = self._cgroups.path(event.cgroup, event.pid)
        ids = {"pid": event.pid, "tid": event.tid, "uid": event.uid}
        return ids | entry.identity() | _cgroups.describe(cgroup)

    def _context(self, burst: Burst | None, event: struct.event, record: bytes) -> None:
        _remember(self._contexts, event.tid, record)
        if burst and not burst.context_record:
            burst.context_record = record

    def _subject(self, burst: Burst | None, event: struct.event, record: bytes) -> None:
        if burst and (subject := describe_subject(record)):
            burst.add_subject(event.call, subject)

    def _peer(self, burst: Burst | None, event: struct.event, record: bytes) -> None:
        sighting = struct.peer_event.from_buffer_copy(record)
        _remember(self._peers, event.tid, sighting)
        if burst:
            burst.add_peer(sighting)

    def _threshold(self, profile: int) -> int:
        setting = self._profiling.config["profiles.high_score"]
        return severity.high_score(self._catalog.tables.profiles.get(profile), setting)

    def _alert(
        self,
        type: str,
        message: str,
        fields: dict[str, Any],
        context: bytes | None,
        sighting: Any,
        needed_score: int,
    ) -> None:
        config = self._profiling.config
        fields |= describe_context(context, self._catalog, config["log.command_lines"])
        peer = peers.describe(sighting.peer, needed_score) if sighting else None
        user = self._users.name(fields["uid"])
        alert = self._journal.event(type, message, level="WARNING", **fields, user=user, peer=peer)
        # Running a newly deployed program is nothing that a client should be banned for.
        is_punishable = type != "new_executable" and alert["severity"] == "high"
        if is_punishable and peer and peer["certain"] and sighting.event.may_respond:
            self._profiling.on_guilty_peer(alert, config)

    def _exec_alert(self, type: str, message: str, event: struct.event, **fields: Any) -> None:
        """The kernel sends the context and the peer just before."""
        sighting = self._peers.get(event.tid)
        fields |= {"burst": burst_id(event.burst), "severity": "high"}
        needed_score = min(event.score, self._threshold(event.profile))
        is_current = sighting and event.burst and sighting.event.burst == event.burst
        self._alert(
            type,
            message,
            fields,
            self._contexts.get(event.tid),
            sighting if is_current else None,
            needed_score,
        )

    def _new_profile(self, entry: ProfileEntry, event: struct.event, _: Name) -> None:
        message = f"New profile {entry.key} for {entry.origin.exe}"
        self._journal.event("new_profile", message, **entry.identity(), pid=event.pid)
        upgrades.note_first_run(entry)
        self.vouching.check_script(entry)
        if starter := self._catalog.entry(event.started_by):
            self._exec_alert(
                "new_executable",
                f"PID {event.pid} ({starter.label}) ran {entry.origin.exe}, new on this host",
                event,
                **self._process(entry, event),
                parent_key=starter.key,
                parent_exe=starter.origin.exe,
            )

    def _normal(self, entry: ProfileEntry, _event: struct.event, _: Name) -> None:
        entry.accepted = ()  # its training now vouches for those pairs
        self._journal.event("normal", f"Profile ({entry.label}) is now normal", **entry.identity())

    def _tolerize_limit(self, entry: ProfileEntry, event: struct.event, _: Name) -> None:
        message = f"Tolerize limit exceeded in PID {event.pid} ({entry.label}): burst not learned"
        fields = self._process(entry, event) | {"lfc": event.lfc, "burst": burst_id(event.burst)}
        self._journal.event("tolerize_limit", message, level="WARNING", **fields)

    def _anomaly_limit(self, entry: ProfileEntry, event: struct.event, _: Name) -> None:
        self._journal.event(
            "anomaly_limit",
            f"Anomaly limit exceeded in PID {event.pid} ({entry.label}): on probation",
            level="WARNING",
            **self._process(entry, event),
            count=event.recent_anomalies,
            burst=burst_id(event.burst),
        )

    def _delay(self, entry: ProfileEntry, event: struct.event, _: Name) -> None:
        verb = "Would delay" if event.dry_run else "Delaying"
        self._journal.event(
            "delay",
            f"{verb} PID {event.pid} ({entry.label}) from LFC {event.lfc}",
            level="WARNING",
            **self._process(entry, event),
            lfc=event.lfc,
            seconds=event.delay / SECOND,
            dry_run=bool(event.dry_run),
            burst=burst_id(event.burst),
        )

    def _refusal(self, entry: ProfileEntry, event: struct.event, target: Name) -> None:
        method = _REFUSALS[event.refusal]
        verb = "Refused" if method else "Would refuse"
        self._exec_alert(
            "exec_refused",
            f"{verb} exec of {target.exe} in PID {event.pid} ({entry.label})",
            event,
            **self._process(entry, event),
            target=target.exe,
            lfc=event.lfc,
            method=method,
            dry_run=not method,
        )

    def _call(self, entry: ProfileEntry, event: struct.event, _: Name) -> None:
        now = time.monotonic()
        burst = self._bursts.find(event)
        if not burst:
            self.vouching.check_script(entry)
            context = self._process(entry, event) | {"comm": decode(c_string(event.comm))}
            burst = self._bursts.begin(event, context, now)
            if event.type == const.EVENT_SKIPPED:  # a bare count does not say
                profile = self._catalog.tables.profiles.get(entry.id)
                burst.after_upgrade = bool(profile and profile.upgraded)
        burst.add(event, now)
        if not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_INTERVAL, self._flush)

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        self._flush_timer = None
        for burst in self._bursts.take_due(time.monotonic(), keep=self.vouching.undecided):
            self._report_burst(burst)
        if self._bursts:
            self._flush_timer = loop.call_later(_FLUSH_INTERVAL, self._flush)

    def _report_burst(self, burst: Burst) -> None:
        fields = burst.context
        sequence = [call_names()[call] for call in burst.sequence]
        calls = ", ".join(sequence).upper() or f"{burst.count} more"
        subject = f"PID {fields['pid']} ({fields['comm']} {fields['key']}): {calls}"
        fields |= {"sequence": sequence, "count": burst.count}
        if not burst.is_anomaly:
            self._journal.event("new_sequence", f"New sequence in {subject}", **fields)
            return
        threshold = self._threshold(burst.first.profile)
        high = burst.score >= threshold and not burst.after_upgrade
        pairs = read_pairs(self._catalog.tables, burst.first.profile)
        began = (time.time_ns() + burst.first.time - time.monotonic_ns()) / SECOND
        fields |= {
            "lfc": burst.lfc,
            "score": burst.score,
            "severity": "high" if high else "low",
            "began": rfc3339(began),
            "burst": burst_id(burst.token),
            "unexpected": explanation.unexpected(pairs, burst.sequence, burst.missing),
            "touched": burst.touched,
            "pairs": acceptance.named(burst.cells),
            "pairs_complete": burst.cells_complete,
        }
        context = burst.context_record or self._contexts.get(burst.first.tid)
        needed_score = min(burst.score, threshold)
        self._alert("anomaly", f"Anomalies in {subject}", fields, context, burst.peer, needed_score)

    def _replaced(self, entry: ProfileEntry, _event: struct.event, name: Name) -> None:
        self.vouching.consider(entry, upgrades.executable_replaced(entry, name))

    def _library(self, entry: ProfileEntry, _event: struct.event, name: Name) -> None:
        if name.is_host_file:
            stamp = name.stamp.as_stat_sees_it()
            self.vouching.consider(entry, upgrades.library_loaded(entry, name.path, stamp))

    def _relearn(self, entry: ProfileEntry) -> None:
        """A new version's start-up was judged before the verdict, and perhaps dropped as dense."""
        self.catch_up()
        for burst in self._bursts.of_profile(entry.id):
            burst.after_upgrade = True
            for cell, distances in burst.cells.items():
                self._profiling.monitor.control(
                    const.CONTROL_TEACH, entry.id, *cell, distances, const.SET_TRAIN
                )


def _remember(latest: dict[int, Any], tid: int, record: Any) -> None:
    latest.pop(tid, None)
    latest[tid] = record
    if len(latest) > _MOST_THREADS_REMEMBERED:
        del latest[next(iter(latest))]
