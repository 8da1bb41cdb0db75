"""The saved form of a profile, which is also what export writes. See docs/profiles.md."""

import functools
import hashlib
import json
import operator
import zlib
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypedDict
from urllib.parse import quote_from_bytes, unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from ebph._errors import BadInput
from ebph.kernel.loader.layout import const
from ebph.profiles.names import Name, Stamp
from ebph.profiles.pairs import Cells, Pairs

FORMAT = "ebph-profile"
VERSION = 3
_ADDED_IN_VERSION: dict[int, dict[str, object]] = {
    2: {"ignored_calls": [], "episodes": "0", "surprises": []},
    3: {"trained_since": 0, "accepted": []},
}
MOST_ACCEPTANCES = 100
MOST_NEVER_LEARNED = 4096  # cells
STATES = ("training", "frozen", "probation", "probation_frozen", "normal")
_COUNTS = ("train_count", "last_mod_count", "anomalies", "runs", "wait_left")
_LATEST_TIME = 2**37


class DamagedRecord(BadInput):
    """A document is not a whole profile."""


class UnusableRecord(BadInput):
    """A document is whole, but is for another release or architecture."""


class Acceptance(NamedTuple):
    """A burst that an administrator has accepted, kept so that this can be undone."""

    burst: str
    event: str
    time: int
    cells: Cells  # those that are normal only through acceptances


@dataclass(frozen=True)
class Record:
    """A whole profile outside the kernel, as it is saved, exported and imported."""

    arch: str
    origin: Name
    unit: str | None
    aliases: tuple[tuple[Name, Stamp], ...]
    files: dict[bytes, Stamp]
    state: int
    was_normal: bool
    upgraded: bool
    train_count: int
    last_mod_count: int
    anomalies: int
    runs: int
    wait_left: int
    normal_since: int
    last_run: int
    scattered: tuple[tuple[int, int], ...]
    pairs: Pairs
    episodes: int = 0
    surprises: tuple[tuple[int, int], ...] = ()
    trained_since: int = 0
    accepted: tuple[Acceptance, ...] = ()
    never_learned: Cells = field(default_factory=dict)
    moved_to: Name | None = None  # its latest version, if that has another path
    run_by: bytes = b""
    in_container: bool = False


class ProfileDocument(TypedDict):
    """A profile's file, with a checksum of `profile`."""

    format: str
    version: int
    sha256: str
    profile: dict[str, object]


# A wide number is written as a string, which tools that read JSON as doubles leave intact.
_Wide = int | str
_Time = Annotated[int, Meta(ge=0, lt=_LATEST_TIME)]
_Call = Annotated[int, Meta(ge=0, lt=const.CALL_IDS)]
_Byte = Annotated[int, Meta(ge=0, le=255)]
_SavedCells = list[tuple[_Call, _Call, _Byte]]
_Peak = Annotated[int, Meta(ge=0, lt=1 << const.SURPRISE_EPISODE)]


class _SavedName(Struct):
    """A Name as it is saved."""

    path: str
    root: _Wide
    domain: _Wide
    flags: _Wide
    stamp: str


class _SavedAcceptance(Struct):
    """An Acceptance as it is saved."""

    burst: str
    event: str
    time: _Time
    cells: _SavedCells


class _SavedProfile(Struct, omit_defaults=True):
    """The `profile` of a document."""

    arch: str
    origin: _SavedName
    unit: str | None
    aliases: list[tuple[_SavedName, str]]
    files: dict[str, str]
    state: str
    was_normal: bool
    upgraded: bool
    train_count: _Wide
    last_mod_count: _Wide
    anomalies: _Wide
    runs: _Wide
    wait_left: _Wide
    normal_since: _Time
    last_run: _Time
    scattered: Annotated[list[tuple[_Wide, _Wide]], Meta(max_length=const.SCATTER_BUCKETS)]
    episodes: _Wide
    surprises: Annotated[list[tuple[_Wide, _Peak]], Meta(max_length=const.SURPRISES)]
    trained_since: _Time
    accepted: list[_SavedAcceptance]
    ignored_calls: tuple[_Call, ...]
    calls: tuple[_Call, ...]
    pairs: bytes
    never_learned: Annotated[_SavedCells, Meta(max_length=MOST_NEVER_LEARNED)] = []
    moved_to: _SavedName | None = None
    run_by: str = ""
    in_container: bool = False


def to_document(record: Record) -> ProfileDocument:
    saved = _SavedProfile(
        arch=record.arch,
        origin=_dump_name(record.origin),
        unit=record.unit,
        aliases=[(_dump_name(name), _dump_stamp(stamp)) for name, stamp in record.aliases],
        files={quote_from_bytes(path): _dump_stamp(s) for path, s in record.files.items()},
        state=STATES[record.state],
        was_normal=record.was_normal,
        upgraded=record.upgraded,
        normal_since=record.normal_since,
        last_run=record.last_run,
        scattered=[(str(age), str(count)) for age, count in record.scattered],
        episodes=str(record.episodes),
        surprises=[(str(episode), peak) for episode, peak in record.surprises],
        trained_since=record.trained_since,
        accepted=list(map(_dump_acceptance, record.accepted)),
        never_learned=_dump_cells(record.never_learned),
        moved_to=_dump_name(record.moved_to) if record.moved_to else None,
        run_by=quote_from_bytes(record.run_by),
        in_container=record.in_container,
        ignored_calls=record.pairs.ignored,
        calls=record.pairs.calls,
        pairs=zlib.compress(record.pairs.train + record.pairs.test),
        **{name: str(getattr(record, name)) for name in _COUNTS},
    )
    body = msgspec.to_builtins(saved)
    return {"format": FORMAT, "version": VERSION, "sha256": checksum(body), "profile": body}


