"""An event as a Detection Finding of the Open Cybersecurity Schema Framework."""

import os

from ebph import __version__
from ebph.events.facts import EventFacts, RemoteEnd, facts_of, own_fields, without_gaps
from ebph.events.techniques import TACTICS, TECHNIQUES
from ebph.events.types import LoggedEvent

VERSION = "1.6.0"
_CLASS, _CATEGORY = 2004, 2
_CREATE, _UPDATE = (1, "Create"), (2, "Update")
_SEVERITIES = {None: (1, "Informational"), "low": (2, "Low"), "high": (4, "High")}
_BLOCKED, _DETECTED = (2, "Blocked"), (15, "Detected")
_DENIED, _OBSERVED = (2, "Denied"), (3, "Observed")
_RULE, _BEHAVIOURAL = (1, "Rule"), (2, "Behavioral")
_SHA256 = (3, "SHA-256")
_UNKNOWN_TYPE = 0


def _enumerated(name: str, value: tuple[int, str]) -> dict[str, object]:
    return {f"{name}_id": value[0], name: value[1]}


def _attacks(technique: str | None) -> list[object]:
    if not technique or technique not in TECHNIQUES:
        return []
    name, tactic = TECHNIQUES[technique]
    attack = {"tactic": {"uid": tactic, "name": TACTICS[tactic]}}
    attack["technique"] = {"uid": technique.partition(".")[0]}
    attack["sub_technique" if "." in technique else "technique"] = {"uid": technique, "name": name}
    return [attack]


def _file(path: str | None, sha256: str | None = None) -> dict[str, object] | None:
    if not path:
        return None
    hashes = [_enumerated("algorithm", _SHA256) | {"value": sha256}] if sha256 else []
    name = os.path.basename(path) or path
    return {"name": name, "path": path, "type_id": _UNKNOWN_TYPE, "hashes": hashes}


def _process(facts: EventFacts) -> dict[str, object] | None:
    if facts.pid is None:
        return None
    parent = facts.parent
    return {
        "pid": facts.pid,
        "tid": facts.tid,
        "name": facts.comm,
        "cmd_line": facts.command,
        "file": _file(facts.exe, facts.sha256),
        "user": {"uid": None if facts.uid is None else str(facts.uid), "name": facts.user},
        "parent_process": parent
        and {"pid": parent["pid"], "name": parent["comm"], "file": _file(parent["exe"])},
    }


def _endpoint(end: RemoteEnd) -> dict[str, object] | None:
    return end._asdict() if end.ip else None


def _evidence(facts: EventFacts) -> dict[str, object]:
    touched = facts.path or (facts.exe if facts.pid is None else None)
    found = without_gaps(
        {
            "process": _process(facts),
            "file": _file(touched, facts.sha256 if touched == facts.exe else None),
            "src_endpoint": _endpoint(facts.source),
            "dst_endpoint": _endpoint(facts.destination),
        }
    )
    return found | {"container": {"uid": facts.container}} if found and facts.container else found


def convert(event: LoggedEvent) -> dict[str, object]:
    """An event that is no alert is an informational finding, so that one parser reads them all."""
    facts = facts_of(event)
    activity, evidence = _UPDATE if facts.raised else _CREATE, _evidence(facts)
    is_by_rule = facts.sid is not None or facts.jail is not None
    analytic = _enumerated("type", _RULE if is_by_rule else _BEHAVIOURAL) | {"name": facts.rule}
    fields = {
        "class_uid": _CLASS,
        "class_name": "Detection Finding",
        "category_uid": _CATEGORY,
        "category_name": "Findings",
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": 100 * _CLASS + activity[0],
        "time": round(facts.time.timestamp() * 1000),
        "message": facts.message,
        **_enumerated("severity", _SEVERITIES[facts.severity]),
        "is_alert": facts.is_alert,
        "metadata": {
            "version": VERSION,
            "profiles": ["host", "security_control"],
            "product": {"name": "ebpH", "vendor_name": "ebpH", "version": __version__},
            "uid": facts.id,
            "correlation_uid": facts.incident,
            "event_code": facts.type,
        },
        "finding_info": {
            "uid": (facts.type == "incident" and facts.incident) or facts.id or facts.type,
            "title": facts.title or facts.why or facts.message,
            "types": [facts.type],
            "analytic": analytic | {"uid": None if facts.sid is None else str(facts.sid)},
            "attacks": _attacks(facts.technique),
        },
        "device": facts.host
        and {"type_id": _UNKNOWN_TYPE, "hostname": facts.host, "uid": facts.machine_id},
        "evidences": [evidence] if evidence else [],
        "unmapped": own_fields(event),
    }
    if facts.is_alert or facts.was_stopped:
        fields |= _enumerated("action", _DENIED if facts.was_stopped else _OBSERVED)
        fields |= _enumerated("disposition", _BLOCKED if facts.was_stopped else _DETECTED)
    return without_gaps(fields)
