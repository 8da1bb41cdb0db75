"""Running recorded system calls through the monitor's own kernel code."""

import os
from collections.abc import Collection, Iterable, Iterator
from ctypes import c_uint32, c_uint64
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map, RingBuffer
from ebph.kernel.loader.objects import compiled
from ebph.kernel.monitor.skips import hook_parameters
from ebph.kernel.monitor.tables import blank_pairs, weighty_bits

_STEPS_BETWEEN_READS = 4096  # fewer than the ring has room for


class CallReplay:
    """A copy of the monitor's model, with its own maps and no hook, that is fed calls by hand."""

    def __init__(self, cache: Path, ignored_calls: Collection[int]) -> None:
        code = compiled("replay", "monitor/replay.c", cache, may_write=False)
        maps = self._maps = {name: code.create_map(name) for name in code.map_names}
        self._judge, self._step = (
            code.load(name, libbpf.PROGRAM_RAW_TRACEPOINT, maps, hook_parameters())
            for name in ("judge", "replay_step")
        )
        Map(maps["stages"], c_uint32, c_uint32)[const.STAGE_JUDGE] = c_uint32(self._judge)
        Map(maps["blank_pairs"], c_uint32, struct.pairs)[0] = blank_pairs(ignored_calls)
        # The state changes only when it is told to, so that no trace bears on a later one.
        limits = ("min_stable_calls", "anomaly_limit", "tolerize_limit")
        settings = struct.settings(**dict.fromkeys(limits, const.NEVER), weighty=weighty_bits())
        Map(maps["settings"], c_uint32, struct.settings)[0] = settings
        self._events = RingBuffer(os.dup(maps["events"]))

    def run(self, steps: Iterable[int]) -> Iterator[struct.event]:
        """Feeds the steps to the model, and yields the kernel's records."""
        for _ in libbpf.run_each(self._step, steps, _STEPS_BETWEEN_READS):
            records = self._events.read(const.EVENT_RING_BYTES)
            yield from map(struct.event.from_buffer_copy, records)
        counters = Map(self._maps["counters"], c_uint32, c_uint64 * libbpf.possible_cpus())
        if any(sum(counters[which]) for which in (const.COUNT_LOST_PAIRS, const.COUNT_LOST_EVENTS)):
            raise Failure("the kernel ran short of memory for the profile; try again")

    def profile(self) -> struct.profile | None:
        profiles = Map(self._maps["profiles"], c_uint32, struct.profile)
        return next((profile for _, profile in profiles.items()), None)

    def close(self) -> None:
        self._events.close()
        for descriptor in (self._judge, self._step, *self._maps.values()):
            os.close(descriptor)
