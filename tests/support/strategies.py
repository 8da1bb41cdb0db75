"""The Hypothesis strategies that several test files draw from."""

from hypothesis import strategies as st

from ebph._addresses import Span

CELLS = st.dictionaries(st.tuples(*[st.integers(0, 2047)] * 2), st.integers(1, 255), max_size=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
spans = st.sampled_from([(4, 0, 2**32 - 1), (6, 2**48, 2**128 - 1)]).flatmap(
    lambda kind: st.lists(st.integers(*kind[1:]), min_size=1, max_size=2).map(
        lambda ends: Span(kind[0], min(ends), max(ends))
    )
)
