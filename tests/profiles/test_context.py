"""The socket addresses that an alert shows."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.profiles.context import socket_address

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.sampled_from([0, 1, 2, 10]), st.binary(max_size=126))
def test_any_socket_address_is_text_or_nothing(family, rest):
    text = socket_address(family.to_bytes(2, sys.byteorder) + rest)
    assert (text is None) == (len(rest) < {0: 999, 1: 1, 2: 6, 10: 22}[family])
    assert (text or "").encode().decode() == (text or "")
