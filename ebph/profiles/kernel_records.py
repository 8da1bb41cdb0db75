"""Reading the monitor's ring, and giving each record to whoever handles its type."""

from collections.abc import Callable
from ctypes import sizeof
from functools import partial

from msgspec.structs import asdict

from ebph._allowances import Allowances
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.shares import payer_of
from ebph.profiles import upgrades
from ebph.profiles.alerts import Alerts
from ebph.profiles.anomalies import Anomalies
from ebph.profiles.bursts import burst_id
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.events import (
    AnomalyLimit,
    TolerizeLimit,
    TurnedNormal,
)
from ebph.profiles.names import Name
from ebph.profiles.new_programs import NewPrograms
from ebph.profiles.session import Session
from ebph.profiles.vouching import Vouching

_RECORDS_A_TURN = 128
_PERSONAL_FOLDERS = (b"/tmp/", b"/var/tmp/", b"/home/", b"/root/")
_OF_BURSTS = {
    *(const.EVENT_ANOMALY, const.EVENT_SKIPPED),
    *(const.EVENT_CONTEXT, const.EVENT_SUBJECT, const.EVENT_PEER),
}
_Handler = Callable[[struct.event, bytes], None]


def _burst_owner(record: bytes) -> int:
    """Returns the thread whose burst the record is part of, or 0."""
    event = struct.event.from_buffer_copy(record)
    return int(event.tid) if event.type in _OF_BURSTS else 0


