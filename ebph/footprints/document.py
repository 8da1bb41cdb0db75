"""A footprint as JSON, as it is saved and exported. docs/footprints.md describes the format."""

import contextlib
import ipaddress
import os
import string
from collections import Counter
from typing import Annotated, Literal, cast
from urllib.parse import quote, unquote

import msgspec
from msgspec import Meta, Struct

from ebph._errors import BadInput
from ebph.footprints.entries import (
    ANY,
    PRIVILEGES,
    PROTOCOLS,
    AccessEntry,
    Action,
    NetworkTarget,
    Reach,
    suffix_of,
)
from ebph.footprints.footprint import (
    MOST_ALIASES,
    MOST_NEVER_LEARNED,
    MOST_PROGRAMS,
    AcceptedEntry,
    Footprint,
    Identity,
    Known,
    ServiceKind,
    Status,
)
from ebph.kernel.loader.layout import const
from ebph.profiles.names import Stamp

FORMAT = "ebph-footprint"
VERSION = 1
MOST_ACCEPTANCES = 128
MOST_FILES = 16
_PLAIN = string.punctuation.replace("%", "") + " "
_Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Time = Annotated[int, Meta(ge=0, le=2**35)]
_Traits = Annotated[int, Meta(ge=0, le=const.TRAITS)]
_Text = Annotated[str, Meta(max_length=16384)]


class NewerFootprint(BadInput):
    """A later ebpH wrote the document."""


class _StoredEntry(Struct, omit_defaults=True):
    """An entry, with what one of the document's lists keeps beside it."""

    action: Action
    target: _Text
    reach: Reach = "exact"
    suffix: _Text = ANY
    traits: _Traits | None = None
    since: _Time = 0
    event: _Text = ""


class _Document(Struct):
    """The whole of version 1."""

    format: Literal["ebph-footprint"]
    version: Literal[1]
    kind: ServiceKind
    key: _Text
    name: _Text
    container: _Text | None
    status: Status
    since: _Time
    normal_since: _Time
    last_seen: _Time
    owner: _Number
    activity: _Number
    learning_began: _Number
    has_served: bool
    has_seen_start: bool
    alerts: _Number
    counts: dict[Action, _Number]
    entries: Annotated[list[_StoredEntry], Meta(max_length=const.MAX_ENTRIES)]
    never_learned: Annotated[list[_StoredEntry], Meta(max_length=MOST_NEVER_LEARNED)]
    accepted: Annotated[list[_StoredEntry], Meta(max_length=MOST_ACCEPTANCES)]
    novelties: Annotated[
        dict[_Text, Annotated[list[_Number], Meta(max_length=3)]], Meta(max_length=64)
    ]
    files: Annotated[dict[_Text, tuple[int, int, int]], Meta(max_length=MOST_FILES)]
    profiles: Annotated[list[_Text], Meta(max_length=MOST_PROGRAMS)]
    aliases: Annotated[list[_Text], Meta(max_length=MOST_ALIASES)]


_COPIED = (
    *("status", "since", "normal_since", "last_seen", "owner", "activity", "learning_began"),
    *("has_served", "has_seen_start", "alerts", "novelties", "aliases"),
)


def _quoted(text: str) -> str:
    return quote(os.fsencode(text), _PLAIN)


def _unquoted(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _stored(
    entry: AccessEntry, traits: int | None, since: int = 0, event: str = ""
) -> _StoredEntry:
    return _StoredEntry(
        entry.action,
        _quoted(entry.target),
        entry.reach,
        _quoted(entry.suffix),
        traits,
        since,
        event,
    )


def _is_valid(entry: AccessEntry) -> bool:
    os.fsencode(entry.target + entry.suffix)
    if entry.action == "privilege":
        return entry.target in PRIVILEGES and entry == AccessEntry(*entry[:2])
    if entry.is_path:
        is_suffix = entry.suffix in (ANY, suffix_of(f"a.{entry.suffix}"))
        is_whole = entry == AccessEntry(*entry[:2])
        return is_whole or (is_suffix and entry.reach != "exact" and entry.action != "exec")
    protocol, address, port = endpoint = NetworkTarget.parse(entry.target)
    return (
        entry.action in ("connect", "listen")
        and entry == AccessEntry(entry.action, str(endpoint))
        and protocol in PROTOCOLS
        and (address == ANY or str(ipaddress.ip_address(address)) == address.partition("%")[0])
        and (port == ANY or (str(int(port)) == port and 0 <= int(port) < const.ANY_PORT))
    )


def _entry(stored: _StoredEntry) -> AccessEntry:
    entry = AccessEntry(
        stored.action, _unquoted(stored.target), stored.reach, _unquoted(stored.suffix)
    )
    with contextlib.suppress(ValueError):
        if _is_valid(entry):
            return entry
    raise ValueError(f"{stored.target[:100]!r} is no target for {stored.action}")


def entry_as_text(exact: AccessEntry, traits: int) -> str:
    """Returns an event's `entry`."""
    return f"{traits} {_quoted(exact.target)}"


def entry_from_text(action: object, text: object) -> tuple[AccessEntry, int]:
    try:
        traits, _, target = str(text).partition(" ")
        stored = msgspec.convert(
            {"action": action, "target": target, "traits": int(traits)}, _StoredEntry
        )
        return _entry(stored), int(traits)
    except ValueError as error:
        raise BadInput(f"the event's entry cannot be read: {error}") from error


def to_document(footprint: Footprint) -> dict[str, object]:
    kind, key, name, container, _ = footprint.identity
    document = _Document(
        *("ebph-footprint", 1, kind, key, name, container),
        **{name: getattr(footprint, name) for name in _COPIED},
        counts=dict(footprint.counts),
        entries=[_stored(entry, *known) for entry, known in footprint.entries.items()],
        never_learned=[_stored(*each) for each in footprint.never_learned.items()],
        accepted=[
            _stored(entry, earlier, event=event) for event, entry, earlier in footprint.accepted
        ],
        files={_quoted(path): stamp[:3] for path, stamp in footprint.files.items()},
        profiles=sorted(footprint.profiles),
    )
    return cast(dict[str, object], msgspec.to_builtins(document))


def from_document(raw: object) -> Footprint:
    """Raises BadInput with the reason if this is no whole footprint."""
    version = raw.get("version") if isinstance(raw, dict) and raw.get("format") == FORMAT else None
    if isinstance(version, int) and version > VERSION:
        raise NewerFootprint(f"it is of version {version}, from a newer ebpH")
    try:
        document = msgspec.convert(raw, _Document)
        f"{document.key}{document.name}{document.container}".encode()
        return Footprint(
            Identity(document.kind, document.key, document.name, document.container),
            **{name: getattr(document, name) for name in _COPIED},
            counts=Counter(document.counts),
            entries={
                _entry(each): Known(each.traits or 0, each.since) for each in document.entries
            },
            never_learned={_entry(each): each.traits or 0 for each in document.never_learned},
            accepted=[
                AcceptedEntry(each.event, _entry(each), each.traits) for each in document.accepted
            ],
            files={_unquoted(path): Stamp(*stamp) for path, stamp in document.files.items()},
            profiles=set(document.profiles),
        )
    except ValueError as error:
        raise BadInput(str(error)) from error
