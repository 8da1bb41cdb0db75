"""Durations, ports and options as fail2ban's files write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph._times import SECOND
from ebph.jails import fail2ban_values
from ebph.jails.fail2ban_ini import split_options

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.text("0123456789 *+-.dhmwy()_", max_size=10), st.text("a[]=,\"' ", max_size=10))
def test_any_fail2ban_value_is_read_or_refused(duration, options):
    for parse, text in (
        (fail2ban_values.duration, duration),
        (fail2ban_values.ports, duration),
        (split_options, options),
    ):
        try:
            assert parse(text) is not None
        except (ValueError, BadInput) as error:
            assert " is " in str(error) or "backwards" in str(error)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("600", 600),
        ("10m", 600),
        ("1d 12h", 129600),
        ("2w", 1209600),
        ("60 * 60*24", 86400),
        ("5 mins", 300),
        ("1mo", 2629800),
    ],
)
def test_fail2bans_durations(text, seconds):
    assert fail2ban_values.duration(text) == seconds * SECOND
