"""An incident as lines of text, for ebph-admin explain and ebph-top."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from ebph.events.provenance import TreeProcess
from ebph.events.types import LoggedEvent
from ebph.incidents.results import Deed, Incident, IncidentExplanation

from . import wording
from .common import aligned
from .wording import counted, local_time, section

_MOST_LISTED = 12
_MOST_IN_SUMMARY = 8
_LONGEST_COMMAND = 300
# For each action, the heading of its list and the verb for one.
_WORDS = {
    "exec": ("Run", "ran"),
    "read": ("Read", "read"),
    "open": ("Opened", "opened"),
    "list": ("Listed", "listed"),
    "write": ("Written", "wrote"),
    "chmod": ("Given a new mode", "changed the mode of"),
    "connect": ("Connected to", "connected to"),
    "listen": ("Listened on", "listened on"),
    "privilege": ("Privileges used", "used the privilege"),
    "replace": ("Replaced", "replaced"),
}


def lines(explanation: IncidentExplanation, with_pairs: bool) -> Iterator[str]:
    incident, alerts = explanation.incident, explanation.alerts
    yield incident.title
    yield _standing(incident)
    yield from aligned(_summary(incident))
    yield from section("Processes", list(_tree(incident.processes, None, 0)), 2 * _MOST_LISTED)
    yield from _deeds(incident.deeds)
    if not any(each["certain"] for each in incident.clients):
        suspects = (address for each in incident.clients for address in each.get("suspects", ()))
        yield from section("Suspects", list(dict.fromkeys(suspects)), _MOST_LISTED)
    if incident.responses[1:]:
        yield from section("Response", incident.responses)
    listed = [f"{e['id']} {e['severity']:4} {e.get('why') or e['message']}" for e in alerts]
    title = f"{counted(incident.alerts, 'alert')}; explain takes these ids too"
    yield from section(title, listed, _MOST_LISTED)
    anomalies = [each for each in alerts if each["type"] == "anomaly"]
    if with_pairs:
        yield from (line for anomaly in anomalies for line in _pairs(anomaly))
    elif anomalies:
        yield "  Add --pairs to see their calls."
    if incident.left_out:
        yield from ("", f"{counted(incident.left_out, 'detail')} had no room; see ebph-admin logs.")
    yield from section("If this is harmless", explanation.commands["accept"])
    yield from section("If it is not", explanation.commands["reject"])


def _standing(incident: Incident) -> str:
    when = f"at {local_time(incident.first)}"
    if incident.count > 1:
        first, last = local_time(incident.first), local_time(incident.last)
        when = f"{counted(incident.count, 'time')} from {first} to {last}"
    accepted = ", accepted" * incident.accepted
    return f"{incident.severity.title()} incident {incident.id}, {when}{accepted}"


def _command(words: tuple[str, ...] | list[str]) -> str:
    # A server that sets its own title leaves one word, which is no argument to quote.
    text = words[0] if len(words) == 1 else shlex.join(words)
    return text[:_LONGEST_COMMAND] + "..." * (len(text) > _LONGEST_COMMAND)


def _summary(incident: Incident) -> dict[str, object]:
    gravest = [each for each in incident.deeds if each.severity == incident.severity]
    deeds = [_deed(each) for each in gravest or incident.deeds]
    more = [f"and {len(deeds[_MOST_IN_SUMMARY:])} more"] * (len(deeds) > _MOST_IN_SUMMARY)
    clients = sorted(incident.clients, key=lambda each: (not each["certain"], not each["address"]))
    others = f"; and {len(clients) - 1} more" * (len(clients) > 1)
    rows = {
        "Did": "; ".join(deeds[:_MOST_IN_SUMMARY] + more),
        "Command": _command(incident.command) if incident.command else None,
        "Client": clients and wording.peer(clients[0]) + others,
        "Request": next(filter(None, (each.get("request") for each in clients)), None),
        "Response": incident.responses[0] if incident.responses else "none; it was only reported",
        "User": incident.user,
    }
    return {label: value for label, value in rows.items() if value}


def _deed(deed: Deed) -> str:
    verb = _WORDS.get(deed.action, ("", deed.action))[1]
    return f"{verb} {deed.target}" + " (refused)" * deed.refused


def _tree(processes: list[TreeProcess], parent: int | None, depth: int) -> Iterator[str]:
    known = {each.pid for each in processes}
    for process in processes:
        is_child = process.parent == parent or (parent is None and process.parent not in known)
        if is_child and depth < len(processes):
            shown = _command(process.command_line or [process.exe or process.comm])
            yield f"{'  ' * depth}{process.pid} {shown}"
            yield from _tree(processes, process.pid, depth + 1)


def _deeds(deeds: list[Deed]) -> Iterator[str]:
    order = {action: place for place, action in enumerate(_WORDS)}
    ranked = sorted(deeds, key=lambda each: (order.get(each.action, -1), each.severity != "high"))
    for action, alike in groupby(ranked, key=lambda each: each.action):
        notes = ((each, filter(None, (each.severity, "refused" * each.refused))) for each in alike)
        body = [f"{each.target} ({', '.join(words)})".removesuffix(" ()") for each, words in notes]
        yield from section(_WORDS.get(action, (action,))[0], body, _MOST_LISTED)


def _pairs(anomaly: LoggedEvent) -> Iterator[str]:
    body = [wording.marked_sequence(anomaly)]
    for call, row in anomaly["pairs"].items():
        earlier = (f"{name} {','.join(map(str, distances))}" for name, distances in row.items())
        body.append(f"{call} after: {'; '.join(earlier)}")
    title = f"The calls and new pairs of {anomaly['id']}, in {anomaly['comm']}"
    return section(f"{title}, with a score of {anomaly['score']}", body, 2 * _MOST_LISTED)
