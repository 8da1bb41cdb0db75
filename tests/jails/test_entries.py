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

    # As the middle of a well-formed message, the content is kept, with its line feeds spelled out.
    message, line = b"a%sz" % content, b"box sshd[7]: a%sz\n" % content.replace(b"\n", b"\\n")
    assert entries.from_syslog(b"<38>box sshd[7]: " + message) == line
    assert (
        entries.from_syslog(b"<38>1 2026-08-14 box sshd 7 - - " + message) == b"2026-08-14 " + line
    )
    record |= {"MESSAGE": list(message), "_HOSTNAME": "box", "_COMM": "sshd", "_PID": "7"}
    assert entries.from_journal(json.dumps(record).encode()) == (line, 1, "c")
