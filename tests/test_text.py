"""Turning any bytes into text that is safe to print."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._text import decode, printable

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.binary())
def test_any_bytes_become_one_harmless_line(raw):
    assert printable(decode(raw)).isprintable()
    assert json.loads(json.dumps(decode(raw), ensure_ascii=False).encode()) == decode(raw)
    # Nothing is lost: undoing the escapes gives the bytes back, unless they held a backslash.
    plain = raw.replace(b"\\", b"")
    escape = re.compile(rb"\\x(..)")
    assert escape.sub(lambda x: bytes.fromhex(x[1].decode()), decode(plain).encode()) == plain
    text = plain.decode(errors="ignore")
    assert printable(text).encode("ascii", "backslashreplace").decode("unicode_escape") == text
