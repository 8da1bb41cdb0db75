"""Events grouped by program and behaviour, so that repeats read as one line."""

import re
from collections.abc import Iterable

from msgspec import Struct

from ebph.events.types import LoggedEvent

from . import wording
from .tables import print_table

_MOST_CALLS = 6
_MOST_GROUPS = 100_000
_MOST_ADDRESSES = 10
_RANKS = {"high": 2, "low": 1}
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
    """Events of one program and behaviour. `id` is of the latest one that was as severe."""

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

    def add(self, event: LoggedEvent) -> None:
        self.count += 1
        self.last = event["time"]
        if _rank(event.get("severity")) >= _rank(self.severity):
            self.severity, self.id = event.get("severity"), event.get("id")
        peer = event.get("peer")
        is_certain = peer and peer.get("certain")
        address = peer["address"] if peer and is_certain else event.get("address", event.get("src"))
        if address and address not in self.addresses and len(self.addresses) < _MOST_ADDRESSES:
            self.addresses.append(address)


def _rank(severity: str | None) -> int:
    return _RANKS.get(severity or "", 0)


def digest(events: Iterable[LoggedEvent]) -> list[Group]:
    """Returns the most severe groups first, and then the most frequent."""
    groups: dict[tuple[str | None, str | None, str, str], Group] = {}
    for event in events:
        # Most programs are new once, so a line for each would bury the rest.
        is_routine = event["type"] in ("new_profile", "normal")
        key, exe = (None, None) if is_routine else (event.get("key"), event.get("exe"))
        identity = (key, exe, event["type"], behaviour(event))
        if len(groups) >= _MOST_GROUPS and identity not in groups:
            identity = (None, None, event["type"], "(others)")
        groups.setdefault(identity, Group(*identity, first=event["time"])).add(event)
    return sorted(groups.values(), key=lambda group: (-_rank(group.severity), -group.count))


def print_digest(groups: list[Group]) -> None:
    def cells(group: Group) -> list[object]:
        what = f"{group.type}: {group.behaviour}".removesuffix(": ")
        sources = f" (from {', '.join(group.addresses[:3])})" if group.addresses else ""
        last = wording.local_time(group.last, "%m-%d %H:%M")
        return [group.count, group.severity, last, group.id, group.exe, what + sources]

    headers = ["COUNT", "SEVERITY", "LAST", "ID", "PROGRAM", "BEHAVIOUR"]
    print_table(headers, list(map(cells, groups)), numeric=["COUNT"])
