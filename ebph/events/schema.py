"""The JSON Schema of events.jsonl, made from the event types."""

from collections.abc import Sequence

import msgspec
from msgspec import UNSET, UnsetType

from ebph.events.types import Event, Time


class _Envelope(msgspec.Struct):
    """One line of events.jsonl. Later releases may add types, fields and values."""

    id: str
    time: Time
    type: str
    message: str
    # An older release's events lack these.
    host: str | UnsetType = UNSET
    machine_id: str | UnsetType | None = UNSET


def name_of(type: type[Event]) -> str:
    return str(type.__struct_config__.tag)


def json_schema(types: Sequence[type[Event]]) -> dict[str, object]:
    """Returns a schema that accepts an event of any other type too, as later releases add."""
    _, definitions = msgspec.json.schema_components([_Envelope, *types])
    envelope = definitions.pop(_Envelope.__name__)
    by_name = {name_of(type): definitions.pop(type.__name__) for type in types}
    # The log adds this field. An older release's alerts lack it.
    for each in by_name.values():
        if "severity" in each["properties"]:
            each["properties"].setdefault("incident", {"type": "string"})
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
