"""The failure counter in libjails.so, against a plain model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.bans import keys
from ebph.jails import native
from ebph.jails.ban_table import read_decisions
from ebph.jails.definitions import Jail

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(
    st.integers(1, 9),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), max_size=40),
    st.data(),
)
def test_the_counter_agrees_with_a_plain_model_across_a_save(limit, failures, data):
    jail = Jail("j", maxretry=limit, bantime=0)
    counter, counts, expected, decided = native.Counter(jail), {}, [], []
    saved_at = data.draw(st.integers(0, len(failures)))
    for number, (host, count) in enumerate(failures):
        if number == saved_at:
            saved, counter = counter.save(), native.Counter(jail)
            counter.load(saved)
        failure = native.struct.failure(count=count % 3 + 1)
        failure.host.address[10:], failure.host.length = (255, 255, 10, 0, 0, host), 128
        for content in counter.add((native.struct.failure * 1)(failure), 1, b"", 0):
            decided += [(keys.as_text(d.key), d.failures) for d in read_decisions(content)]
        counts[host] = counts.get(host, 0) + failure.count
        if counts[host] >= limit:
            expected.append((f"10.0.0.{host}", counts.pop(host)))
    assert decided == expected
