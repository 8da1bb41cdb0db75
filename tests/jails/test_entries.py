"""Syslog datagrams and journal records become single log lines."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.jails import entries

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.binary(max_size=60) | st.text('<>1 -[]\\"{}:,\n', max_size=30).map(str.encode))
def test_any_datagram_is_one_line_and_any_journal_record_at_most_one(content):
    assert entries.from_syslog(content).count(b"\n") == 1
    record = {"MESSAGE": list(content), "__REALTIME_TIMESTAMP": "1000", "__CURSOR": "c"}
    assert entries.from_journal(json.dumps(record).encode()).line.count(b"\n") == 1
    assert entries.from_journal(content) is None
