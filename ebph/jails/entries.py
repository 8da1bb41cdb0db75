"""Journal entries and syslog datagrams, as the lines that a log file would hold."""

import json
import re
from typing import Any, NamedTuple

JOURNAL_FIELDS = "MESSAGE,_HOSTNAME,SYSLOG_IDENTIFIER,_COMM,SYSLOG_PID,_PID"
_RFC_5424 = re.compile(rb"<\d+>1 (\S+) (\S+) (\S+) (\S+) \S+ (?:-|(?:\[(?:[^\]\\]|\\.)*\])+) ?")


class JournalEntry(NamedTuple):
    """An entry of the systemd journal as a log line, with its time and its cursor."""

    line: bytes
    time: int  # in milliseconds
    cursor: str


def _one_line(text: bytes) -> bytes:
    """Returns the text as exactly one line, since otherwise one message could pose as several."""
    return text.rstrip(b"\0\r\n").replace(b"\n", b"\\n") + b"\n"


def _bytes_of(value: Any) -> bytes:
    """Returns a journal field's value as bytes.

    journalctl gives a list of numbers for what is not text, and of values for a repeated field.
    """
    if isinstance(value, list):
        return bytes(value) if all(isinstance(v, int) for v in value) else _bytes_of(value[0])
    return value.encode(errors="replace") if isinstance(value, str) else b""


def from_journal(record: bytes) -> JournalEntry | None:
    try:
        fields = json.loads(record)
        host = _bytes_of(fields.get("_HOSTNAME")) or b"-"
        program = _bytes_of(fields.get("SYSLOG_IDENTIFIER") or fields.get("_COMM"))
        pid = _bytes_of(fields.get("SYSLOG_PID") or fields.get("_PID"))
        tag = b"%s[%s]" % (program, pid) if pid else program
        line = _one_line(b"%s %s: %s" % (host, tag, _bytes_of(fields.get("MESSAGE"))))
        return JournalEntry(line, int(fields["__REALTIME_TIMESTAMP"]) // 1000, fields["__CURSOR"])
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        return None


def from_syslog(datagram: bytes) -> bytes:
    if header := _RFC_5424.match(datagram):
        time, host, program, pid = header.groups()
        tag = program if pid == b"-" else b"%s[%s]" % (program, pid)
        message = datagram[header.end() :].removeprefix(b"\xef\xbb\xbf")
        return _one_line(b"%s %s %s: %s" % (b"" if time == b"-" else time, host, tag, message))
    return _one_line(re.sub(rb"^<\d{1,3}>", b"", datagram))
