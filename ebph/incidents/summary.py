"""What an incident takes from an alert of any type: its subject, its title and its signature."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ebph._times import DAY, MINUTE, SECOND
from ebph.events.provenance import Provenance
from ebph.events.types import LoggedEvent, Peer
from ebph.incidents.results import Deed

_LONGEST_TITLE = 400
# Ids, dates and temporary names differ between repeats.
_VARYING = re.compile(r"[0-9a-f-]{8,}|\d+|(?<=/tmp/)[\w.-]+")
_OF_ONE_HOST = re.compile(r"[@#][0-9a-f]{6,12}\b")  # in the name of a service
# The best title comes from the alert that says most about what was done.
_RANKS = {"new_access": 4, "exec_refused": 3, "new_executable": 2, "anomaly": 1}
_ACTIONS = {
    **dict.fromkeys(("execve", "execveat"), "exec"),
    **dict.fromkeys(("open", "openat", "openat2"), "open"),
    **dict.fromkeys(("connect", "sendto", "sendmsg", "sendmmsg"), "connect"),
    **dict.fromkeys(("chmod", "fchmodat", "fchmodat2"), "chmod"),
    **dict.fromkeys(("creat", "rename", "renameat", "renameat2", "unlink", "unlinkat"), "write"),
    **dict.fromkeys(("getdents", "getdents64"), "list"),
    "bind": "listen",
}
_LOW_TITLES = {
    "new_access": "used something new, but nothing dangerous",
    "request": "made unusual calls while serving clients",
    "signal": "made unusual calls after a signal from root",
    "start": "made unusual calls while starting",
    "job": "ran a job that made unusual calls",
    "failing_peer": "made unusual calls while a peer was failing",
    "load": "made unusual calls under load",
    "anomaly": "made unusual calls",
}


class AlertSummary(NamedTuple):
    """An alert in an incident's terms. Alerts with one `group` are repeats of one incident."""

    subject: str
    title: str
    rank: int
    signature: str  # the same for alerts that report the same behaviour
    group: str
    repeats_within: float  # seconds
    likeness: str  # as `group`, but the same on every host


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _subject(alert: LoggedEvent) -> str:
    if alert["type"] == "signature":
        return f"signature {alert.get('sid')}"
    if "vector" in alert:
        return f"{alert['vector']} flood"
    if alert["type"] == "host_silent":
        return "fleet"
    return alert.get("service") or alert.get("parent_exe") or alert.get("exe") or alert["type"]


def _title(alert: LoggedEvent) -> str:
    if alert["type"] == "exec_refused":
        verb = "would have been" if alert.get("dry_run") else "was"
        return f"{alert['exe']} {verb} stopped from running {alert['target']}"
    if alert["type"] == "anomaly_limit":
        return f"{alert['exe']} has changed little by little, and is on probation"
    if alert["type"] == "replaced":
        return f"{alert['file']} was replaced, and no package vouches for it"
    return alert.get("why") or alert["message"]


def _behaviour(alert: LoggedEvent, program: Literal["key", "exe"] = "key") -> Sequence[object]:
    if alert["type"] == "host_silent":
        return alert["name"], alert["last_seen"]  # Each silence is news.
    if alert["type"] == "anomaly":
        sequence = alert["sequence"]
        unexpected = sorted({sequence[place] for place in alert["unexpected"]})
        # A server's ordinary calls fall differently each time.
        return alert.get(program), sorted(alert["unexplained"]) if alert["service"] else unexpected
    target = alert.get("target") or alert.get("file") or alert.get("exe") or alert.get("victim")
    is_path = (target or "").startswith("/") and alert.get("action") in ("read", "write")
    return alert.get("action"), _VARYING.sub("N", target or "") if is_path else target


def likeness_of(alert: LoggedEvent) -> str:
    """Returns the same for alerts that report the same behaviour, on whichever host."""
    subject = _OF_ONE_HOST.sub("", _subject(alert))
    return _digest(subject, alert["type"], alert["severity"], *_behaviour(alert, "exe"))


def likeness_of_title(title: str) -> str:
    return _digest(_VARYING.sub("N", title))


def summarise(alert: LoggedEvent, provenance: Provenance) -> AlertSummary:
    subject, title, type = _subject(alert), _title(alert), alert["type"]
    words = [_VARYING.sub("N", word) for word in provenance.command] or [provenance.version]
    signature = group = _digest(subject, type, alert["severity"], *_behaviour(alert), words)
    if alert["severity"] == "low":
        if alert.get("trigger") == "login":
            subject, title = "logins", "An administrator's login did something unusual"
            group = _digest(subject)
        elif type == "upgraded":
            subject, title = "packages", "Programs were upgraded"
            group = _digest(subject)
        elif alert.get("service"):
            kind = (alert.get("trigger") or type) if type == "anomaly" else "new_access"
            title, group = f"{subject} {_LOW_TITLES[kind]}", _digest(subject, kind)
    is_summed_up = group != signature
    likeness = (
        _digest(_OF_ONE_HOST.sub("", title))
        if is_summed_up
        else _digest(likeness_of(alert), words if provenance.command else ())
    )
    if len(title) > _LONGEST_TITLE:
        title = title[:_LONGEST_TITLE] + "..."
    # Whoever was woken by this morning's flood wants to hear of this evening's.
    within = 60 * MINUTE if "vector" in alert else DAY
    rank = _RANKS.get(type, 0)
    return AlertSummary(subject, title, rank, signature, group, within / SECOND, likeness)


def deeds_of(alert: LoggedEvent) -> Iterator[Deed]:
    severity = alert["severity"]
    if alert["type"] == "new_access":
        yield Deed(alert["action"], alert["target"], severity, alert["refused"])
    elif alert["type"] == "new_executable":
        yield Deed("exec", alert["exe"], severity)
    elif alert["type"] == "exec_refused":
        yield Deed("exec", alert["target"], severity, refused=not alert["dry_run"])
    elif alert["type"] in ("replaced", "upgraded"):
        yield Deed("replace", alert["file"], severity)
    for each in alert.get("touched", ()):
        if action := _ACTIONS.get(each["call"].rpartition(":")[2]):
            yield Deed(action, each.get("path") or each["address"], None)


def clients_of(alert: LoggedEvent) -> Iterator[Peer]:
    if peer := alert.get("peer"):
        yield peer
    senders = [alert["src"]] if "src" in alert else []
    for address in (*senders, *(each["address"] for each in alert.get("top_sources", ()))):
        yield Peer(address=address, port=None, local_port=None, certain=False, doubt="forgeable")
