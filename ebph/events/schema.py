"""The JSON Schema of events.jsonl, made from the event types."""

from collections.abc import Sequence

import msgspec
from msgspec import UNSET, UnsetType

from ebph.events.types import Event, Time

_TECHNIQUE = r"^T\d{4}(\.\d{3})?$"


class _Envelope(msgspec.Struct):
    """One line of events.jsonl. Later releases may add types, fields and values."""

    id: str
    time: Time
    type: str
    message: str
    # An older release's events lack these.
    host: str | UnsetType = UNSET
    machine_id: str | UnsetType | None = UNSET


def _or_null(pattern: str) -> dict[str, object]:
    return {"anyOf": [{"type": "string", "pattern": pattern}, {"type": "null"}]}


def name_of(type: type[Event]) -> str:
    return str(type.__struct_config__.tag)


def json_schema(types: Sequence[type[Event]]) -> dict[str, object]:
    """Returns a schema that accepts an event of any other type too, as later releases add."""
    _, definitions = msgspec.json.schema_components([_Envelope, *types])
    envelope = definitions.pop(_Envelope.__name__)
    by_name = {name_of(type): definitions.pop(type.__name__) for type in types}
    # The log adds these fields. An older release's alerts lack them.
    for name, each in by_name.items():
        if "severity" in (fields := each["properties"]) and name != "incident":
            fields |= {"incident": {"type": "string"}, "technique": _or_null(_TECHNIQUE)}
            fields |= {"sha256": _or_null("^[0-9a-f]{64}$")} if "key" in fields else {}
    cases = [
        {"if": {"properties": {"type": {"const": name}}}, "then": {"$ref": f"#/$defs/{name}"}}
        for name in by_name
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **envelope,
        "title": "ebpH event",
        "allOf": cases,
        "$defs": by_name | definitions,
    }
