"""Events grouped by program and behaviour, so that repeats read as one line."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from ebph.events.types import LoggedEvent

from . import wording
from .tables import print_table

_MOST_CALLS = 6
_MOST_GROUPS = 100_000
_MOST_ADDRESSES = 10
_MOST_KINDS = 3
_Identity = tuple[str | None, str | None, str, str]
_Groups = dict[tuple[_Identity, str | None], "Group"]  # by severity too
_RANKS = {"high": 2, "low": 1}
# These come for most programs or services, so a line for each would bury the rest.
_ROUTINE = ("new_profile", "normal")
_ROUTINE_IN_BRIEF = (
    "tolerize_limit",
    "anomaly_limit",
    "upgraded",
    "new_service",
    "service_normal",
    "service_upgraded",
)
_TELLING_FIELDS = {
    "exec_refused": "target",
    "new_executable": "parent_exe",
    "replaced": "file",
    "upgraded": "file",
    "service_upgraded": "service",
    "command": "command",
    "interface": "interface",
    "ban": "source",
    "ban_withheld": "reason",
}


def behaviour(event: LoggedEvent) -> str:
    """Returns what happened, without what differs between repeats, such as process ids."""
    if event["type"] in ("anomaly", "new_sequence"):
        sequence = event.get("sequence", [])
        places = event.get("unexpected") or range(len(sequence))[-1:]
        calls = list(dict.fromkeys(sequence[place] for place in places))
        return " ".join(calls[:_MOST_CALLS] + ["..."] * (len(calls) > _MOST_CALLS))
    if event["type"] == "new_access":
        return f"{event.get('service')} {event.get('action')} {event.get('target')}"
    if "vector" in event:
        return f"{event['vector']} on {event.get('victim')}"
    if event["type"] == "signature":
        return f"{event.get('sid')} {event.get('msg')}".strip()
    if event.get("jail"):
        return f"jail {event['jail']}"
    if event["type"] == "warning":
        return re.sub(r"\b\d+\b", "N", event.get("message", ""))[:200]
    return str(event.get(_TELLING_FIELDS.get(event["type"], ""), ""))


class Group(Struct):
    """Events of one program, behaviour and severity. `id` is of the latest."""

    key: str | None
    exe: str | None
    type: str
    behaviour: str
    count: int = 0
    first: str = ""
    severity: str | None = None
    addresses: list[str] = []
    last: str = ""
    id: str | None = None
    triggers: list[str] = []

    def add(self, event: LoggedEvent) -> None:
        self.count += 1
        self.last = event["time"]
        self.id = event.get("id")
        trigger = "new_access" if event["type"] == "new_access" else event.get("trigger")
        if trigger and trigger not in self.triggers:
            self.triggers.append(trigger)
        peer = event.get("peer")
        is_certain = peer and peer.get("certain")
        address = peer["address"] if peer and is_certain else event.get("address", event.get("src"))
        if address and address not in self.addresses and len(self.addresses) < _MOST_ADDRESSES:
            self.addresses.append(address)


def _rank(severity: str | None) -> int:
    return _RANKS.get(severity or "", 0)


def _identity(event: LoggedEvent, is_brief: bool) -> _Identity:
    type, is_folded = event["type"], is_brief and event.get("severity") == "low"
    if type in _ROUTINE or (is_brief and type in _ROUTINE_IN_BRIEF):
        return None, None, type, ""
    if is_folded and event.get("trigger") == "login":
        return None, None, "logins", ""
    # A service's low alerts are many and alike, and `ebph-admin incidents` tells them apart.
    if is_folded and (service := event.get("service")):
        return None, None, "service", service
    return event.get("key"), event.get("exe"), type, behaviour(event)


def _fold_crowds(groups: _Groups) -> None:
    """Joins a program's low anomalies into one group, if they are of many kinds."""
    by_program = defaultdict(list)
    for identity, group in groups.items():
        if (group.type, group.severity) == ("anomaly", "low"):
            by_program[group.key].append(identity)
    for crowd in (each for each in by_program.values() if len(each) > _MOST_KINDS):
        parts = {identity: groups.pop(identity) for identity in crowd}
        identity, latest = max(parts.items(), key=lambda each: each[1].last)
        latest.count = sum(each.count for each in parts.values())
        latest.behaviour = f"{len(parts)} kinds"
        groups[identity] = latest


def digest(events: Iterable[LoggedEvent], is_brief: bool = False) -> list[Group]:
    """Returns the most severe groups first, and then the most frequent.

    In brief, as for a screen, each service has one group for all its low alerts.
    """
    groups: _Groups = {}
    for event in events:
        if event["type"] == "incident":  # Its alerts are counted.
            continue
        identity, severity = _identity(event, is_brief), event.get("severity")
        if len(groups) >= _MOST_GROUPS and (identity, severity) not in groups:
            identity = (None, None, event["type"], "(others)")
        new = Group(*identity, first=event["time"], severity=severity)
        groups.setdefault((identity, severity), new).add(event)
    if is_brief:
        _fold_crowds(groups)
    return sorted(groups.values(), key=lambda group: (-_rank(group.severity), -group.count))


def print_digest(groups: list[Group]) -> None:
    def cells(group: Group) -> list[object]:
        what = f"{group.type}: {group.behaviour}".removesuffix(": ")
        sources = f" (from {', '.join(group.addresses[:3])})" if group.addresses else ""
        if group.type == "service":
            causes = ", ".join(each.replace("_", " ") for each in group.triggers)
            what, sources = f"{group.behaviour}: {causes or 'anomaly'}", ""
        last = wording.local_time(group.last, "%m-%d %H:%M")
        return [group.count, group.severity, last, group.id, group.exe, what + sources]

    headers = ["COUNT", "SEVERITY", "LAST", "ID", "PROGRAM", "BEHAVIOUR"]
    print_table(headers, list(map(cells, groups)), numeric=["COUNT"])
