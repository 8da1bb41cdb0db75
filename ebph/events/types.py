"""What an event is: as a feature makes one, and as it is read back from the logs.

An event type's docstring and annotations become its part of the JSON Schema, which is public.
"""

from collections.abc import Container
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, Required, TypedDict

from msgspec import Meta, Struct

Severity = Literal["low", "high"]
SEVERITIES = ("low", "high")
Trigger = Literal["request", "signal", "start", "job", "login", "failing_peer", "load"]
Resource = Literal["ring", "log", "names", "profiles", "tiles", "bans", "worker"]
Count = Annotated[int, Meta(ge=0)]
Time = Annotated[
    str,
    Meta(
        extra_json_schema={
            "format": "date-time",
            "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$",
        }
    ),
]
BurstId = Annotated[
    str | None, Meta(description="The same in all events of one burst of anomalies.")
]
NamedPairs = dict[str, dict[str, list[Annotated[int, Meta(ge=1, le=8)]]]]


class Event(Struct, tag_field="type"):
    """The base of every event type, whose `tag` is its name. The log adds the envelope."""


class Started(Event, tag="start"):
    """The daemon started."""

    version: str
    pid: Count
    uid: Count
    login_uid: Count | None


class Stopped(Event, tag="stop"):
    """The daemon stopped."""


class CommandGiven(Event, tag="command"):
    """An API call that changes something."""

    command: str
    params: dict[str, bool | int | str]
    error: str | None
    pid: Count
    uid: Count
    login_uid: Count | None


class RolledBack(Event, tag="rollback"):
    """Settings on trial were not confirmed."""


class Warned(Event, tag="warning"):
    """Something was lost, damaged or not saved."""


class Crowded(Event, tag="crowded"):
    """A program or a user went over its share of something that all share."""

    resource: Resource
    source: Annotated[str | None, Meta(description="A program, service, signature or jail.")]
    uid: Count | None
    count: Annotated[Count, Meta(description="How much of its own that cost it.")]


DAEMON_EVENTS = (CommandGiven, Started, Stopped, RolledBack, Warned, Crowded)


class Parent(TypedDict):
    """An ancestor of a process."""

    pid: Count
    comm: str
    exe: str | None


class Peer(TypedDict):
    """The client that a process was serving, and whether that is certain."""

    address: str | None
    port: Count | None
    local_port: Count | None
    certain: bool
    doubt: str | None
    via: NotRequired[Annotated[str, Meta(description="The proxy on this host that it came by.")]]
    request: NotRequired[Annotated[str, Meta(description="The method and the path.")]]
    suspects: NotRequired[Annotated[list[str], Meta(description="Addresses, if it is uncertain.")]]


class Touched(TypedDict):
    """The path or the address that a call was given."""

    call: str
    path: NotRequired[str]
    address: NotRequired[str]


class TopSource(TypedDict):
    """A sender in a flood, and its share of a sample."""

    address: str
    share: float


class LoggedEvent(TypedDict, total=False):
    """A line of events.jsonl, with the fields that readers look at.

    Any release may have written it, so it may lack some of its type's fields, and may have others.
    """

    id: str
    time: Required[str]
    type: Required[str]
    message: str
    host: str
    machine_id: str | None
    severity: Severity
    burst: str | None
    dry_run: bool
    incident: str
    why: str
    trigger: Trigger | None
    technique: str | None
    # These name a program and a process.
    key: str
    comm: str
    exe: str
    sha256: str | None
    pid: int
    tid: int
    uid: int
    user: str | None
    unit: str | None
    container: str | None
    command_line: list[str] | None
    parents: list[Parent]
    parent_exe: str
    peer: Peer | None
    # These describe an anomaly.
    began: str
    sequence: list[str]
    unexpected: list[int]
    unexplained: list[str]
    score: int
    touched: list[Touched]
    pairs: NamedPairs
    pairs_complete: bool
    # These describe an access.
    service: str | None
    action: str
    danger: str | None
    refused: bool
    method: str | None
    count: int
    target: str
    given: str | None
    entry: str
    # These come from the network's side.
    address: str
    jail: str
    lines: list[str]
    vector: str
    victim: str | None
    top_sources: list[TopSource]
    sid: int
    msg: str
    classtype: str | None
    src: str
    dropped: bool
    # These are of other types.
    file: str
    cause: str
    alert: str
    title: str
    name: str
    last_seen: str
    # The notifier adds this, which is in no log.
    held_back: int


# For a result's field. People edit logs, so msgspec must not refuse an answer over one odd value.
if TYPE_CHECKING:
    UncheckedEvent = LoggedEvent
else:
    UncheckedEvent = dict


def is_alert(event: LoggedEvent) -> bool:
    return "severity" in event and event.get("type") != "incident"


def is_severe_enough(event: LoggedEvent, least: str, types: Container[str] | None = None) -> bool:
    """Returns whether it is an alert of this severity or more.

    An incident's event repeats its alert's news, so it counts only if `types` names it.
    """
    is_wanted = is_alert(event) or event.get("type") in (types or ())
    return is_wanted and event.get("severity") in ("high", least)
