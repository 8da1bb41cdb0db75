"""Giving an alert its context: the process, its parents, its user and its peer."""

from typing import Literal, TypeVar

from msgspec.structs import asdict

from ebph import _cgroups
from ebph._text import decode
from ebph.events.provenance import CauseLink, Provenance
from ebph.events.types import Peer, Severity
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import struct
from ebph.profiles import peers, severity
from ebph.profiles.bursts import burst_id
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.clients import Clients, Lead
from ebph.profiles.context import command_line_in, parents_in
from ebph.profiles.events import Alert, ProcessEvent
from ebph.profiles.lessons import request_key
from ebph.profiles.session import Session
from ebph.profiles.users import ContainerUsers, UserNames
from ebph.profiles.verdicts import Situation, Verdicts

_T = TypeVar("_T")
_MOST_THREADS_REMEMBERED = 1024
_PLANTED_SECONDS = 60


def file_link(how: Literal["planted", "run"], service: str | None, path: str) -> CauseLink:
    """Returns a tie between planting a file and using it, which may take a request each."""
    return CauseLink((how, service, path), _PLANTED_SECONDS)


class Alerts:
    """Builds and writes alerts.

    It keeps each thread's latest context and peer, which come in records of their own.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.verdicts = Verdicts(session)
        self.clients = Clients(session)
        self._cgroups = _cgroups.CgroupNames()
        self._users, self._container_users = UserNames(), ContainerUsers()
        self._contexts: dict[int, struct.context_event] = {}
        self._peers: dict[int, struct.peer_event] = {}

    def note_context(self, record: struct.context_event) -> None:
        _remember(self._contexts, record.event.tid, record)

    def note_peer(self, record: struct.peer_event) -> None:
        _remember(self._peers, record.event.tid, record)

    def context_of(self, tid: int) -> struct.context_event | None:
        """Returns the thread's latest context, since the kernel sends only ten a second."""
        return self._contexts.get(tid)

    def threshold(self, profile: int) -> int:
        """Returns the score from which the profile's anomalies are high."""
        setting = self._session.config.profiles.high_score
        return severity.high_score(self._session.catalog.tables.profiles.get(profile), setting)

    def process(self, entry: ProfileEntry | None, event: struct.event) -> ProcessEvent:
        """Describes the thread. A program without a profile has an empty `key` and `exe`."""
        place = _cgroups.describe(self._cgroups.path(event.cgroup, event.pid))
        program = entry.identity() if entry else ("", decode(c_string(event.comm)), "")
        return ProcessEvent(*program, event.pid, event.tid, event.uid, *place)

    def describe(
        self,
        process: ProcessEvent,
        severity: Severity,
        burst: int,
        context: struct.context_event | None,
        peer: Peer | None,
    ) -> Alert:
        """Returns an alert about the process, with its user and parents."""
        shows_command_line = self._session.config.log.command_lines
        return Alert(
            **asdict(process),
            severity=severity,
            burst=burst_id(burst),
            user=self._user(process, context),
            command_line=command_line_in(context) if context and shows_command_line else None,
            parents=parents_in(context, self._session.catalog) if context else [],
            peer=peer,
        )

    def _user(self, process: ProcessEvent, context: struct.context_event | None) -> str | None:
        if not (context.own.has_own_root if context else process.container):
            return self._users.name(process.uid)
        # A short-lived process is gone by now, but its parent is most often in the same root.
        pids = [process.pid]
        if context and context.of_parents[0].has_own_root:
            parent = context.parents[0].pid
            pids += [parent] if _cgroups.of_process(parent) == process.cgroup else []
        return self._container_users.name(process.uid, pids, (process.cgroup, process.key))

    def peer_of_burst(
        self,
        found: struct.peer_event | None,
        context: struct.context_event | None,
        began: int,
        needed_score: int,
        severity: Severity,
    ) -> Peer | None:
        """`needed_score` is what the peer must account for by itself, to be certain."""
        if found and severity == "high":
            return self.clients.find(Lead(found, context, began, needed_score))
        return peers.describe(found.peer, needed_score) if found else None

    def peer_at_exec(self, event: struct.event) -> struct.peer_event | None:
        """Returns the peer of an exec, which the kernel sends just before the exec's own record."""
        peer = self._peers.get(event.tid)
        return peer if peer and event.burst and peer.event.burst == event.burst else None

    def describe_exec(self, entry: ProfileEntry, event: struct.event) -> tuple[Alert, Situation]:
        """Returns a high alert about an exec, and where that happened."""
        process, peer = self.process(entry, event), self.peer_at_exec(event)
        context = self.context_of(event.tid)
        needed_score = min(event.score, self.threshold(event.profile))
        client = self.peer_of_burst(peer, context, event.burst, needed_score, "high")
        alert = self.describe(process, "high", event.burst, context, client)
        return alert, self.verdicts.situation(process, event, context, peer)

    def provenance_of_exec(
        self, alert: Alert, situation: Situation, event: struct.event
    ) -> Provenance:
        is_high = alert.severity == "high"
        if is_high:
            self._session.lessons.note_high(request_key(event), event.time)
        found = situation.family.provenance([request_key(event)], is_high=is_high)
        return found.in_burst(event.burst)

    def write(
        self, alert: Alert, message: str, provenance: Provenance, peer: struct.peer_event | None
    ) -> None:
        """Writes the alert, and tells the listener if its peer is certain enough to ban.

        Give the `peer` record unless the alert is nothing that a client should be banned for.
        """
        logged = self._session.events.write(alert, message, "WARNING", provenance)
        is_certain = alert.severity == "high" and alert.peer and alert.peer["certain"]
        if is_certain and peer and peer.event.may_respond:
            self._session.listener.peer_is_guilty(logged)


def _remember(latest: dict[int, _T], tid: int, record: _T) -> None:
    latest.pop(tid, None)
    latest[tid] = record
    if len(latest) > _MOST_THREADS_REMEMBERED:
        del latest[next(iter(latest))]
