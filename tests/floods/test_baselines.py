"""The saved form of the baselines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.floods import baselines

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
RATES = st.lists(st.floats(0, 1e9), min_size=9, max_size=9)


@given(
    st.dictionaries(
        st.text(max_size=9), st.builds(baselines.Baseline, RATES.map(tuple), st.floats(0, 1e9))
    ),
    st.data(),
)
def test_baselines_read_back_and_damage_is_refused(saved, data):
    text = baselines.to_text(saved).encode()
    assert baselines.from_text(text) == saved
    with pytest.raises(ValueError):
        baselines.from_text(text[: data.draw(st.integers(0, len(text) - 2))])


def test_baselines_in_format_1_load():
    text = b'{"format": "ebph-baselines", "version": 1, "victims": '
    text += b'{"a": {"seconds": 9, "rates": {"ack": 2}}}}'
    assert baselines.from_text(text) == {"a": ((0, 0, 2, 0, 0, 0, 0, 0, 0), 9)}
