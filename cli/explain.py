"""An explanation from the daemon as lines of text, for ebph-admin explain and ebph-top."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ebph.events.types import LoggedEvent
from ebph.footprints.results import AcceptedAccess
from ebph.incidents.results import AcceptedIncident, IncidentExplanation
from ebph.profiles.results import (
    Accepted,
    EventExplanation,
    PairDistances,
    Profile,
    ProfileExplanation,
    Training,
)

from . import incident_page, wording
from .common import aligned, typed
from .wording import counted, length_of_time, local_time, section

_MOST_LISTED = 12
_MOST_EVENTS = 5


def lines(answer: object, with_pairs: bool = False) -> list[str]:
    if isinstance(answer, dict) and "incident" in answer:
        return list(incident_page.lines(typed(answer, IncidentExplanation), with_pairs))
    if isinstance(answer, dict) and "event" in answer:
        return list(_event(typed(answer, EventExplanation)))
    return list(_profile(typed(answer, ProfileExplanation)))


def _some(words: list[str], limit: int = _MOST_LISTED) -> str:
    return ", ".join(words[:limit]) + (f" and {len(words[limit:])} more" if words[limit:] else "")


def _event(explanation: EventExplanation) -> Iterator[str]:
    event, anomalies = explanation.event, explanation.anomalies
    severity = f" ({event['severity']})" if "severity" in event else ""
    yield f"{event['type']}{severity} {event['id']}, at {local_time(event['time'])}"
    if event not in anomalies or "why" in event:
        yield event.get("why") or event["message"]
    if "incident" in event:
        yield f"It is part of the incident {event['incident']}."
    yield from section("The lines that caused it", event.get("lines", []))
    sources = [f"{each['address']} {each['share']:.0%}" for each in event.get("top_sources", ())]
    yield from section("Its top sources, by a sample; they may be forged", sources)
    if context := _context(event if "user" in event else (anomalies or [event])[0], anomalies):
        yield from ("", *aligned(context))
    if anomalies:
        yield from section(
            "What it did, with the unexpected calls in brackets", _calls(explanation)
        )
        yield from _pairs(explanation.pairs)
    if (profile := explanation.profile) and explanation.training:
        yield from section("Training", list(_training(profile, explanation.training)))
    responses = [each["message"] for each in explanation.responses]
    if anomalies or responses:
        yield from section("Response", responses or ["None: it was only reported."], _MOST_LISTED)
    related = [f"{e['id']} {e['message']}" for e in explanation.related if e != event]
    yield from section("Also part of this burst", related, _MOST_EVENTS)
    commands = explanation.commands
    if explanation.accepted:
        yield from ("", "This behaviour has been accepted.")
    yield from section("To accept this behaviour", commands["accept"])
    yield from section("To reject it", commands["reject"])


def _context(event: LoggedEvent, anomalies: list[LoggedEvent]) -> dict[str, object]:
    if "tid" not in event:
        return {}
    peers = filter(None, (each.get("peer") for each in (event, *anomalies)))
    peer = max(peers, key=lambda each: each["certain"], default=None)
    touched = (
        f"{each['call']} {each.get('path') or each.get('address')}"
        for anomaly in anomalies
        for each in anomaly["touched"]
    )
    rows = {
        "Program": f"{event['exe']} (profile {event['key']})",
        "Service": event.get("service"),
        "Asked for": event.get("given"),
        "Process": event["pid"],
        "Command": shlex.join(event.get("command_line") or ()),
        "User": f"{event.get('user') or 'unknown'} (uid {event['uid']})",
        "Parents": " < ".join(f"{p['comm']} ({p['pid']})" for p in event.get("parents", ())),
        "Unit": event["unit"],
        "Container": event["container"],
        "Peer": peer and wording.peer(peer),
        "Touched": _some(list(dict.fromkeys(touched)), 2 * _MOST_LISTED),
        "Score": max((each["score"] for each in anomalies), default=0),
    }
    return {label: value for label, value in rows.items() if value}


def _calls(explanation: EventExplanation) -> list[str]:
    anomalies = sorted(explanation.anomalies, key=lambda each: each["began"])
    sequences = (f"PID {each['pid']}: {wording.marked_sequence(each)}" for each in anomalies)
    body = list(dict.fromkeys(sequences))
    body[_MOST_EVENTS:] = [f"and {len(body[_MOST_EVENTS:])} more"] * (len(body) > _MOST_EVENTS)
    if (usual := explanation.usual) and usual.calls:
        after = " ".join(usual.after[-3:])
        body.append(f"After {after}, it usually calls: {_some(usual.calls)}.")
    if explanation.never_seen:
        body.append(f"Its normal behaviour has no call of: {_some(explanation.never_seen)}.")
    return body


def _pairs(cells: list[PairDistances]) -> Iterator[str]:
    def partner(cell: PairDistances) -> str:
        return f"{cell.earlier} ({','.join(map(str, cell.distances))})"

    by_call = groupby(cells, key=lambda cell: cell.call)
    body = [f"{call} after {_some(list(map(partner, row)), 8)}" for call, row in by_call]
    total = sum(len(cell.distances) for cell in cells)
    title = f"{counted(total, 'new pair')}, each with how many calls apart"
    return section(title, body, 2 * _MOST_LISTED)


def _training(profile: Profile, training: Training) -> Iterator[str]:
    is_normal = profile.status == "normal"
    if training.since:
        length, since = length_of_time(training.seconds or 0), local_time(training.since)
        yield f"It {'trained' if is_normal else 'has been learning'} for {length}, from {since}."
    if is_normal and profile.normal_time:
        yield f"It has been normal since {local_time(profile.normal_time)}."
    last = f", last at {local_time(training.last_run)}" if training.last_run else ""
    runs = f"has been started {counted(training.runs, 'time')}{last}"
    yield f"It {runs if training.runs else 'has not been seen to start'}."
    if profile.status == "probation":
        yield "It is on probation after " + (
            "an upgrade: it reports, but nothing responds."
            if training.upgraded
            else "too many scattered anomalies: it learns those that are low."
        )


def _obstacles(profile: Profile, training: Training) -> Iterator[str]:
    if training.waits_for == "monitoring":
        yield "Monitoring is off, and that time does not count. Run ebph-admin on."
    if needed := training.quiet_calls_needed:
        quiet, least = profile.last_mod_count, training.min_stable_calls
        rule = "profiles.min_stable_calls" if needed == least else "3/4 of all its calls"
        yield f"To freeze, it needs {needed:,} calls with hardly a new pair ({rule})."
        yield f"It has made {quiet:,}, so {max(0, needed - quiet):,} are to go. Then it must wait."
    elif training.seconds_left is not None:
        left = length_of_time(training.seconds_left)
        yield f"It is frozen, and turns normal in {left} unless it learns much more."
    elif training.waits_for:
        yield "It is frozen, and stays so, since its wait is forever."
    if training.waits_for and training.last_learned:
        calls = _some(list(dict.fromkeys(training.learned_from)))
        yield f"Its last new pair came at {local_time(training.last_learned)}."
        yield f"Its latest came with: {calls}."


def _profile(explanation: ProfileExplanation) -> Iterator[str]:
    profile, commands = explanation.profile, explanation.commands
    yield f"{profile.exe} (profile {profile.key}): {profile.status}"
    yield from section("Training", list(_training(profile, explanation.training)))
    obstacles = list(_obstacles(profile, explanation.training))
    yield from section("What keeps it from being normal", obstacles)
    alerts = [
        f"{e['id']} {local_time(e['time'])} {e['severity']} {e['type']}"
        for e in reversed(explanation.alerts)
    ]
    yield from section("Latest alerts; explain takes these ids", alerts, _MOST_EVENTS)
    accepted = [
        f"{each.event} {local_time(each.time)}, {counted(each.pairs, 'pair')}"
        for each in reversed(explanation.accepted)
    ]
    yield from section("Accepted; accept --undo takes these ids", accepted)
    yield from section("To make it normal now", commands.get("normalize", []))
    yield from section("To train it again, with no alerts meanwhile", commands.get("tolerize", []))


class AcceptanceReport(NamedTuple):
    """What `accept` did, in words."""

    line: str
    changed: bool
    warnings: list[str]
    details: Sequence[str] = ()


def describe_acceptance(answer: object, undo: bool) -> AcceptanceReport:
    if isinstance(answer, dict) and "incident" in answer:
        whole = typed(answer, AcceptedIncident)
        parts = [describe_acceptance(each, undo) for each in whole.results]
        outcome = "is no longer accepted" if undo else "is accepted"
        line, details = (
            f"The incident {whole.incident.id} {outcome}",
            (p.line for p in parts if p.changed),
        )
        return AcceptanceReport(line, True, whole.warnings, list(details))
    if isinstance(answer, dict) and "service" in answer:
        access = typed(answer, AcceptedAccess)
        outcome = (
            "no longer covers" if undo else "now covers" if access.changed else "already covers"
        )
        line = f"The footprint of {access.service.name} {outcome}: {access.action} {access.target}"
        return AcceptanceReport(line, access.changed, access.warnings)
    result = typed(answer, Accepted)
    pairs, profile = counted(result.pairs, "pair"), result.profile
    change = f"Took {pairs} back from" if undo else f"Added {pairs} to"
    line = f"{change} {profile.exe}, whose status is {profile.status}"
    return AcceptanceReport(line, bool(result.pairs), result.warnings)
