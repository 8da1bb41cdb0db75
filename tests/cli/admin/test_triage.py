"""ebph-admin schema and explain, against a real alert. tests/profiles/ covers the rest."""

import json

import pytest

from tests.support.harness import command, event_validators

pytestmark = pytest.mark.host_only


def test_the_schema_is_printed_and_refuses_a_broken_event(alarm):
    validator, event = event_validators()[0], alarm()
    assert json.loads(command("ebph-admin", "schema").stdout) == validator.schema
    validator.check_schema(validator.schema)
    assert validator.is_valid(event)
    assert validator.is_valid({"id": "1", "time": event["time"], "type": "later", "message": ""})
    # An older release's events lack these.
    later = {"incident", "service", "trigger", "why", "unexplained"}
    for field in event.keys() - later - {"host", "machine_id", "sha256", "technique"}:
        assert not validator.is_valid({name: event[name] for name in event if name != field}), field


def test_an_event_that_was_edited_by_hand_is_still_explained(ebph, alarm):
    written, edited = ebph.paths.events, alarm() | {"id": "edited", "pid": "REDACTED"}
    with written.open("a") as log:
        print(json.dumps(edited), file=log)
    assert "PID REDACTED:" in ebph.admin("explain", "edited").stdout
    written.unlink()  # The schema would refuse that line.
