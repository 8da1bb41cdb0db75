"""Recognising the failures that a jail has already read, in a log that was edited or rewritten."""

import base64
import contextlib
import ctypes
import time
from array import array
from collections import defaultdict, deque
from typing import Any

from ebph.jails import native
from ebph.jails.messages import FilePosition
from ebph.jails.native import struct

MOST_REMEMBERED = 16384
_TEXT = 2**32 - 1  # The other half of a digest is of the address and the time.
_WORDS = ctypes.sizeof(struct.failure) // 8
_AFTER_TRUNCATION, _AFTER_A_REPEAT = 5, 1  # seconds in which the old lines may yet be written back
_LATEST_STAMP = 2000  # milliseconds from a line's stamp to its writing


class ReadFailures:
    """The digests of the latest failures that were read from one path."""

    def __init__(self) -> None:
        self.digests = array("Q")
        self.has_other_lines = False
        self.latest = 0
        self.is_cut = False
        self.most = MOST_REMEMBERED

    def add(self, failures: Any, count: int) -> None:
        if not count:
            return
        words = memoryview(failures).cast("B").cast("Q")
        first = struct.failure.digest.offset // 8
        self.digests.frombytes(words[first : count * _WORDS : _WORDS].tobytes())
        self.latest = failures[count - 1].time
        if len(self.digests) > 2 * self.most:
            del self.digests[: -self.most]
            self.is_cut = True

    def is_varied(self) -> bool:
        """Returns False for a log of one line over and over, whose next lines would be the same."""
        return self.has_other_lines or len(set(self.digests)) > 1

    def save(self, position: FilePosition) -> None:
        kept = self.digests[-self.most // 16 :]
        if kept and self.is_varied():
            position["read"] = base64.b64encode(kept).decode()
            position["read_until"] = self.latest * (self.is_cut or len(kept) < len(self.digests))

    def load(self, position: FilePosition) -> None:
        with contextlib.suppress(ValueError):
            self.digests.frombytes(base64.b64decode(position.get("read", "")))
        self.latest = position.get("read_until", 0)
        self.is_cut, self.has_other_lines = bool(self.latest), bool(self.digests)


class Rewrite:
    """A file that is read from its start again, and may hold what was read before.

    If the earlier file lives on, as after a rotation, one familiar line is no proof of that.
    """

    def __init__(self, read: ReadFailures, findtime: int, earlier_lives_on: bool) -> None:
        self._read = read
        self._earlier_lives_on = earlier_lives_on
        self._until = time.monotonic() + _AFTER_TRUNCATION
        began = native.now()
        self._before_it = range(began - findtime // 10**6, began - _LATEST_STAMP)
        self._by_text: dict[int, deque[int]] = defaultdict(deque)
        self._by_event: dict[int, deque[int]] = defaultdict(deque)
        self._used, self._familiar = set[int](), set[int]()
        self._place = self._proof = self._forgotten_until = 0

    def is_over(self) -> bool:
        return time.monotonic() > self._until

    def _index(self) -> None:
        """This waits for the first failure, since the earlier file may still have had some."""
        read = self._read
        for place, digest in enumerate(read.digests):
            self._by_text[digest & _TEXT].append(place)
            self._by_event[digest >> 32].append(place)
        self._proof = 1 if read.is_varied() and not self._earlier_lives_on else 2
        self._forgotten_until = read.latest if read.is_cut and read.latest <= native.now() else 0

    def drop_repeats(self, failures: Any, count: int) -> int:
        """Moves the new failures to the front, and returns how many they are."""
        if count and not self._proof:
            self._index()
        batch, kept = failures[:count], 0
        self._familiar |= {each.digest & _TEXT for each in batch} & self._by_text.keys()
        for failure in batch:
            if self._is_repeat(failure):
                self._until = time.monotonic() + _AFTER_A_REPEAT
            else:
                failures[kept], kept = failure, kept + 1
        return kept

    def _is_repeat(self, failure: Any) -> bool:
        is_older = failure.time in self._before_it
        if is_older or len(self._familiar) >= self._proof:
            # An edited line has the address and the time of one that has not come by yet.
            same, alike = self._by_text.get(failure.digest & _TEXT), failure.digest >> 32
            if self._use(same, 0) or self._use(
                self._by_event.get(alike), self._place * (not is_older)
            ):
                return True
        return bool(0 < failure.time < self._forgotten_until)

    def _use(self, places: deque[int] | None, earliest: int) -> bool:
        while places:
            if (place := places.popleft()) >= earliest and place not in self._used:
                self._used.add(place)
                self._place = place
                return True
        return False
