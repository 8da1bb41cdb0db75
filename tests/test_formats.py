"""Properties of every parser and stored format. These need no kernel."""

import json
import re
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput, Failure
from ebph._text import decode, printable
from ebph._times import format_duration, parse_duration
from ebph.daemon.features import SCHEMA
from ebph.events.reader import EventReader
from ebph.profiles import acceptance, record
from ebph.profiles.context import socket_address
from ebph.profiles.names import Name, Stamp
from ebph.profiles.pairs import Pairs
from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.host_only, pytest.mark.beside]

U32, U63, U64 = (st.integers(0, 2**bits - 1) for bits in (32, 63, 64))
PATHS = st.binary(max_size=40).map(lambda path: b"/" + path.replace(b"\0", b""))
STAMPS = st.builds(Stamp, U64, U64, U64, U32, U32)
NAMES = st.builds(Name, U64, U64, st.integers(0, 15), STAMPS, PATHS)


@st.composite
def pairs(draw):
    calls = draw(st.lists(st.integers(0, 2047), unique=True, max_size=8))
    ignored = tuple(calls.pop() for _ in range(draw(st.integers(0, len(calls) // 2))))
    matrix = st.binary(min_size=len(calls) ** 2, max_size=len(calls) ** 2)
    return Pairs(tuple(calls), draw(matrix), draw(matrix), ignored)


CELLS = st.dictionaries(st.tuples(*[st.integers(0, 2047)] * 2), st.integers(1, 255), max_size=4)
RECORDS = st.builds(
    record.Record,
    origin=NAMES,
    aliases=st.lists(st.tuples(NAMES, STAMPS), max_size=3).map(tuple),
    files=st.dictionaries(PATHS, STAMPS, max_size=3),
    state=st.integers(0, 4),
    scattered=st.lists(st.tuples(U64, U64), max_size=16).map(tuple),
    pairs=pairs(),
    normal_since=U32,
    last_run=U32,
    episodes=U32,
    trained_since=U32,
    accepted=st.lists(st.builds(record.Acceptance, time=U32, cells=CELLS), max_size=2).map(tuple),
    surprises=st.lists(st.tuples(U32, st.integers(0, 2040)), max_size=4).map(tuple),
    **dict.fromkeys(["train_count", "last_mod_count", "anomalies", "runs", "wait_left"], U63),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(RECORDS)
def test_a_record_survives_being_written_and_reindented(original):
    text = json.dumps(record.to_document(original), indent=2, sort_keys=True)
    assert record.from_document(json.loads(text)) == original


@given(RECORDS, st.data())
def test_a_changed_byte_is_noticed_or_harmless(original, data):
    content = bytearray(json.dumps(record.to_document(original)).encode())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        loaded = record.from_document(json.loads(content))
    except (ValueError, BadInput):
        return
    assert loaded == original


@given(RECORDS, JSON, st.data())
def test_any_field_with_a_valid_checksum_is_refused_or_usable(original, value, data):
    document = record.to_document(original)
    document["profile"][data.draw(st.sampled_from(sorted(document["profile"])))] = value
    try:
        loaded = record.from_document(document | {"sha256": record.checksum(document["profile"])})
    except record.DamagedRecord:
        return
    assert record.from_document(record.to_document(loaded)) == loaded


@given(CELLS)
def test_an_events_pairs_read_back(cells):
    assert (
        acceptance.cells_of([{"pairs": json.loads(json.dumps(acceptance.named(cells)))}]) == cells
    )


@given(JSON)
def test_damaged_pairs_in_an_event_are_refused(pairs):
    try:
        assert acceptance.cells_of([{"id": "1", "pairs": pairs}]) == {}
    except Failure as error:
        assert "cannot be read" in str(error)


@given(st.sampled_from([0, 1, 2, 10]), st.binary(max_size=126))
def test_any_socket_address_is_text_or_nothing(family, rest):
    text = socket_address(family.to_bytes(2, sys.byteorder) + rest)
    assert (text is None) == (len(rest) < {0: 999, 1: 1, 2: 6, 10: 22}[family])
    assert (text or "").encode().decode() == (text or "")


@given(st.integers(0, 10**12))
def test_durations_read_back(milliseconds):
    assert parse_duration(format_duration(milliseconds * 10**6)) == milliseconds * 10**6


@pytest.mark.parametrize("text", ["10", "-1s", "1 week", "1e3s", "", "10M", "\u0663s", "99999d"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match=r"duration|forever"):
        parse_duration(text)


@given(st.binary())
def test_any_bytes_become_one_harmless_line(raw):
    assert printable(decode(raw)).isprintable()
    assert json.loads(json.dumps(decode(raw), ensure_ascii=False).encode()) == decode(raw)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("profiles:\n  normal_wiat: 1d", r"f:2: .*did you mean 'profiles.normal_wait'"),
        ("\n\nprofile: {}", r"f:3: .*did you mean 'profiles'"),
        ("profiles: {delay_factor: 1}", r"f:1: .*did you mean 'response.delay_factor'"),
        ("profiles:\n  normal_wait: 7", r"f:2: profiles.normal_wait: '7' is not a duration"),
        ("response:\n  deny_exec_lfc: 0", r"f:2: .*from 1 to 128, or never"),
        ("log:\n  keep:\n", r"f:2: log.keep: the value is missing"),
        ("log:\n  keep: 1\n  keep: 2", r"f:3: 'keep' is already set on line 2"),
        ("log:\n\tkeep: 1", r"f:2: .*indent with spaces"),
        ("programs:\n- exe: /a\n  mdoe: report", r"f:3: .*did you mean 'mode'"),
        ("programs:\n- {mode: ignore}", r"f:2: .*needs `exe` or `unit`"),
        ("programs:\n- {exe: nginx}", r"f:2: .*not a full path"),
        ("programs:\n- {unit: 'a@*'}", r"f:2: .*exact name"),
        ("- 1", r"f:1: expected `key: value`"),
    ],
)
def test_configuration_errors_give_file_line_and_remedy(text, message):
    with pytest.raises(BadInput, match=message):
        SCHEMA.parse(text.encode(), "f")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_configuration_as_editors_save_it(encoding):
    text = "# note\r\nprofiles:\r\n  anomaly_limit: 010\r\nresponse:\r\nprograms:\r\n"
    assert SCHEMA.parse(text.encode(encoding), "f") == SCHEMA.defaults() | {
        "profiles.anomaly_limit": 10
    }


@given(
    st.binary(max_size=60) | st.text('profiles:{}[]&*!|>-?, \n"\\U0', max_size=40).map(str.encode)
)
def test_any_configuration_is_read_or_refused_cleanly(content):
    try:
        assert SCHEMA.parse(content, "f").keys() == SCHEMA.settings.keys()
    except BadInput as error:
        assert str(error).startswith("f:")


@given(
    st.sampled_from(sorted(SCHEMA.settings)), JSON | st.sampled_from(["never", "1.5", "3h", "on"])
)
def test_what_set_accepts_get_gives_back_as_valid_yaml(key, value):
    try:
        changed = SCHEMA.with_value(SCHEMA.defaults(), key, value)
    except BadInput:
        return
    assert SCHEMA.parse(yaml.safe_dump(SCHEMA.show(changed)).encode(), "f") == changed


def test_the_manual_lists_every_setting_and_its_examples_are_valid():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    for key, setting in SCHEMA.settings.items():
        default = re.sub("[\"']", "", json.dumps(setting.kind.show(setting.default)))
        assert f"| `{key}` | `{default}` | {setting.help} |" in page
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
            assert SCHEMA.parse(example.encode(), page.name)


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