def from_document(document: object) -> Record:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DamagedRecord("it is not an ebpH profile")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise UnusableRecord(f"it has format version {version}; upgrade ebpH to read it")
    if version not in (1, *_ADDED_IN_VERSION) or document.get("sha256") != checksum(
        document.get("profile")
    ):
        raise DamagedRecord("its checksum does not match")
    try:
        later = (fields for since, fields in _ADDED_IN_VERSION.items() if since > version)
        body = functools.reduce(operator.or_, later, document["profile"])
        return _parse(msgspec.convert(body, _SavedProfile))
    except (KeyError, TypeError, ValueError, msgspec.ValidationError, zlib.error) as error:
        raise DamagedRecord(f"it has a missing or impossible field ({error})") from error


def checksum(body: object) -> str:
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _parse(saved: _SavedProfile) -> Record:
    most_episodes = 1 << 64 - const.SURPRISE_EPISODE
    return Record(
        arch=saved.arch,
        origin=_parse_name(saved.origin),
        unit=saved.unit,
        aliases=tuple((_parse_name(name), _parse_stamp(stamp)) for name, stamp in saved.aliases),
        files={_parse_path(path): _parse_stamp(stamp) for path, stamp in saved.files.items()},
        state=STATES.index(saved.state),
        was_normal=saved.was_normal,
        upgraded=saved.upgraded,
        normal_since=saved.normal_since,
        last_run=saved.last_run,
        scattered=tuple((_wide(age), _wide(count)) for age, count in saved.scattered),
        pairs=_parse_pairs(saved.calls, saved.pairs, saved.ignored_calls),
        episodes=_wide(saved.episodes, most_episodes),
        surprises=tuple((_wide(n, most_episodes), peak) for n, peak in saved.surprises),
        trained_since=saved.trained_since,
        accepted=tuple(map(_parse_acceptance, saved.accepted)),
        never_learned=_parse_cells(saved.never_learned),
        moved_to=_parse_name(saved.moved_to) if saved.moved_to else None,
        run_by=_parse_path(saved.run_by),
        in_container=saved.in_container,
        **{name: _wide(getattr(saved, name), 2**63) for name in _COUNTS},
    )


def _wide(value: _Wide, limit: int = 2**64) -> int:
    """Returns a saved number, checked against `limit`. msgspec can bound none past 63 bits."""
    if not 0 <= (number := int(value)) < limit:
        raise ValueError("a number is out of range")
    return number


def _dump_cells(cells: Cells) -> _SavedCells:
    return [(*cell, distances) for cell, distances in cells.items()]


def _parse_cells(saved: _SavedCells) -> Cells:
    return {(call, earlier): distances for call, earlier, distances in saved}


def _dump_acceptance(acceptance: Acceptance) -> _SavedAcceptance:
    burst, event, time, cells = acceptance
    return _SavedAcceptance(burst, event, time, _dump_cells(cells))


def _parse_acceptance(saved: _SavedAcceptance) -> Acceptance:
    return Acceptance(saved.burst, saved.event, saved.time, _parse_cells(saved.cells))


def _dump_stamp(stamp: Stamp) -> str:
    return ":".join(map(str, stamp))


def _parse_stamp(text: str) -> Stamp:
    limits = (2**64, 2**64, 2**64, 2**32, 2**32)
    return Stamp(*(_wide(*pair) for pair in zip(text.split(":"), limits, strict=True)))


def _dump_name(name: Name) -> _SavedName:
    (flags, path), stamp = name.joined(), _dump_stamp(name.stamp)
    return _SavedName(quote_from_bytes(path), str(name.root), str(name.domain), flags, stamp)


def _parse_name(saved: _SavedName) -> Name:
    root, domain, flags = map(_wide, (saved.root, saved.domain, saved.flags))
    return Name.of_joined(root, domain, flags, _parse_stamp(saved.stamp), _parse_path(saved.path))


def _parse_path(text: str) -> bytes:
    path = unquote_to_bytes(text)
    if len(path) >= const.PATH_BYTES or b"\0" in path:
        raise ValueError("a path is too long or holds a NUL")
    return path


def _parse_pairs(calls: tuple[int, ...], packed: bytes, ignored: tuple[int, ...]) -> Pairs:
    if len({*calls, *ignored}) != len(calls) + len(ignored):
        raise ValueError("a call is listed twice")
    size = len(calls) ** 2
    both = zlib.decompressobj().decompress(packed, 2 * size + 1)
    if len(both) != 2 * size:
        raise ValueError("the pairs do not fit the calls")
    return Pairs(calls, both[:size], both[size:], ignored)
