"""The runs of our hooks that the kernel skips, while a task is preempted inside one."""

import os
import re
from collections.abc import Callable, Mapping
from ctypes import c_uint32, c_uint64
from pathlib import Path

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map

_FIRST_TO_PREEMPT = 7


def expects_preemption() -> bool:
    """Guesses, so that backups are there from the start. The first skip corrects a wrong no."""
    if modes := re.findall(rb"\bpreempt=(\w+)", Path("/proc/cmdline").read_bytes()):
        return modes[-1] in (b"full", b"lazy")
    return int(os.uname().release.partition(".")[0]) >= _FIRST_TO_PREEMPT


def hook_parameters(is_backup: bool = False, primary_place: int = 0) -> tuple[int, int]:
    """Returns the values of enum hook_parameter."""
    return is_backup, primary_place


class Skips:
    """Shows the programs where the kernel counts their skips, and reads what those have cost."""

    def __init__(self, maps: Mapping[str, int], control: Callable[..., None]) -> None:
        self._control = control
        self._states = Map(maps["cpu_states"], c_uint32, struct.cpu_state * libbpf.possible_cpus())
        self._distances = Map(maps["distances"], c_uint32, c_uint64)

    def locate(self, place: int, link: int) -> None:
        with libbpf.program_of(link) as program:
            self._control(const.CONTROL_LOCATE, 0, place, program, self._states.descriptor)

    def forget(self, place: int) -> None:
        self._distances[place] = c_uint64(0)

    @property
    def lost_calls(self) -> int:
        return sum(cpu.lost_calls for cpu in self._states[0])

    @property
    def lost_checks(self) -> int:
        return sum(cpu.lost_checks for cpu in self._states[0])

    def stood_in(self, place: int) -> int:
        return sum(cpu.stood_in[place] for cpu in self._states[0])
