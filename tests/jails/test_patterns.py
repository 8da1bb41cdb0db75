"""A filter's patterns, their tags and their prefilter, through the real scanner."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.jails import patterns
from ebph.jails.definitions import Filter
from tests.support.filters import matches

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
X, SIX, FORGED = "203.0.113.7", "2001:db8::7", "198.51.100.9"
WORDS = st.sampled_from(["abcd", "ABCD", "xy", "wxyz", " ", "é", "."])
ATOMS = st.recursive(
    WORDS.map(re.escape) | st.sampled_from([r"\w", r"\s", ".", "[^x]", r"\b"]).map("(?:{})".format),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map("".join),
        st.tuples(inner, inner).map("(?:{0[0]}|{0[1]})".format),
        st.tuples(inner, st.sampled_from(["?", "{,2}", "{1,2}"])).map("(?:{0[0]}){0[1]}".format),
        inner.map("(?i:{})".format),
        inner.map("(?!{})".format),
    ),
    max_leaves=6,
)


@given(ATOMS, st.lists(st.lists(WORDS, max_size=5).map("".join), max_size=20))
def test_the_prefilter_and_pcre2_agree_with_python(pattern, texts):
    filter = Filter((f"^{pattern}#<ADDR>",), dates=("{NONE}",))
    log = "".join(f"{text}#{X}\n" for text in texts).encode()
    expected = [n for n, text in enumerate(texts, 1) if re.match(f"{pattern}#", f"{text}#")]
    assert [match.line for match in matches(filter, log)] == expected


@given(st.ip_addresses())
def test_any_address_is_read_whole(address):
    (match,) = matches(Filter(("from <HOST> port",)), f"from {address} port 1".encode())
    unmapped = getattr(address, "ipv4_mapped", None) or address
    assert type(unmapped)(match.address) == unmapped


@given(
    st.text(r"%{}()^*\YmdbHExz DATE", max_size=12), st.text(r"<>/F-ADR()[]\?P{,}1u", max_size=14)
)
def test_any_filter_compiles_or_is_refused(date, pattern):
    try:
        assert matches(Filter((f"<ADDR>{pattern}",), dates=(date,)), b"\xff\n") == []
    except BadInput as error:
        assert "pattern" in str(error)
    assert len(patterns.hints(pattern)) % 8 == 0
