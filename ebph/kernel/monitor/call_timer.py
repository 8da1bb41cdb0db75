"""bpfbench's programs in the kernel. Nothing is pinned, so they end with the process."""

import os
from collections.abc import Iterable
from ctypes import c_uint32
from pathlib import Path
from typing import NamedTuple

from ebph.kernel.loader import libbpf, perf
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.objects import compiled
from ebph.kernel.monitor.skips import expects_preemption

# In the order of attachment: no thread is noted before its exit can be seen.
_HOOKS = {
    "time_exit": "sched_process_exit",
    "time_fork": "sched_wakeup_new",
    "time_return": "sys_exit",
    "time_entry": "sys_enter",
}
# Where the hooks above can be preempted, the kernel would skip them beside any busy process.
_UNPREEMPTED = {
    "time_exit": "sched/sched_process_exit",
    "time_return": "raw_syscalls/sys_exit",
    "time_entry": "raw_syscalls/sys_enter",
}


class Total(NamedTuple):
    """How often one system call was made, how often it returned, and how long that took in all."""

    calls: int
    returned: int
    nanoseconds: int


class CallTimer:
    """Counts and times system calls in the kernel."""

    def __init__(self, cache: Path) -> None:
        code = compiled("timing", "timing/timing.c", cache)
        self._maps = {name: code.create_map(name) for name in code.map_names}
        self._on_perf = _UNPREEMPTED if expects_preemption() else {}
        kinds = dict.fromkeys((*_HOOKS, "time_setup"), libbpf.PROGRAM_RAW_TRACEPOINT)
        kinds |= dict.fromkeys(self._on_perf, libbpf.PROGRAM_TRACEPOINT)
        self._programs = {name: code.load(name, kind, self._maps) for name, kind in kinds.items()}
        self._links: list[int] = []
        self._skipped = 0

    def start(self, *, whole_host: bool, children: bool, pids: Iterable[int]) -> None:
        """Starts timing. With `children`, whatever this thread starts is counted from its exec."""
        roots = Map(self._maps["roots"], c_uint32, c_uint32)
        for pid in pids:
            roots[pid] = c_uint32(1)
        interest = const.INTEREST_STARTER if children else const.INTEREST_NONE
        libbpf.run(self._programs["time_setup"], whole_host, interest)
        self._links = [self._attach(name) for name in _HOOKS]

    def _attach(self, name: str) -> int:
        if tracepoint := self._on_perf.get(name):
            return perf.attach_to_tracepoint(tracepoint, self._programs[name])
        return libbpf.attach(self._programs[name], _HOOKS[name])

    def stop(self) -> None:
        self._skipped += sum(map(libbpf.skipped_runs, self._links[-1:]))
        while self._links:
            os.close(self._links.pop())

    def totals(self) -> tuple[dict[str, Total], int]:
        """Returns each call's total by name, and how many calls went uncounted."""
        per_cpu = struct.call_total * libbpf.possible_cpus()
        sums = [
            Total(
                *(
                    sum(getattr(cpu, name) for cpu in cpus)
                    for name, *_ in struct.call_total._fields_
                )
            )
            for _, cpus in Map(self._maps["totals"], c_uint32, per_cpu).items()
        ]
        named = zip(call_names(), sums, strict=False)
        return {name: total for name, total in named if total.calls}, sums[-1].calls + self._skipped
