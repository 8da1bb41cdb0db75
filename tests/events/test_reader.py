"""Reading events.jsonl while it is written and rotated."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.events.reader import EventReader

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.lists(st.sampled_from(["write", "half", "junk", "rotate", "read"]), max_size=30))
def test_the_event_reader_gives_each_event_once_in_order(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("log") / "events.jsonl"
    path.touch()
    reader, written, seen, rotations = EventReader(path, from_start=True), 0, [], 0
    for step in [*steps, "read"]:
        line = json.dumps({"time": "", "type": "x", "n": written}).encode() + b"\n"
        with path.open("ab", buffering=0) as file:
            if step in ("write", "half"):
                file.write(line[:9])
                seen += reader.read() if step == "half" else []
                file.write(line[9:])
                written += 1
            elif step == "junk":
                file.write(b"\xff{[\n")
        if step == "rotate":
            for age in range(rotations, -1, -1):
                path.with_name(path.name + (f".{age}" if age else "")).rename(f"{path}.{age + 1}")
            rotations += 1
            path.touch()
        elif step == "read":
            seen += reader.read()
    assert [event["n"] for event in seen] == list(range(written))
