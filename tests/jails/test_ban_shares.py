"""Whose bans give way when the table is full."""

import math

import pytest

from ebph.jails.ban_table import BanTable
from ebph.jails.definitions import Jail

pytestmark = pytest.mark.host_only


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr("ebph.jails.ban_table.const", type("Limits", (), {"MAX_BANS": 4}))
    return BanTable([Jail("full"), Jail("other"), Jail("trial", dry_run=True)], None)


def test_those_that_end_soonest_give_way_up_to_an_equal_share(table):
    table.expiries["full"] |= {b"a": math.inf, b"b": 3.0, b"c": 1.0, b"d": 2.0}
    assert table.make_room("other", 3) == [(b"c", "full"), (b"d", "full")]


def test_a_dry_run_takes_no_room_and_gives_way_first(table):
    table.expiries["full"] |= {b"a": 1.0, b"b": 1.0, b"c": 1.0}
    table.expiries["trial"][b"d"] = 9.0
    assert table.make_room("trial", 1) == []
    assert table.make_room("full", 1) == [(b"d", "trial")]
