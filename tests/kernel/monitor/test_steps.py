"""Searching a log of steps, right up to the end of its mapping."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.host_only
# A file that is shorter than its mapping makes the page after the log fatal to touch.
_SEARCH = """
import ctypes, mmap, tempfile
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.steps import Steps

size = const.STEPS * ctypes.sizeof(struct.socket_step)
with tempfile.TemporaryFile() as file:
    file.truncate(size + mmap.PAGESIZE)
    memory = mmap.mmap(file.fileno(), 0)
    file.truncate(size)
last = bytes(struct.socket_step(number=const.STEPS, tid=7, kind=1))
memory[size - len(last) : size] = last
steps = Steps(memory, const.STEPS)
for value in range(1, 300):
    for reach in range(2, 6):
        for _, step in steps.after(len(steps) - reach, "tid", value):
            print(step.tid)
"""


def test_a_search_never_reads_past_the_log():
    assert subprocess.check_output([sys.executable, "-c", _SEARCH], text=True).split() == ["7"] * 4
