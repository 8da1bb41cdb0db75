"""An incident as it is stored, and what the API returns about incidents."""

from msgspec import Struct

from ebph.events.provenance import TreeProcess
from ebph.events.types import Peer, Severity, UncheckedEvent


class Deed(Struct):
    """Something that was run, read, written or connected to. With no severity, it was no alert."""

    action: str
    target: str
    severity: Severity | None
    refused: bool = False
    count: int = 1


class IncidentRow(Struct):
    """An incident in a list. `count` is how often it has happened."""

    id: str
    severity: Severity
    title: str
    subject: str
    first: str
    last: str
    count: int = 0
    alerts: int = 0
    accepted: bool = False


class Incident(IncidentRow):
    """A whole incident. `left_out` counts the details for which it had no room."""

    user: str | None = None
    trigger: str | None = None
    command: list[str] = []
    processes: list[TreeProcess] = []
    deeds: list[Deed] = []
    clients: list[Peer] = []
    responses: list[str] = []
    left_out: int = 0


class IncidentExplanation(Struct):
    """An incident, with one of each kind of its alerts."""

    incident: Incident
    alerts: list[UncheckedEvent]
    commands: dict[str, list[str]]


class AcceptedIncident(Struct):
    """The outcome of `accept` for an incident. `results` has the outcome for each of its alerts."""

    incident: IncidentRow
    results: list[object]
    warnings: list[str]


class IncidentsStatus(Struct):
    """The incidents' part of the daemon's status. Accepted ones are not counted."""

    incidents_by_severity: dict[str, int] = {}
    evicted_incidents: int = 0
