"""Running a log through a filter, with the daemon's own scanner."""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ebph._text import decode
from ebph.bans import keys
from ebph.jails import native
from ebph.jails.definitions import Filter

# The fields of struct failure that a match needs. Going through ctypes takes longer than matching.
_FAILURE = struct.Struct(f"@QQ8xI8xH{keys.SIZE}s{native.const.HOST_NAME_BYTES}s0Q")


@lru_cache(maxsize=4096)
def _as_text(key: bytes) -> str | None:
    return keys.as_text(key) if key[-1] else None


class Match(NamedTuple):
    """A line of a log that the filter takes for a failure."""

    line: int
    address: str | None
    name: str | None  # if the log has that in place of an address
    failures: int
    pattern: int  # from 1
    time: float | None


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yields the text in parts, each with the end of its last whole line.

    Of a line that is too long, it keeps enough to show that.
    """
    rest = b""
    for piece in pieces:
        text = rest + piece if rest else piece.lstrip(b"\0")
        end = text.rfind(b"\n") + 1
        rest = text[end:].lstrip(b"\0")[: 2 * native.const.LONGEST_LINE]
        yield text, end
    yield rest, len(rest)


class LogReplay:
    """Finds the failures in a log, and counts and bans nothing."""

    def __init__(self, filter: Filter, zone: int | None = None) -> None:
        self._scanner = native.Scanner(filter, zone)
        self.totals = self._scanner.totals

    def matches(
        self, pieces: Iterable[bytes], has_dates: bool = True, now: int = 0
    ) -> Iterator[Match]:
        """Yields each failure in the text.

        `now`, in milliseconds, supplies what a date leaves out.
        """
        scanner, now = self._scanner, now or native.now()
        for text, end in _whole_lines(pieces):
            at = 0
            while at < end:
                found, at = scanner.scan(text, at, end, now, has_dates)
                for time, line, count, pattern, key, name in _FAILURE.iter_unpack(
                    memoryview(scanner.failures).cast("B")[: found * _FAILURE.size]
                ):
                    address = _as_text(key)
                    name = None if address else decode(name.partition(b"\0")[0])
                    yield Match(line, address, name, count, pattern + 1, time / 1000 or None)
