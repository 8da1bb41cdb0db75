"""An event in the Elastic Common Schema."""

import os

from ebph import __version__
from ebph._times import rfc3339
from ebph.events.facts import EventFacts, facts_of, own_fields, without_gaps
from ebph.events.techniques import TACTICS, TECHNIQUES
from ebph.events.types import LoggedEvent

VERSION = "8.11.0"
_SEVERITIES = {"low": 21, "high": 73}  # as Elastic's own rules score them
_BY_ACTION = {
    "read": ("file", "access"),
    "write": ("file", "change"),
    "exec": ("process", "start"),
    "connect": ("network", "connection"),
    "listen": ("network", "start"),
}
_BY_TYPE = {
    **dict.fromkeys(("new_executable", "exec_refused"), ("process", "start")),
    **dict.fromkeys(("replaced", "upgraded"), ("file", "change")),
    **dict.fromkeys(("command", "rollback"), ("configuration", "change")),
    **dict.fromkeys(("signature", "flood_start", "flood_end", "ban"), ("network", "info")),
}


def _categories(facts: EventFacts) -> dict[str, list[str]]:
    usual = ("process" if facts.exe else "host", "info")
    category, type = _BY_ACTION.get(facts.action or "") or _BY_TYPE.get(facts.type, usual)
    is_finding = facts.severity is not None or facts.type == "ban"
    return {
        "category": [category, *["intrusion_detection"] * is_finding],
        "type": [type, *["denied"] * facts.was_stopped],
    }


def _threat(technique: str | None) -> dict[str, object] | None:
    if not technique or technique not in TECHNIQUES:
        return None
    name, tactic = TECHNIQUES[technique]
    own: dict[str, object] = {"id": [technique], "name": [name]}
    if "." in technique:
        own = {"id": [technique.partition(".")[0]], "subtechnique": own}
    tactics = {"id": [tactic], "name": [TACTICS[tactic]]}
    return {"framework": "MITRE ATT&CK", "tactic": tactics, "technique": own}


def _process(facts: EventFacts) -> dict[str, object]:
    parent = facts.parent
    return {
        "pid": facts.pid,
        "name": facts.comm,
        "executable": facts.exe,
        "args": facts.command_line,
        "command_line": facts.command,
        "hash": {"sha256": facts.sha256},
        "thread": {"id": facts.tid},
        "parent": parent
        and {"pid": parent["pid"], "name": parent["comm"], "executable": parent["exe"]},
    }


def convert(event: LoggedEvent) -> dict[str, object]:
    facts = facts_of(event)
    fields = {
        "@timestamp": rfc3339(facts.time.timestamp()),
        "ecs": {"version": VERSION},
        "message": facts.message,
        "event": {
            "id": facts.id,
            "kind": "alert" if facts.is_alert else "event",
            **_categories(facts),
            "action": facts.type,
            "module": "ebph",
            "dataset": "ebph.events",
            "severity": _SEVERITIES.get(facts.severity or ""),
            "reason": facts.why or facts.title,
        },
        "agent": {"type": "ebph", "version": __version__},
        "host": {"name": facts.host, "id": facts.machine_id},
        "process": _process(facts),
        "user": {"id": None if facts.uid is None else str(facts.uid), "name": facts.user},
        "container": {"id": facts.container},
        "service": {"name": facts.service},
        "file": facts.path and {"path": facts.path, "name": os.path.basename(facts.path)},
        "source": facts.source._asdict(),
        "destination": facts.destination._asdict(),
        "network": {"transport": facts.proto},
        "rule": {
            "id": None if facts.sid is None else str(facts.sid),
            "name": facts.rule if facts.is_alert or facts.jail else None,
        },
        "threat": _threat(facts.technique),
        # Two types may have a field of one name and another type, which an index would refuse.
        "ebph": {"incident_id": facts.incident, facts.type: own_fields(event)},
    }
    return without_gaps(fields)
