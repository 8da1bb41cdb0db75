"""Reading and writing durations."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._times import format_duration, parse_duration

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.integers(0, 10**12))
def test_durations_read_back(milliseconds):
    assert parse_duration(format_duration(milliseconds * 10**6)) == milliseconds * 10**6


@pytest.mark.parametrize("text", ["10", "-1s", "1 week", "1e3s", "", "10M", "\u0663s", "99999d"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match=r"duration|forever"):
        parse_duration(text)
