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
# Seconds in which old lines may yet be written back. With no dates, new lines look just like them.
_PATIENCE, _PATIENCE_WITHOUT_DATES = 5, 1
_LATEST_STAMP = 2000  # milliseconds from a line's stamp to its writing
_CLOCK_TOLERANCE = 60_000


class ReadFailures:
    """The digests of the latest failures that were read from one path."""

    def __init__(self) -> None:
        self.digests = array("Q")
        self.has_other_lines = False
        self.is_mistimed = False
        self.unknown_until = 0  # Failures from before this time were skipped, or are forgotten.
        self.most = MOST_REMEMBERED
        self._latest = 0

    def add(self, failures: Any, count: int, is_live: bool) -> None:
        if not count:
            return
        words = memoryview(failures).cast("B").cast("Q")
        first = struct.failure.digest.offset // 8
        self.digests.frombytes(words[first : count * _WORDS : _WORDS].tobytes())
        stamp, now = failures[count - 1].time, native.now()
        self._latest = stamp if 0 < stamp <= now else 1
        if is_live:
            self.is_mistimed = abs(stamp - now) > _CLOCK_TOLERANCE
        if len(self.digests) > 2 * self.most:
            del self.digests[: -self.most]
            self.unknown_until = self._latest

    def is_varied(self) -> bool:
        """Returns False for a log of one line over and over, whose next lines would be the same."""
        return self.has_other_lines or len(set(self.digests)) > 1

    def save(self, position: FilePosition) -> None:
        kept = self.digests[-self.most // 16 :]
        if kept and self.is_varied():
            position["read"] = base64.b64encode(kept).decode()
        if until := max(self.unknown_until, self._latest * (len(kept) < len(self.digests))):
            position["unknown_until"] = until

    def load(self, position: FilePosition) -> None:
        with contextlib.suppress(ValueError):
            self.digests.frombytes(base64.b64decode(position.get("read", "")))
        self.has_other_lines = bool(self.digests)
        self.unknown_until = position.get("unknown_until", 0)


class Rewrite:
    """A file that is read from its start again, and may hold what was read before.

    If the earlier file lives on, as after a rotation, one familiar line is no proof of that.
    """

    def __init__(self, read: ReadFailures, earlier_lives_on: bool) -> None:
        self._read = read
        self._earlier_lives_on = earlier_lives_on
        self._began = native.now()
        self._last_repeat = time.monotonic()
        self._by_text: dict[int, deque[int]] = defaultdict(deque)
        self._by_event: dict[int, deque[int]] = defaultdict(deque)
        self._used, self._familiar = set[int](), set[int]()
        self._place = self._proof = self._older_until = self._unknown_until = 0

    def is_over(self) -> bool:
        return time.monotonic() > self._last_repeat + _PATIENCE

    def _index(self) -> None:
        """This waits for the first failure, since the earlier file may still have had some."""
        read = self._read
        for place, digest in enumerate(read.digests):
            self._by_text[digest & _TEXT].append(place)
            self._by_event[digest >> 32].append(place)
        self._proof = 1 if read.is_varied() and not self._earlier_lives_on else 2
        self._older_until = 0 if read.is_mistimed else self._began - _LATEST_STAMP
        self._unknown_until = read.unknown_until

    def drop_repeats(self, failures: Any, count: int, is_live: bool) -> int:
        """Moves the new failures to the front, and returns how many they are."""
        if count and not self._proof:
            self._index()
        batch, kept = failures[:count], 0
        is_late = is_live and time.monotonic() > self._last_repeat + _PATIENCE_WITHOUT_DATES
        self._familiar |= {each.digest & _TEXT for each in batch} & self._by_text.keys()
        for failure in batch:
            if (failure.time or not is_late) and self._is_repeat(failure):
                self._last_repeat = time.monotonic()
            elif not self._is_unknown(failure, is_late):
                failures[kept], kept = failure, kept + 1
        return kept

    def _is_repeat(self, failure: Any) -> bool:
        is_older = 0 < failure.time < self._older_until
        if not is_older and len(self._familiar) < self._proof:
            return False
        # An edited line has the address and the time of one that has not come by yet.
        same, alike = (
            self._by_text.get(failure.digest & _TEXT),
            self._by_event.get(failure.digest >> 32),
        )
        return self._use(same, 0) or self._use(alike, 0 if is_older else self._place)

    def _is_unknown(self, failure: Any, is_late: bool) -> bool:
        """Returns whether it may be one of those that have no digest."""
        if not failure.time:
            return bool(self._unknown_until) and not is_late and not self._earlier_lives_on
        if is_earlier := bool(failure.time < self._unknown_until):
            self._last_repeat = time.monotonic()
        return is_earlier

    def _use(self, places: deque[int] | None, earliest: int) -> bool:
        while places:
            if (place := places.popleft()) >= earliest and place not in self._used:
                self._used.add(place)
                self._place = place
                return True
        return False
