"""The store of the list entries that were added at run time."""

import sqlite3
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._addresses import parse_span
from ebph._errors import Failure
from ebph.firewall.entries import EntryStore, ListEntry, as_row
from ebph.firewall.runtime_lists import _for_the_kernel
from tests.support.harness import REPOSITORY
from tests.support.network import FAR
from tests.support.strategies import spans

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
prefixes = spans.map(lambda span: next(span.prefixes()))
entries = st.builds(
    ListEntry,
    st.sampled_from(["allow", "block"]),
    prefixes,
    st.none() | st.text(),
    st.booleans(),
    st.floats(0, 2e9),
    st.none() | st.floats(3e9, 5e9),
)


@given(st.lists(entries, max_size=5, unique_by=lambda entry: entry[:2]))
def test_stored_entries_come_back_as_they_were(tmp_path_factory, saved):
    path = tmp_path_factory.mktemp("state") / "lists.sqlite"
    EntryStore(path, pytest.fail).change(added=map(as_row, saved))
    assert set(EntryStore(path, pytest.fail).in_force(2e9)) == set(saved)


def test_format_version_1_opens(tmp_path):
    path = tmp_path / "lists.sqlite"
    sqlite3.connect(path).executescript((REPOSITORY / "tests/data/lists-v1.sql").read_text())
    assert set(EntryStore(path, pytest.fail).in_force(0)) == {
        ListEntry("allow", parse_span("2001:db8::/48"), None, False, 1.7e9, None),
        ListEntry("block", parse_span("198.51.100.7"), "scanning", True, 1.7e9, 1.7e9 + 600),
    }


def test_a_damaged_store_is_set_aside_and_a_newer_one_left_alone(tmp_path):
    path, warnings = tmp_path / "lists.sqlite", []
    entry = ListEntry("block", parse_span(FAR[4]), None, False, 0, None)
    path.write_bytes(b"rubbish" * 1000)
    EntryStore(path, warnings.append).change(added=[as_row(entry)])
    (aside,) = tmp_path.glob("*.damaged-*")
    assert aside.read_bytes() == b"rubbish" * 1000 and str(aside) in warnings.pop()

    sqlite3.connect(path).execute("PRAGMA user_version = 2")
    content = path.read_bytes()
    with pytest.raises(Failure, match="from a newer ebpH"):
        EntryStore(path, warnings.append).change(removed=[entry])
    assert path.read_bytes() == content and "not in force" in warnings.pop()


def test_a_clock_that_was_set_back_does_not_lengthen_an_entry():
    added, before = float(int(time.time()) + 1000), time.monotonic_ns()
    entry = ListEntry("block", parse_span(FAR[4]), None, False, added, added + 60)
    ((*_, until),) = _for_the_kernel([as_row(entry)])
    assert before <= until - 60 * 10**9 <= time.monotonic_ns()