class RecordReader:
    """Reads the monitor's records, and hands each to the handler for its type.

    It handles the profiles' own types. Another feature adds handlers for its types.
    """

    def __init__(self, session: Session) -> None:
        self.alerts = Alerts(session)
        self.vouching = Vouching(session, on_trusted=self._relearn)
        self._new_programs = NewPrograms(session, self.alerts, self.vouching)
        self._session = session
        self._tables = session.catalog.tables
        self._ring = session.monitor.events
        self._ring.after_written = session.events.writer.after
        self._ring.recover(_burst_owner)
        self._dense_bursts = Allowances(at_once=3, interval=600)
        self._anomalies = anomalies = Anomalies(session, self.alerts, self.vouching)
        self.delayed_bursts = anomalies.delayed
        self._handlers: dict[int, _Handler] = {
            const.EVENT_CONTEXT: anomalies.note_context,
            const.EVENT_SUBJECT: anomalies.note_subject,
            const.EVENT_PEER: anomalies.note_peer,
        }
        self._once_a_turn: dict[int, Callable[[set[int]], None]] = {const.EVENT_ADOPT: self._adopt}
        for type in (const.EVENT_NEW_SEQUENCE, const.EVENT_ANOMALY, const.EVENT_SKIPPED):
            self.handle(type, anomalies.note_call)
        self.handle(const.EVENT_NEW_PROFILE, self._new_programs.note)
        self.handle(const.EVENT_NORMAL, self._normal)
        self.handle(const.EVENT_TOLERIZE_LIMIT, self._tolerize_limit)
        self.handle(const.EVENT_ANOMALY_LIMIT, self._anomaly_limit)
        self.handle_named(const.EVENT_REPLACED, self._replaced)
        self.handle_named(const.EVENT_LIBRARY, self._library)

    def _watched(self, event: struct.event) -> ProfileEntry | None:
        entry = self._session.catalog.entry(event.profile)
        return entry if entry and not entry.ignored else None

    def handle(self, type: int, handler: Callable[[ProfileEntry, struct.event], None]) -> None:
        """Calls the handler for each such record of a profile that is not ignored."""

        def if_watched(event: struct.event, _record: bytes) -> None:
            if entry := self._watched(event):
                handler(entry, event)

        self._handlers[type] = if_watched

    def handle_named(
        self, type: int, handler: Callable[[ProfileEntry, struct.event, Name], None]
    ) -> None:
        """Does as `handle` does, for a record that names a file."""

        def if_watched(event: struct.event, record: bytes) -> None:
            if entry := self._watched(event):
                name = struct.named_event.from_buffer_copy(record).name
                handler(entry, event, Name.from_kernel(name))

        self._handlers[type] = if_watched

    def handle_once_a_turn(self, type: int, handler: Callable[[set[int]], None]) -> None:
        """Calls the handler with the `changed_pid` of all such records that were read together."""
        self._once_a_turn[type] = handler

    def read(self) -> bool:
        """Handles one turn's worth of records, and returns whether there may be more."""
        changed: dict[int, set[int]] = {}
        for record in self._ring.read(_RECORDS_A_TURN):
            event = struct.event.from_buffer_copy(record)
            self._session.events.shares.note_payer(event.uid, payer_of(event))
            if event.type in self._once_a_turn:
                changed.setdefault(event.type, set()).add(event.changed_pid)
            else:
                self._handlers[event.type](event, record)
        for type, pids in changed.items():
            self._once_a_turn[type](pids)
        return self._ring.is_behind

    def _catch_up(self) -> None:
        """Reads one ring's worth at most, since a flood may never end."""
        for _ in range(const.EVENT_RING_BYTES // sizeof(struct.event) // _RECORDS_A_TURN):
            if not self.read():
                return

    def finish(self) -> None:
        self._catch_up()
        self._anomalies.finish()
        self.vouching.close()
        self._new_programs.close()

    def _relearn(self, entry: ProfileEntry) -> None:
        self._catch_up()
        self._anomalies.relearn(entry)

    def _adopt(self, pids: set[int]) -> None:
        background = self._session.background
        for pid in pids:
            background.spawn(background.run(self._session.adopter.adopt, pid))

    def _normal(self, entry: ProfileEntry, _event: struct.event) -> None:
        entry.accepted = ()  # Its training now vouches for those pairs.
        self._session.lessons.enforce(entry)
        self.alerts.verdicts.troubles.count(entry.id, self._tables.profiles.get(entry.id))
        message = f"Profile ({entry.label}) is now normal"
        self._session.events.write(TurnedNormal(*entry.identity()), message)

    def _tolerize_limit(self, entry: ProfileEntry, event: struct.event) -> None:
        if not (allowance := self._dense_bursts[entry.id]).take():
            return
        process = asdict(self.alerts.process(entry, event))
        count, allowance.refused = 1 + allowance.refused, 0
        self._session.events.write(
            TolerizeLimit(**process, lfc=event.lfc, burst=burst_id(event.burst), count=count),
            f"Tolerize limit exceeded in PID {event.pid} ({entry.label}): burst not learned",
            "WARNING",
        )

    def _anomaly_limit(self, entry: ProfileEntry, event: struct.event) -> None:
        process = asdict(self.alerts.process(entry, event))
        count, burst = event.recent_anomalies, burst_id(event.burst)
        self._session.events.write(
            AnomalyLimit(**process, count=count, burst=burst),
            f"Anomaly limit exceeded in PID {event.pid} ({entry.label}): on probation",
            "WARNING",
        )

    def _replaced(self, entry: ProfileEntry, event: struct.event, name: Name) -> None:
        # People build and copy tools of their own all day. A changed system program is still news.
        is_own = event.request == const.FOR_LOGIN and name.path.startswith(_PERSONAL_FOLDERS)

        def find() -> upgrades.Replacement | None:
            change = upgrades.executable_replaced(entry, name)
            return change and change._replace(is_own_tool=is_own, uid=event.uid)

        self.vouching.examine(entry, find, self._ring.ticket())

    def _library(self, entry: ProfileEntry, _event: struct.event, name: Name) -> None:
        if name.is_host_file:
            find = partial(upgrades.library_loaded, entry, name.path, name.stamp.as_stat_sees_it())
            self.vouching.examine(entry, find, self._ring.ticket())
