"""One incident as the daemon keeps it, and how it grows with each alert."""

import secrets
import time
from typing import TypeVar

from msgspec import Struct, convert

from ebph.events.provenance import Provenance
from ebph.events.types import LoggedEvent, Peer
from ebph.incidents import summary
from ebph.incidents.results import Deed, Incident, IncidentRow
from ebph.incidents.summary import AlertSummary

_T = TypeVar("_T")
_MOST_PROCESSES = 48
_MOST_DEEDS = 96
_MOST_CLIENTS = 10
_MOST_RESPONSES = 10
_MOST_SIGNATURES = 256
_MOST_KEPT = {"low": 16, "high": 64}  # alerts of each severity
_WEIGHTS = {"high": 2, "low": 1, None: 0}


class Case(Struct):
    """An incident, with what it takes to know its repeats. It is stored as this."""

    incident: Incident
    rank: int  # of the alert that gave the title
    groups: list[str] = []
    signatures: list[str] = []
    unexplained: list[str] = []  # the calls that have made its anomalies high
    open_until: float = 0  # in seconds since 1970
    kept: dict[str, int] = {}  # how many alerts of each severity are stored with it
    likeness: str = ""  # by which the fleet knows the same incident on other hosts

    @staticmethod
    def begin(alert: LoggedEvent, about: AlertSummary) -> "Case":
        id, moment = secrets.token_hex(6), alert["time"]
        incident = Incident(id, alert["severity"], about.title, about.subject, moment, moment)
        return Case(incident, about.rank, likeness=about.likeness)

    def row(self) -> IncidentRow:
        return convert(self.incident, IncidentRow, from_attributes=True)

    def is_open(self) -> bool:
        return not self.incident.accepted and time.time() < self.open_until

    def retitle(self, alert: LoggedEvent, about: AlertSummary) -> None:
        incident, self.rank = self.incident, about.rank
        incident.severity, incident.title = alert["severity"], about.title
        incident.subject, self.likeness = about.subject, about.likeness

    def add(self, alert: LoggedEvent, about: AlertSummary, provenance: Provenance) -> bool:
        """Adds what the alert tells. Returns whether the alert itself is worth keeping."""
        incident, severity = self.incident, alert["severity"]
        incident.alerts += 1
        incident.last = max(incident.last, alert["time"])
        self.open_until = time.time() + about.repeats_within
        has_new_deed = bool(sum(map(self._add_deed, summary.deeds_of(alert))))
        for client in summary.clients_of(alert):
            self._add_client(client)
        self.unexplained = sorted({*self.unexplained, *alert.get("unexplained", ())})
        is_new = about.signature not in self.signatures
        if is_new and severity == incident.severity:
            incident.command = incident.command or list(provenance.command)
            incident.user = incident.user or alert.get("user")
            incident.trigger = incident.trigger or alert.get("trigger")
        if is_new and self._append(self.signatures, about.signature, _MOST_SIGNATURES):
            self._add_processes(provenance)
        # In its first occurrence, `accept` needs every pair.
        is_needed = is_new or (has_new_deed if alert["type"] != "anomaly" else incident.count == 1)
        if not is_needed or self.kept.get(severity, 0) >= _MOST_KEPT[severity]:
            incident.left_out += is_needed and severity == "high"
            return False
        self.kept[severity] = self.kept.get(severity, 0) + 1
        return True

    def add_response(self, text: str) -> None:
        if text not in self.incident.responses:
            self._append(self.incident.responses, text, _MOST_RESPONSES)

    def _append(self, items: list[_T], item: _T, limit: int) -> bool:
        if len(items) >= limit:
            self.incident.left_out += 1
            return False
        items.append(item)
        return True

    def _add_deed(self, deed: Deed) -> bool:
        deeds = self.incident.deeds
        for known in deeds:
            if (known.action, known.target) == (deed.action, deed.target):
                known.count += 1
                is_graver = _WEIGHTS[deed.severity] > _WEIGHTS[known.severity]
                if is_graver:
                    known.severity, known.refused = deed.severity, deed.refused
                return is_graver
        if len(deeds) >= _MOST_DEEDS:
            # Many harmless files must not crowd out the one that matters.
            least = min(reversed(deeds), key=lambda each: _WEIGHTS[each.severity])
            if _WEIGHTS[least.severity] < _WEIGHTS[deed.severity]:
                deeds.remove(least)
                self.incident.left_out += 1
        return self._append(deeds, deed, _MOST_DEEDS)

    def _add_client(self, client: Peer) -> None:
        clients = self.incident.clients
        for place, known in enumerate(clients):
            if known["address"] == client["address"]:
                clients[place] = max(known, client, key=lambda each: (each["certain"], len(each)))
                return
        self._append(clients, client, _MOST_CLIENTS)

    def _add_processes(self, provenance: Provenance) -> None:
        processes = self.incident.processes
        for process in provenance.processes:
            # A process that runs another program stands in the tree once, as the last it ran.
            place = next((n for n, each in enumerate(processes) if each.pid == process.pid), None)
            if place is None:
                self._append(processes, process, _MOST_PROCESSES)
            elif process.command_line and not processes[place].command_line:
                processes[place] = process
