"""Reading the logs that bpf/monitor/steps.c keeps."""

import mmap
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from ctypes import c_uint32, sizeof

from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map

_SIZE = sizeof(struct.socket_step)
_LOG_BYTES = const.STEPS * _SIZE
_MARGIN = 1024  # The oldest steps may be overwritten while they are read.
_DISORDER = 100_000_000  # nanoseconds for which a virtual CPU may stall
Located = Iterator[tuple[int, struct.socket_step]]


class Steps:
    """The steps that one log had at one moment, oldest first. A place is an index among them."""

    def __init__(self, memory: mmap.mmap | bytes, count: int) -> None:
        self._memory = memory
        self._first = max(0, count - const.STEPS + _MARGIN)
        self._length = count - self._first
        self.is_whole = not self._first

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: int) -> struct.socket_step:
        """Returns an empty step for one that is not yet written, or is gone."""
        number = self._first + place
        step = struct.socket_step.from_buffer_copy(self._memory, number % const.STEPS * _SIZE)
        if step.number == (number + 1) % 2**32:
            return step
        return struct.socket_step()

    def _time_at(self, place: int) -> int:
        earlier = (self[each].time for each in range(place, max(-1, place - _MARGIN), -1))
        return next(filter(None, earlier), 0)

    def place_of(self, time: int) -> int:
        """Returns about the place of the first step after this time."""
        return bisect_right(range(len(self)), time, key=self._time_at)

    def until(self, time: int, field: str, value: int) -> Located:
        """As `before`, but by each step's own time, since those of two CPUs may be out of order."""
        found = self.before(self.place_of(time + _DISORDER), field, value)
        return (each for each in found if each[1].time <= time)

    def before(self, place: int, field: str, value: int, reach: int = const.STEPS) -> Located:
        """Yields the earlier steps that have this value in a field of four bytes, newest first."""
        wanted = value.to_bytes(4, sys.byteorder)
        for start, end in reversed(self._spans(max(0, place - reach), place)):
            while (at := self._memory.rfind(wanted, start, end)) >= 0:
                end = at + 3
                yield from self._if_field(at, field)

    def after(self, place: int, field: str, value: int, reach: int = const.STEPS) -> Located:
        wanted = value.to_bytes(4, sys.byteorder)
        for start, end in self._spans(place + 1, min(len(self), place + 1 + reach)):
            # Before 3.11.5, Python's `find` may read one byte past `end`, where the mapping ends.
            while (at := self._memory.find(wanted, start, min(end, _LOG_BYTES - 1))) >= 0:
                start = at + 1
                yield from self._if_field(at, field)

    def _spans(self, first: int, end: int) -> list[tuple[int, int]]:
        """Returns where these places are in memory, in which they may go round the end."""
        start = (self._first + first) % const.STEPS * _SIZE
        stop = start + max(0, end - first) * _SIZE
        return [(start, min(stop, _LOG_BYTES)), (0, max(0, stop - _LOG_BYTES))]

    def _if_field(self, at: int, field: str) -> Located:
        slot, offset = divmod(at, _SIZE)
        place = (slot - self._first) % const.STEPS
        if offset == getattr(struct.socket_step, field).offset and (step := self[place]).kind:
            yield place, step


class StepLogs:
    """The logs in the kernel. Neither is ever emptied; new steps take the place of the oldest."""

    def __init__(self, maps: Mapping[str, int]) -> None:
        self._counts = Map(maps["step_counts"], c_uint32, struct.step_count)
        self._heads = Map(maps["heads"], c_uint32, struct.head)
        self._descriptor = maps["steps"]
        self._mapped: dict[int, mmap.mmap] = {}

    def read(self, log: int) -> Steps:
        if (count := self._counts[log].steps) and log not in self._mapped:
            self._mapped[log] = mmap.mmap(
                self._descriptor, _LOG_BYTES, prot=mmap.PROT_READ, offset=log * _LOG_BYTES
            )
        return Steps(self._mapped.get(log, b""), count)

    def close(self) -> None:
        while self._mapped:
            self._mapped.popitem()[1].close()

    def head(self, number: int) -> bytes:
        """Returns the start of what a step wrote, if that is still kept."""
        head = self._heads[number % const.HEADS]
        return bytes(head.bytes)[: head.size] if number and head.number == number else b""
