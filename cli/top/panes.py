"""The summary and the lists."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ebph.events.types import LoggedEvent
from ebph.firewall.results import Entry, FirewallStatus
from ebph.floods.results import DetectorStatus, FloodsStatus
from ebph.footprints.results import ServiceRow
from ebph.incidents.results import IncidentRow
from ebph.jails.results import JailsStatus, JailStatus
from ebph.profiles.results import (
    Process,
    Profile,
    ProfilesStatus,
)
from ebph.response.results import ResponseStatus
from ebph.signatures.results import InspectorStatus, SignaturesStatus

from .. import digest
from ..common import typed
from ..wording import local_time, time_until
from .feed import Readings
from .text import Line, amount, fit

_BAR = 10


_Item = TypeVar("_Item")


@dataclass
class Pane(Generic[_Item]):
    """One list on the screen, with its selection."""

    name: str  # of the list in the readings
    identity: Callable[[_Item], object]  # by which the selection follows a row that moves
    searched: Callable[[_Item], Iterable[object]]
    heading: str
    show: Callable[[_Item], Line]
    rows: list[_Item] = field(default_factory=list)
    cursor: int = 0
    top: int = 0
    _source: tuple[list[_Item], str] | None = None

    @property
    def selected(self) -> _Item | None:
        return self.rows[self.cursor] if self.rows else None

    def update(self, snapshot: Readings, words: str) -> None:
        every = getattr(snapshot, self.name)
        if self._source and self._source[0] is every and self._source[1] == words:
            return
        # At the top it stays at the top, where the news is.
        chosen = self.identity(self.rows[self.cursor]) if self.cursor else None
        self._source, self.rows = (every, words), every
        for word in words.lower().split():
            self.rows = [row for row in self.rows if word in self._searched_text(row)]
        places = (n for n, row in enumerate(self.rows) if self.identity(row) == chosen)
        self.cursor = next(places, 0) if chosen else 0

    def _searched_text(self, row: _Item) -> str:
        return " ".join([str(each or "") for each in self.searched(row)]).lower()

    def move(self, steps: int) -> None:
        self.cursor = max(0, min(self.cursor + steps, len(self.rows) - 1))

    def lines(self, width: int, height: int, has_focus: bool) -> list[Line]:
        room = height - 1
        self.top = max(0, self.cursor - room + 1, min(self.top, self.cursor, len(self.rows) - room))
        place = f" {self.cursor + 1}/{len(self.rows)} " if self.rows else " none "
        heading = fit(f" {self.heading}", width - len(place)) + place
        lines: list[Line] = [[(heading, "focus" if has_focus else "heading")]]
        for number, row in enumerate(self.rows[self.top : self.top + room], self.top):
            line = self.show(row)
            if has_focus and number == self.cursor:
                lines.append([(fit(">" + "".join(text for text, _ in line), width), "selected")])
            else:
                lines.append([(" ", ""), *line])
        return lines + [[]] * (height - len(lines))


def _standing(name: str, status: str, progress: float, count: int, alarms: int) -> Line:
    done = int(progress * _BAR)
    return [
        (fit(name, 16), ""),
        (fit(status, 10), status),
        ("━" * done, status),
        ("·" * (_BAR - done), "dim"),
        (f" {int(progress * 100):3}% {amount(count):>6}", ""),
        (f" {amount(alarms):>5}  ", "high" if alarms else "dim"),
    ]


def _incident(row: IncidentRow) -> Line:
    return [
        (fit(row.id, 16), "dim"),
        (local_time(row.last, "%H:%M:%S  "), "dim"),
        (fit(row.severity, 5), row.severity),
        (f"{amount(row.count):>5}  ", ""),
        (row.title, "bold" if row.severity == "high" else ""),
    ]


def _profile(row: Profile) -> Line:
    return [
        *_standing(row.comm, row.status, row.progress, row.train_count, row.anomalies),
        (row.exe, "dim"),
    ]


def _service(row: ServiceRow) -> Line:
    short = row.name.rpartition("/")[2]
    return [*_standing(short, row.status, row.progress, row.entries, row.alerts), (row.name, "dim")]


def _held(row: Process) -> Line:
    resumes = time_until(row.held_until or "")
    return [(f"{fit(row.comm, 16)}{row.pid:<10}{row.lfc:<5}{resumes}", "probation")]


def _alert(row: LoggedEvent) -> Line:
    peer = row.get("peer")
    what = digest.behaviour(row)
    return [
        (fit(row.get("comm", "-"), 16), ""),
        (local_time(row["time"], "%H:%M:%S  "), "dim"),
        (fit(row["severity"], 5), row["severity"]),
        (f"{peer['address']}: " if peer and peer.get("certain") else "", "bold"),
        (what if row["type"] in ("anomaly", "new_access") else f"{row['type']} {what}", ""),
    ]


def _ban(row: Entry) -> Line:
    ends = time_until(row.expires) if row.expires else "never"
    return [(f"{row.address:<15} {ends:<10}", ""), (row.reason or "", "dim")]


def all_panes() -> list[Pane[Any]]:
    of_alerts = ("comm", "exe", "severity", "type", "message", "peer", "id", "action", "target")
    return [
        Pane[IncidentRow](
            "incidents",
            lambda incident: incident.id,
            lambda incident: (incident.id, incident.severity, incident.title),
            f"{'INCIDENTS':16}{'LAST':10}SEV  COUNT  WHAT",
            _incident,
        ),
        Pane[Profile](
            "profiles",
            lambda profile: profile.key,
            lambda profile: (profile.comm, profile.exe, profile.status, profile.key),
            f"{'PROFILES':16}{'STATUS':10}{'TOWARD NORMAL':15} {'CALLS':>6} {'ANOM':>5}  PATH",
            _profile,
        ),
        Pane[ServiceRow](
            "services",
            lambda service: service.name,
            lambda service: (service.name, service.kind, service.status),
            f"{'SERVICES':16}{'STATUS':10}{'LEARNED':15} {'KNOWN':>6} {'HIGH':>5}  NAME",
            _service,
        ),
        Pane[Process](
            "held",
            lambda process: process.pid,
            lambda process: (process.comm, process.exe, process.pid),
            f"{'HELD':16}{'PID':10}LFC  RESUMES",
            _held,
        ),
        Pane[LoggedEvent](
            "alerts",
            lambda alert: alert["id"],
            lambda alert: map(alert.get, of_alerts),
            f"{'ALERTS':16}{'TIME':10}SEV  WHAT",
            _alert,
        ),
        Pane[Entry](
            "bans",
            lambda entry: entry.address,
            lambda entry: (entry.address, entry.reason),
            f"{'BANS':16}{'ENDS':10}REASON",
            _ban,
        ),
    ]


def summary(snapshot: Readings) -> list[Line]:
    status = snapshot.status
    profiles, response = typed(status, ProfilesStatus), typed(status, ResponseStatus)
    firewall, flood = typed(status, FirewallStatus).firewall, typed(status, FloodsStatus).flood
    chains, jails = typed(status, SignaturesStatus).signatures, typed(status, JailsStatus).jails

    def rate(name: str) -> str:
        return f"{amount(snapshot.rates[name]) if snapshot.rates else '-'} {name}/s"

    watching = f"{profiles.processes} processes, {response.held} held, {rate('calls')}"
    by_status = profiles.profiles_by_status.items()
    packets: Line = [
        (f"{rate('packets')}, ", ""),
        (rate("drops"), "high" if snapshot.rates.get("drops") else ""),
        (f", {firewall.entries['block']:,} blocked", ""),
    ]
    return [
        [
            ("ebpH      ", "bold"),
            (watching, "") if profiles.monitoring else ("monitoring is off", "high"),
            (f"; response {response.response.replace('_', ' ')}", ""),
        ],
        [("Profiles  ", "bold"), *((f"{count:,} {name}  ", name) for name, count in by_status)],
        [("Firewall  ", "bold"), *(packets if firewall.interfaces else [("off", "dim")])],
        *([_floods(flood)] if flood else []),
        *([_signatures(chains)] if chains else []),
        *([_jails(jails)] if jails else []),
    ]


def _floods(flood: DetectorStatus) -> Line:
    attacks = sorted(flood.attacks, key=lambda attack: -attack.packets_per_second)
    pieces: Line = [
        (f"{a.vector} on {a.victim} {amount(a.packets_per_second)}/s  ", a.priority)
        for a in attacks
    ]
    return [("Floods    ", "bold"), *(pieces or [("none  ", "dim")]), (f"{flood.gray} gray", "")]


def _signatures(chains: InspectorStatus) -> Line:
    state = f"{chains.signatures:,} signatures, {amount(chains.selected)} packets selected"
    lost = [(f", {amount(chains.lost_copies)} copies lost", "high")] * bool(chains.lost_copies)
    return [("Chains    ", "bold"), (state, ""), *lost]


def _jails(jails: list[JailStatus]) -> Line:
    def piece(jail: JailStatus) -> tuple[str, str]:
        if jail.state != "running":
            return f"{jail.name} {jail.state}  ", "probation"
        verb = "would ban" if jail.dry_run else "bans"
        return f"{jail.name} {verb} {amount(jail.banned)}  ", ""

    by_attention = sorted(jails, key=lambda jail: (jail.state == "running", -jail.banned))
    return [("Jails     ", "bold"), *map(piece, by_attention)]
