"""A profile's saved form: reading it back, damage, and the earlier formats."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.profiles import record
from ebph.profiles.names import Name, Stamp
from ebph.profiles.pairs import Pairs
from tests.support.harness import REPOSITORY
from tests.support.strategies import CELLS, JSON

pytestmark = pytest.mark.host_only
U32, U63, U64 = (st.integers(0, 2**bits - 1) for bits in (32, 63, 64))
PATHS = st.binary(max_size=40).map(lambda path: b"/" + path.replace(b"\0", b""))
STAMPS = st.builds(Stamp, U64, U64, U64, U32, U32)
NAMES = st.builds(
    Name, U64, U64, st.integers(0, 15), STAMPS, PATHS, st.sampled_from([b"", b"sh", b"\xff"])
)


@st.composite
def pairs(draw):
    calls = draw(st.lists(st.integers(0, 2047), unique=True, max_size=8))
    ignored = tuple(calls.pop() for _ in range(draw(st.integers(0, len(calls) // 2))))
    matrix = st.binary(min_size=len(calls) ** 2, max_size=len(calls) ** 2)
    return Pairs(tuple(calls), draw(matrix), draw(matrix), ignored)


RECORDS = st.builds(
    record.Record,
    origin=NAMES,
    moved_to=st.none() | NAMES,
    run_by=PATHS,
    in_container=st.booleans(),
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


@pytest.mark.beside
@given(RECORDS)
def test_a_record_survives_being_written_and_reindented(original):
    text = json.dumps(record.to_document(original), indent=2, sort_keys=True)
    assert record.from_document(json.loads(text)) == original


@pytest.mark.beside
@given(RECORDS, st.data())
def test_a_changed_byte_is_noticed_or_harmless(original, data):
    content = bytearray(json.dumps(record.to_document(original)).encode())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        loaded = record.from_document(json.loads(content))
    except (ValueError, BadInput):
        return
    assert loaded == original


@pytest.mark.beside
@given(RECORDS, JSON, st.data())
def test_any_field_with_a_valid_checksum_is_refused_or_usable(original, value, data):
    document = record.to_document(original)
    document["profile"][data.draw(st.sampled_from(sorted(document["profile"])))] = value
    try:
        loaded = record.from_document(document | {"sha256": record.checksum(document["profile"])})
    except record.DamagedRecord:
        return
    assert record.from_document(record.to_document(loaded)) == loaded


def test_a_profile_saved_in_format_2_reads_whole():
    document = json.loads((REPOSITORY / "tests/data" / "profile-v2.json").read_text())
    loaded = record.from_document(document)
    assert (loaded.episodes, loaded.surprises, loaded.pairs.ignored) == (21, ((0, 76),), (202,))
    assert (loaded.train_count, len(loaded.pairs.calls)) == (631, len(document["profile"]["calls"]))


def test_a_profile_saved_in_format_3_reads_whole():
    document = json.loads((REPOSITORY / "tests/data" / "profile-v3.json").read_text())
    loaded = record.from_document(document)
    assert loaded.normal_since - loaded.trained_since == 7 * 86400
    assert [(each.event, each.cells) for each in loaded.accepted] == [("fe4a4f4b0245", {(1, 1): 1})]
