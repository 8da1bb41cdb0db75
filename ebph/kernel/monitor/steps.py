"""Reading the logs that bpf/monitor/steps.c keeps."""

import mmap
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from ctypes import c_uint32, sizeof

from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map

_SIZE = sizeof(struct.step)
_LOG_BYTES = const.STEPS * _SIZE


class Steps:
    """One log as it was at one moment, oldest first. A place is an index in it."""

    def __init__(self, raw: bytes, first_number: int) -> None:
        self.is_whole = first_number == 1
        self._raw = raw
        self._first_number = first_number

    def __len__(self) -> int:
        return len(self._raw) // _SIZE

    def __getitem__(self, place: int) -> struct.step:
        """Returns an empty step for one that was being written."""
        step = struct.step.from_buffer_copy(self._raw, place * _SIZE)
        is_valid = step.number == (self._first_number + place) % 2**32
        return step if is_valid else struct.step(time=self._guess_time(place))

    def _guess_time(self, place: int) -> int:
        return 0 if place < len(self) // 2 else sys.maxsize

    def place_of(self, time: int) -> int:
        """Returns the place of the first step after this time."""
        return bisect_right(range(len(self)), time, key=lambda place: self[place].time)

    def before(self, place: int, field: str, value: int) -> Iterator[tuple[int, struct.step]]:
        """Yields the earlier steps that have this value in a field of four bytes, newest first."""
        end, wanted = place * _SIZE, value.to_bytes(4, sys.byteorder)
        while (at := self._raw.rfind(wanted, 0, end)) >= 0:
            end = at + 3
            yield from self._if_field(at, field)

    def after(self, place: int, field: str, value: int) -> Iterator[tuple[int, struct.step]]:
        at, wanted = (place + 1) * _SIZE - 1, value.to_bytes(4, sys.byteorder)
        while (at := self._raw.find(wanted, at + 1)) >= 0:
            yield from self._if_field(at, field)

    def _if_field(self, at: int, field: str) -> Iterator[tuple[int, struct.step]]:
        place, offset = divmod(at, _SIZE)
        if offset == getattr(struct.step, field).offset and (step := self[place]).kind:
            yield place, step


class StepLogs:
    """The logs in the kernel. Neither is ever emptied; new steps take the place of the oldest."""

    def __init__(self, maps: Mapping[str, int]) -> None:
        self._counts = Map(maps["step_counts"], c_uint32, struct.step_count)
        self._heads = Map(maps["heads"], c_uint32, struct.head)
        self._descriptor = maps["steps"]

    def read(self, log: int) -> Steps:
        if not (count := self._counts[log].steps):
            return Steps(b"", 1)
        # Mapped only for the moment, so that it does not count as the daemon's memory.
        with mmap.mmap(
            self._descriptor, _LOG_BYTES, prot=mmap.PROT_READ, offset=log * _LOG_BYTES
        ) as memory:
            split = count % const.STEPS * _SIZE
            older = memory[split:] if count >= const.STEPS else b""
            return Steps(older + memory[:split], max(0, count - const.STEPS) + 1)

    def head(self, number: int) -> bytes:
        """Returns the start of what a step wrote, if that is still kept."""
        head = self._heads[number % const.HEADS]
        return bytes(head.bytes)[: head.size] if number and head.number == number else b""
