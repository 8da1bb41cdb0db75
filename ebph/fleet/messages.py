"""What hosts send each other: JSON with a `type` and a `version`. All of it is hostile input."""

import zlib
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ebph._errors import BadInput
from ebph._times import SECOND
from ebph.events.types import NamedPairs, Severity
from ebph.fleet.settings import LONGEST_SILENCE, NAME
from ebph.footprints.entries import Action
from ebph.footprints.footprint import ServiceKind

_T = TypeVar("_T")
VERSION = 1
MOST_IN_A_BATCH = 100
MOST_PORT_RANGES = 256
MOST_INCIDENT_ROWS = 2000
_LARGEST_UNPACKED = 16 << 20
_Name = Annotated[str, Meta(pattern=rf"\A{NAME}\Z")]
_Id = Annotated[str, Meta(pattern=r"\A[0-9A-Za-z_]{1,64}\Z")]
_Short = Annotated[str, Meta(max_length=128)]
_Text = Annotated[str, Meta(max_length=600)]
_Path = Annotated[str, Meta(max_length=20_000)]
_Time = Annotated[float, Meta(ge=0, le=2**35)]  # in seconds since 1970
_Count = Annotated[int, Meta(ge=0, le=2**62)]
_Port = Annotated[int, Meta(ge=0, le=65535)]


class Unreadable(BadInput):
    """A message is dropped. `kind` says which count it goes to."""

    def __init__(self, kind: Literal["malformed", "oversized", "newer"], reason: str) -> None:
        super().__init__(reason[:200])
        self.kind = kind


class _Versioned(Struct):
    """All that is read of a message before its version is known. New fields need no new one."""

    version: int


class FleetMessage(Struct, tag_field="type", kw_only=True):
    """The base of every message."""

    version: int = VERSION


class SharedBan(Struct, omit_defaults=True):
    """A ban by a jail, of a peer, or by a command. It is for ever if `expires` is None."""

    address: _Short
    reason: _Text
    added: _Time
    expires: _Time | None
    jail: _Short = ""
    protocols: Annotated[tuple[Annotated[int, Meta(ge=0, le=255)], ...], Meta(max_length=256)] = ()
    ports: Annotated[tuple[tuple[_Port, _Port], ...], Meta(max_length=MOST_PORT_RANGES)] = ()


class Unban(Struct, omit_defaults=True):
    """The early end of the sender's bans on an address: in one jail, or else all of them.

    An administrator's may be for `anyones` bans.
    """

    address: _Short
    time: _Time
    jail: _Short | None = None
    anyones: bool = False


class BanBatch(FleetMessage, tag="bans"):
    """Bans and unbans from the host that the subject names. By `sender` it knows its own."""

    sender: _Id
    bans: Annotated[list[SharedBan], Meta(max_length=MOST_IN_A_BATCH)] = []
    unbans: Annotated[list[Unban], Meta(max_length=MOST_IN_A_BATCH)] = []


class Heartbeat(FleetMessage, tag="heartbeat"):
    """A host's sign of life. `sender` tells two hosts of one name apart."""

    sender: _Id
    release: _Short
    machine_id: _Short | None
    silent_after: Annotated[float, Meta(ge=0, le=LONGEST_SILENCE / SECOND)]
    monitoring: bool
    filtering: bool
    high_incidents: _Count
    unlisted_incidents: _Count = 0
    is_stopping: bool = False


class SharedIncident(Struct):
    """An incident in a host's list."""

    id: _Id
    likeness: _Id
    severity: Severity
    title: _Text
    subject: _Text
    first: _Time
    last: _Time
    count: _Count
    accepted: bool


class IncidentList(FleetMessage, tag="incidents"):
    """All of a host's incidents. Each list replaces the last, so none is ever doubled."""

    incidents: Annotated[list[SharedIncident], Meta(max_length=MOST_INCIDENT_ROWS)]


