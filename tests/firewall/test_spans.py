"""Sets of address ranges, against Python's plain sets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._addresses import Span
from ebph.firewall.spans import SpanSet

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
small = st.tuples(st.integers(0, 40), st.integers(0, 9)).map(lambda x: Span(4, x[0], sum(x)))


@given(st.lists(small), st.lists(small, max_size=3))
def test_span_sets_agree_with_sets(added, cut):
    def members(some):
        return {n for span in some for n in range(span.first, span.last + 1)}

    spans = SpanSet(added)
    for span in cut:
        spans.cut_out(span)
    assert {n for n in range(60) if spans.overlaps(Span(4, n, n))} == members(added) - members(cut)
