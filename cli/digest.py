"""Events grouped by program and behaviour, so that repeats read as one line."""

import re
from collections.abc import Iterable
from typing import Any

from ebph.events.reader import Event

from . import wording
from .tables import print_table

Row = dict[str, Any]
_MOST_CALLS = 6
_MOST_GROUPS = 100_000
_MOST_ADDRESSES = 10
_RANKS = {"high": 2, "low": 1}
_TELLING_FIELDS = {
    "exec_refused": "target",
    "new_executable": "parent_exe",
    "replaced": "file",
    "upgraded": "file",
    "command": "command",
    "interface": "interface",
    "ban": "source",
    "ban_withheld": "reason",
}


def behaviour(event: Event) -> str:
    """Without what differs between repeats, such as process ids and the calls that came before."""
    if event["type"] in ("anomaly", "new_sequence"):
        sequence = event.get("sequence", [])
        places = event.get("unexpected") or range(len(sequence))[-1:]
        calls = list(dict.fromkeys(sequence[place] for place in places))
        return " ".join(calls[:_MOST_CALLS] + ["..."] * (len(calls) > _MOST_CALLS))
    if "vector" in event:
        return f"{event['vector']} on {event.get('victim')}"
    if event["type"] == "signature":
        return f"{event.get('sid')} {event.get('msg')}".strip()
    if event.get("jail"):
        return f"jail {event['jail']}"
    if event["type"] == "warning":
        return re.sub(r"\b\d+\b", "N", event.get("message", ""))[:200]
    return str(event.get(_TELLING_FIELDS.get(event["type"], ""), ""))


def _rank(row: Event) -> int:
    return _RANKS.get(row.get("severity") or "", 0)


def digest(events: Iterable[Event]) -> list[Row]:
    """The most severe first, then the most frequent. `id` is of the latest that was as severe."""
    groups: dict[tuple[Any, ...], Row] = {}
    for event in events:
        # Most programs are new once, so a line for each would bury the rest.
        is_routine = event["type"] in ("new_profile", "normal")
        program = {name: None if is_routine else event.get(name) for name in ("key", "exe")}
        identity = program | {"type": event["type"], "behaviour": behaviour(event)}
        if len(groups) >= _MOST_GROUPS and tuple(identity.values()) not in groups:
            identity |= {"key": None, "exe": None, "behaviour": "(others)"}
        start = {"count": 0, "first": event["time"], "severity": None, "addresses": []}
        group = groups.setdefault(tuple(identity.values()), identity | start)
        group["count"] += 1
        group["last"] = event["time"]
        if _rank(event) >= _rank(group):
            group |= {"severity": event.get("severity"), "id": event.get("id")}
        peer = event.get("peer") or {}
        address = peer["address"] if peer.get("certain") else event.get("address", event.get("src"))
        if address and address not in group["addresses"][:_MOST_ADDRESSES]:
            group["addresses"] = [*group["addresses"], address][:_MOST_ADDRESSES]
    return sorted(groups.values(), key=lambda group: (-_rank(group), -group["count"]))


def print_digest(groups: list[Row]) -> None:
    def cells(group: Row) -> list[object]:
        what = f"{group['type']}: {group['behaviour']}".removesuffix(": ")
        sources = f" (from {', '.join(group['addresses'][:3])})" if group["addresses"] else ""
        last = wording.local_time(group["last"], "%m-%d %H:%M")
        return [group["count"], group["severity"], last, group["id"], group["exe"], what + sources]

    headers = ["COUNT", "SEVERITY", "LAST", "ID", "PROGRAM", "BEHAVIOUR"]
    print_table(headers, list(map(cells, groups)), numeric=["COUNT"])
