"""Saving, loading and comparing runs of bpfbench."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.kernel.monitor.call_timer import Total
from ebph.timing import runs
from tests.support.harness import command

pytestmark = pytest.mark.host_only
totals = st.dictionaries(
    st.text(min_size=1), st.builds(Total, *[st.integers(0, 2**60)] * 3), max_size=4
)


def test_two_runs_are_compared(tmp_path):
    base = {"read": Total(4, 4, 4000), "exit": Total(1, 0, 0), "gone": Total(1, 1, 5)}
    for name, calls in (("a", base), ("b", {"read": Total(5, 5, 6250), "exit": Total(1, 0, 0)})):
        runs.save(runs.Run(calls=runs.by_frequency(calls), complete=True), tmp_path / name)
    compare = ("bpfbench", "--compare", tmp_path / "a", tmp_path / "b")
    assert [line.split() for line in command(*compare).stdout.splitlines()[1:]] == [
        ["read", "4", "1.000", "1.250", "+0.250", "+25.0"],
        ["exit", "1", "-", "-", "-", "-"],
        ["gone", "0", "0.005", "-", "-", "-"],
    ]
    assert json.loads(command(*compare, "--json").stdout)[0]["percent"] == 25


@given(totals, st.data())
def test_a_saved_run_reads_back_and_a_damaged_one_is_refused_or_usable(
    tmp_path_factory, calls, data
):
    path, run = (
        tmp_path_factory.mktemp("run") / "run",
        runs.Run(calls=runs.by_frequency(calls), complete=True),
    )
    runs.save(run, path)
    assert runs.load(path) == run
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from(b'0"[x- \xff'))
    path.write_bytes(content)
    try:
        assert len(runs.compare(runs.load(path), run)) >= len(calls)
    except BadInput as error:
        assert str(path) in str(error)
