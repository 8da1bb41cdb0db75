"""The schema that is made from the event types."""

import re
import typing

import pytest
from jsonschema import Draft202012Validator

from ebph.daemon.features import EVENTS
from ebph.events.schema import json_schema, name_of
from ebph.events.types import LoggedEvent
from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
ENVELOPE = {"id": "1", "time": "2026-01-02T03:04:05.678Z", "message": ""}
BAN = ENVELOPE | {"type": "ban", "address": "::2", "source": "a", "expires": None, "dry_run": False}


@pytest.mark.parametrize(
    ("event", "is_valid"),
    [
        (BAN, True),
        (BAN | {"a later field": 1}, True),
        (ENVELOPE | {"type": "a later type"}, True),
        (BAN | {"time": "yesterday"}, False),
        (BAN | {"expires": "tomorrow"}, False),
        (BAN | {"failures": -1}, False),
        (BAN | {"dry_run": "no"}, False),
        (ENVELOPE | {"type": "ban"}, False),
    ],
)
def test_it_checks_what_it_knows_and_allows_what_may_come(event, is_valid):
    Draft202012Validator.check_schema(schema := json_schema(EVENTS))
    assert Draft202012Validator(schema).is_valid(event) == is_valid


def test_the_manual_names_every_type():
    named = set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/events.md").read_text()))
    assert set(map(name_of, EVENTS)) - named == set()


def test_readers_look_only_for_fields_that_some_event_has():
    written = {field for type in EVENTS for field in type.__struct_fields__}
    read = typing.get_type_hints(LoggedEvent).keys()
    envelope = {"id", "time", "type", "message", "host", "machine_id"}
    assert read - written == {*envelope, "sha256", "technique", "held_back"}
