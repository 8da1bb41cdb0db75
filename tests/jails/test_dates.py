"""The dates of log lines, through the real scanner."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.jails.definitions import Filter
from ebph.jails.replay import LogReplay

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
X, SIX, FORGED = "203.0.113.7", "2001:db8::7", "198.51.100.9"


@given(
    st.datetimes(datetime(2001, 10, 1), datetime(2060, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(
        ["%b %e %T", "%FT%T%z", "[%d/%b/%Y:%T %z]", "%a %b %d %T.%f %Y", "%Y/%m/%d %T"]
    ),
    st.integers(0, 300 * 86400),
)
def test_dates_read_back(moment, form, age):
    seconds = int(moment.timestamp())
    text = [f"{moment.strftime(form)} from {X}".encode()]
    (match,) = LogReplay(Filter(("from <ADDR>",)), zone=0).matches(text, now=(seconds + age) * 1000)
    assert match.time == seconds