class ServiceKey(Struct, frozen=True):
    """What a service is known by on every host. `name` is only for people."""

    kind: ServiceKind
    key: _Path
    name: _Text
    container: _Text | None = None

    def matches(self, other: "ServiceKey") -> bool:
        is_named_alike = self.container is not None and self.container == other.container
        return self.kind == other.kind and (self.key == other.key or is_named_alike)


class ProgramKey(Struct, frozen=True):
    """What a profile is known by on every host. Off the host's root, that is within a service."""

    exe: _Path
    unit: _Text | None
    is_on_host: bool


class _Dated(FleetMessage, kw_only=True):
    """An order bears its own time, so that a copy which is stored later cannot revive it."""

    time: _Time = 0


class Offer(_Dated, tag="training"):
    """A service's training, packed from a footprint's document and from a list of profiles'.

    With no footprint, it withdraws the last offer.
    """

    id: _Id
    origin: _Name
    service: ServiceKey
    footprint: bytes = b""
    programs: bytes = b""


class AccessLesson(Struct):
    """An accepted access, as in its `new_access` event."""

    event: _Id
    service: ServiceKey
    action: Action
    entry: _Path


class PairsLesson(Struct):
    """An accepted burst."""

    event: _Id
    burst: _Short
    service: ServiceKey | None
    program: ProgramKey
    pairs: NamedPairs


class SharedAcceptance(_Dated, tag="accept"):
    """All that an `accept` teaches, and the likenesses of its incident and of its high alerts."""

    id: _Id
    origin: _Name
    accesses: Annotated[list[AccessLesson], Meta(max_length=256)] = []
    bursts: Annotated[list[PairsLesson], Meta(max_length=256)] = []
    incident: _Id | None = None
    alerts: Annotated[list[_Id], Meta(max_length=256)] = []
    undo: bool = False


class Revocation(_Dated, tag="revoke"):
    """An order to drop all bans of the host `id`, and to take no more until `undo`."""

    id: _Name
    origin: _Name
    undo: bool = False


class SharedModule(FleetMessage, tag="module"):
    """The text of a signature module, as gzip. Its digest is in the subject."""

    packed: bytes


class Question(FleetMessage, tag="question"):
    """An administrator's request to one host, for a service's training or for an acceptance."""

    id: _Id
    wants: Literal["training", "accept"]
    about: _Text


class Refusal(FleetMessage, tag="refusal"):
    """A host's reason for not answering a question."""

    reason: _Text


# A later one of the same type and id replaces the earlier.
StandingOrder = Offer | SharedAcceptance | Revocation
Order = StandingOrder | BanBatch
Answer = Offer | SharedAcceptance | Refusal


def encode(message: Struct) -> bytes:
    return msgspec.json.encode(message)


def decode(data: bytes, type: Any, largest: int) -> Any:
    """Returns a message of this type or union. Raises Unreadable for anything else."""
    if len(data) > largest:
        raise Unreadable("oversized", f"it has over {largest} bytes")
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version == VERSION:
            return msgspec.json.decode(data, type=type)
    except (ValueError, RecursionError) as error:
        raise Unreadable("malformed", str(error)) from error
    if version > VERSION:
        raise Unreadable("newer", f"it is of version {version}, from a newer ebpH")
    raise Unreadable("malformed", f"there is no version {version}")


def pack(document: object) -> bytes:
    return zlib.compress(msgspec.json.encode(document))


def unpack(packed: bytes, type: type[_T]) -> _T:
    try:
        text = zlib.decompressobj().decompress(packed, _LARGEST_UNPACKED + 1)
        if len(text) <= _LARGEST_UNPACKED:
            return msgspec.json.decode(text, type=type)
    except (zlib.error, ValueError, RecursionError) as error:
        raise Unreadable("malformed", str(error)) from error
    raise Unreadable("oversized", f"it unpacks to over {_LARGEST_UNPACKED >> 20} MiB")


def as_text(text: str, longest: int = 600) -> str:
    """Returns the text as a message can hold it."""
    return text.encode(errors="backslashreplace").decode()[:longest]
