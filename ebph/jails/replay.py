"""Running a log through a filter, with the daemon's own scanner."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ebph._text import decode
from ebph.bans import keys
from ebph.jails import native
from ebph.jails.definitions import Filter
from ebph.kernel.loader.headers import c_string


class Match(NamedTuple):
    """A line of a log that the filter takes for a failure."""

    line: int
    address: str | None
    name: str | None  # if the log has that in place of an address
    failures: int
    pattern: int  # from 1
    time: float | None


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the text cut at line ends.

    Of a line that is too long, it keeps enough to show that.
    """
    rest = b""
    for piece in pieces:
        text = rest + piece if rest else piece.lstrip(b"\0")
        end = text.rfind(b"\n") + 1
        rest = text[end:].lstrip(b"\0")[: 2 * native.const.LONGEST_LINE]
        yield text[:end]
    yield rest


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
        for text in _whole_lines(pieces):
            at = 0
            while at < len(text):
                found, at = scanner.scan(text, at, len(text), now, has_dates)
                for failure in scanner.failures[:found]:
                    host, time = failure.host, failure.time / 1000 or None
                    address = keys.as_text(bytes(host)[: keys.SIZE]) if host.length else None
                    name = None if address else decode(c_string(host.name))
                    yield Match(
                        failure.line, address, name, failure.count, failure.pattern + 1, time
                    )
