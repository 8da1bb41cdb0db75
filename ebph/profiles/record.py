"""The saved form of a profile, which is also what export writes. See docs/profiles.md."""

import base64
import functools
import hashlib
import json
import operator
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ebph._errors import BadInput
from ebph.kernel.loader.layout import const
from ebph.profiles.names import Name, Stamp
from ebph.profiles.pairs import Cells, Pairs

FORMAT = "ebph-profile"
VERSION = 3
_ADDED_IN_VERSION: dict[int, dict[str, Any]] = {
    2: {"ignored_calls": [], "episodes": "0", "surprises": []},
    3: {"trained_since": 0, "accepted": []},
}
MOST_ACCEPTANCES = 100
STATES = ("training", "frozen", "probation", "probation_frozen", "normal")
_COUNTS = ("train_count", "last_mod_count", "anomalies", "runs", "wait_left")
_CALL_IDS = frozenset(range(const.CALL_IDS))
_LATEST_TIME = 2**37
_T = TypeVar("_T")


class DamagedRecord(BadInput):
    pass


class UnusableRecord(BadInput):
    """Whole, but for another release or architecture."""


class Acceptance(NamedTuple):
    burst: str
    event: str
    time: int
    cells: Cells  # those that are normal only through acceptances


@dataclass(frozen=True)
class Record:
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


def to_document(record: Record) -> dict[str, Any]:
    body = {
        "arch": record.arch,
        "origin": _dump_name(record.origin),
        "unit": record.unit,
        "aliases": [[_dump_name(name), _dump_stamp(stamp)] for name, stamp in record.aliases],
        "files": {quote_from_bytes(path): _dump_stamp(s) for path, s in record.files.items()},
        "state": STATES[record.state],
        "was_normal": record.was_normal,
        "upgraded": record.upgraded,
        **{name: str(getattr(record, name)) for name in _COUNTS},
        "normal_since": record.normal_since,
        "last_run": record.last_run,
        "scattered": [[str(age), str(count)] for age, count in record.scattered],
        "episodes": str(record.episodes),
        "surprises": [[str(episode), peak] for episode, peak in record.surprises],
        "trained_since": record.trained_since,
        "accepted": list(map(_dump_acceptance, record.accepted)),
        "ignored_calls": list(record.pairs.ignored),
        "calls": list(record.pairs.calls),
        "pairs": base64.b64encode(zlib.compress(record.pairs.train + record.pairs.test)).decode(),
    }
    return {"format": FORMAT, "version": VERSION, "sha256": checksum(body), "profile": body}


def from_document(document: Any) -> Record:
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
        return _parse(functools.reduce(operator.or_, later, document["profile"]))
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error) as error:
        raise DamagedRecord(f"it has a missing or impossible field ({error})") from error


def checksum(body: Any) -> str:
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _parse(body: Any) -> Record:
    scattered = tuple((_number(age), _number(count)) for age, count in body["scattered"])
    if len(scattered) > const.SCATTER_BUCKETS:
        raise ValueError("too many anomaly buckets")
    limits = 1 << 64 - const.SURPRISE_EPISODE, 1 << const.SURPRISE_EPISODE
    surprises = tuple((_number(n, limits[0]), _number(p, limits[1])) for n, p in body["surprises"])
    if len(surprises) > const.SURPRISES:
        raise ValueError("too many surprises")
    return Record(
        arch=_typed(body["arch"], str),
        origin=_parse_name(body["origin"]),
        unit=None if body["unit"] is None else _typed(body["unit"], str),
        aliases=tuple((_parse_name(name), _parse_stamp(stamp)) for name, stamp in body["aliases"]),
        files={_parse_path(path): _parse_stamp(stamp) for path, stamp in body["files"].items()},
        state=STATES.index(body["state"]),
        was_normal=_typed(body["was_normal"], bool),
        upgraded=_typed(body["upgraded"], bool),
        normal_since=_number(body["normal_since"], _LATEST_TIME),
        last_run=_number(body["last_run"], _LATEST_TIME),
        scattered=scattered,
        pairs=_parse_pairs(body["calls"], body["pairs"], body["ignored_calls"]),
        episodes=_number(body["episodes"], limits[0]),
        surprises=surprises,
        trained_since=_number(body["trained_since"], _LATEST_TIME),
        accepted=tuple(map(_parse_acceptance, _typed(body["accepted"], list))),
        **{name: _number(body[name], 2**63) for name in _COUNTS},
    )


def _typed(value: Any, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _number(value: Any, limit: int = 2**64) -> int:
    """Wide numbers are written as strings, which tools that read JSON as doubles leave intact."""
    number = int(value) if isinstance(value, str) else _typed(value, int)
    if not 0 <= number < limit:
        raise ValueError("a number is out of range")
    return number


def _dump_acceptance(acceptance: Acceptance) -> dict[str, Any]:
    cells = [[*cell, distances] for cell, distances in acceptance.cells.items()]
    return acceptance._asdict() | {"cells": cells}


def _parse_acceptance(fields: Any) -> Acceptance:
    cells = {
        (_number(call, const.CALL_IDS), _number(earlier, const.CALL_IDS)): _number(distances, 256)
        for call, earlier, distances in fields["cells"]
    }
    burst, event = _typed(fields["burst"], str), _typed(fields["event"], str)
    return Acceptance(burst, event, _number(fields["time"], _LATEST_TIME), cells)


def _dump_stamp(stamp: Stamp) -> str:
    return ":".join(map(str, stamp))


def _parse_stamp(text: str) -> Stamp:
    limits = (2**64, 2**64, 2**64, 2**32, 2**32)
    return Stamp(*(_number(*pair) for pair in zip(text.split(":"), limits, strict=True)))


def _dump_name(name: Name) -> dict[str, Any]:
    return {
        "path": quote_from_bytes(name.path),
        "root": str(name.root),
        "domain": str(name.domain),
        "flags": name.flags,
        "stamp": _dump_stamp(name.stamp),
    }


def _parse_name(fields: Any) -> Name:
    numbers = (_number(fields[field]) for field in ("root", "domain", "flags"))
    root, domain, flags = numbers
    return Name(root, domain, flags, _parse_stamp(fields["stamp"]), _parse_path(fields["path"]))


def _parse_path(text: str) -> bytes:
    path = unquote_to_bytes(_typed(text, str))
    if len(path) >= const.PATH_BYTES or b"\0" in path:
        raise ValueError("a path is too long or holds a NUL")
    return path


def _parse_pairs(listed: Any, packed: str, left_out: Any) -> Pairs:
    calls, ignored = tuple(_typed(listed, list)), tuple(_typed(left_out, list))
    every = calls + ignored
    if set(map(type, every)) - {int} or len(_CALL_IDS.intersection(every)) != len(every):
        raise ValueError("a call is unknown or listed twice")
    size = len(calls) ** 2
    both = zlib.decompressobj().decompress(base64.b64decode(packed, validate=True), 2 * size + 1)
    if len(both) != 2 * size:
        raise ValueError("the pairs do not fit the calls")
    return Pairs(calls, both[:size], both[size:], ignored)
