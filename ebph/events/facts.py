"""What other schemas have a place for, read from an event of any type and any release."""

import contextlib
import ipaddress
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ebph.events.types import LoggedEvent, Parent, Peer, Severity

_ENVELOPE = ("id", "time", "type", "message", "host", "machine_id")


class RemoteEnd(NamedTuple):
    """One end of a connection or a packet. Either part may be unknown."""

    ip: str | None = None
    port: int | None = None


def _end(address: str | None, port: int | None = None) -> RemoteEnd:
    """A banned prefix is given by its first address."""
    try:
        ip = str(ipaddress.ip_address((address or "").partition("/")[0].strip("[]").split("%")[0]))
    except ValueError:
        return RemoteEnd(None, port)
    return RemoteEnd(ip, port)


class EventFacts(Struct):
    """The fields of events.jsonl that are mapped."""

    time: datetime
    type: str
    id: str = ""
    message: str = ""
    host: str | None = None
    machine_id: str | None = None
    severity: Severity | None = None
    incident: str | None = None
    title: str | None = None
    why: str | None = None
    technique: str | None = None
    raised: bool = False
    dry_run: bool = False
    refused: bool = False
    dropped: bool | int = False
    method: str | None = None
    # These name a process.
    exe: str | None = None
    comm: str | None = None
    sha256: str | None = None
    pid: int | None = None
    tid: int | None = None
    uid: int | None = None
    user: str | None = None
    container: str | None = None
    service: str | None = None
    command_line: list[str] | None = None
    parents: list[Parent] = []
    peer: Peer | None = None
    # These say what was touched.
    action: str | None = None
    danger: str | None = None
    target: str | None = None
    file: str | None = None
    # These come from the network's side.
    address: str | None = None
    jail: str | None = None
    sid: int | None = None
    msg: str | None = None
    proto: str | None = None
    src: str | None = None
    sport: int | None = None
    dst: str | None = None
    dport: int | None = None
    victim: str | None = None
    port: int | None = None

    @property
    def is_alert(self) -> bool:
        return self.severity is not None and self.type != "incident"

    @property
    def was_stopped(self) -> bool:
        """Returns whether ebpH itself prevented it."""
        is_refused = self.refused and self.method not in (None, "report")
        is_response = self.type in ("exec_refused", "ban") or is_refused or self.dropped is True
        return is_response and not self.dry_run

    @property
    def parent(self) -> Parent | None:
        return self.parents[0] if self.parents else None

    @property
    def command(self) -> str | None:
        return shlex.join(self.command_line) if self.command_line else None

    @property
    def path(self) -> str | None:
        is_of_file = self.action in ("read", "write", "exec") or self.type == "exec_refused"
        return self.target if is_of_file else self.file

    @property
    def source(self) -> RemoteEnd:
        """Returns a client only if it is certain, since a SIEM may block whatever stands here."""
        if self.peer and self.peer["certain"]:
            return _end(self.peer["address"], self.peer["port"])
        return _end(self.src or (self.address if self.type == "ban" else None), self.sport)

    @property
    def destination(self) -> RemoteEnd:
        if self.action == "connect" and self.target and not self.target.startswith("unix:"):
            address, _, port = self.target.partition(" ")[2].rpartition(":")
            return _end(address, int(port) if port.isascii() and port.isdigit() else None)
        return _end(self.dst or self.victim, self.dport or self.port)

    @property
    def rule(self) -> str:
        return self.msg or self.jail or self.danger or self.type


def facts_of(event: LoggedEvent) -> EventFacts:
    """People edit logs, so an event with an odd field still gives its type and time."""
    facts = EventFacts(datetime.now(UTC), str(event.get("type")), str(event.get("id", "")))
    for fields in ({"time": event.get("time"), "type": facts.type, "id": facts.id}, event):
        with contextlib.suppress(ValueError):
            facts = msgspec.convert(fields, EventFacts)
    return facts


def own_fields(event: LoggedEvent) -> dict[str, object]:
    """Returns the fields of its type, without the pairs, whose keys would swamp an index."""
    own: dict[str, Any] = {k: v for k, v in event.items() if k not in (*_ENVELOPE, "pairs")}
    if isinstance(params := own.get("params"), dict):
        own["params"] = [f"{name}={value}" for name, value in params.items()]
    return own


def without_gaps(fields: Mapping[str, object]) -> dict[str, object]:
    """Returns the fields without those that are null or empty, at any depth of mappings."""
    full = ((k, without_gaps(v) if isinstance(v, dict) else v) for k, v in fields.items())
    return {name: value for name, value in full if value not in (None, "", [], {})}
