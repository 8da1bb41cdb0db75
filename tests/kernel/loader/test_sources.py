"""The BPF files say what they need, and the loader expands that."""

import pytest

from ebph.kernel.loader import sources
from tests.support.bpf_names import declared, used
from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
PROGRAMS = [
    *("monitor/monitor.c", "monitor/replay.c", "firewall/filter.c"),
    *("signatures/chain.c", "signatures/module.c", "timing/timing.c"),
    "footprints/footprints.c",
]


def test_every_file_is_part_of_a_program():
    bpf = REPOSITORY / "bpf"
    files = {str(path.relative_to(bpf)) for path in bpf.rglob("*.[ch]")}
    assert files - set(sources.with_includes(*PROGRAMS)) == {"common/shim.h"}


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_file_includes_what_it_uses(program):
    names = {file: declared(sources.source(file)) for file in sources.with_includes(program)}
    ours = set().union(*names.values())
    for file in names:
        reached = set().union(*(names[each] for each in sources.with_includes(file)))
        assert used(sources.source(file)) & ours - reached == set(), file


def test_a_file_comes_once_and_keeps_its_line_numbers():
    text, start = sources.expanded("firewall/filter.c"), '#line 1 "firewall/maps.c"\n'
    assert text.count(start) == 1
    assert "#include" not in text
    written = sources.source("firewall/maps.c").splitlines()
    expanded = text.partition(start)[2].splitlines()[: len(written)]
    assert expanded == ["" if line.startswith("#include") else line for line in written]
