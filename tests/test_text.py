"""Turning any bytes into text that is safe to print."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._text import decode, printable

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.binary())
def test_any_bytes_become_one_harmless_line(raw):
    assert printable(decode(raw)).isprintable()
    assert json.loads(json.dumps(decode(raw), ensure_ascii=False).encode()) == decode(raw)
