"""Large sets of addresses, as sorted spans that do not touch."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from itertools import chain, compress, repeat
from operator import add, lt

from ebph._addresses import BITS, Span

# Many spans of one family: the version, the first addresses and the last ones.
Columns = tuple[int, Sequence[int], Sequence[int]]


def columns_of(
    spans: Sequence[tuple[int, int, int] | tuple[int, int, int, int, str]],
) -> Iterator[Columns]:
    for version in BITS:
        if alike := [each for each in spans if each[0] == version]:
            yield version, [each[1] for each in alike], [each[2] for each in alike]


def _numbers(version: int, values: Iterable[int] = ()) -> MutableSequence[int]:
    return array("I", values) if version == 4 else list(values)


def _in_order(version: int, values: Iterable[int]) -> MutableSequence[int]:
    if version == 4:  # Python compares floats several times faster than numbers this large
        return _numbers(version, map(int, sorted(map(float, values))))
    return sorted(values)


class SpanSet:
    """A set of IPv4 and IPv6 addresses, held as sorted spans that do not touch."""

    def __init__(self, spans: Sequence[tuple[int, int, int]], more: Iterable[Columns] = ()) -> None:
        self.firsts = firsts = {version: _numbers(version) for version in BITS}
        self.lasts = lasts = {version: _numbers(version) for version in BITS}
        for version, some_firsts, some_lasts in chain(columns_of(spans), more):
            firsts[version].extend(some_firsts)
            lasts[version].extend(some_lasts)
        for version in BITS:
            self._merge(version)

    def _merge(self, version: int) -> None:
        """Sorts one family's spans, and joins those that touch.

        With the firsts and the lasts sorted apart, a gap is where as many have ended as begun.
        """
        firsts = _in_order(version, self.firsts[version])
        all_single = self.firsts[version] == self.lasts[version]
        lasts = firsts if all_single else _in_order(version, self.lasts[version])
        gaps = bytes(map(lt, map(add, lasts, repeat(1)), firsts[1:]))
        self.firsts[version] = _numbers(version, compress(firsts, b"\1" + gaps))
        self.lasts[version] = _numbers(version, compress(lasts, gaps + b"\1"))

    def __bool__(self) -> bool:
        return any(self.firsts.values())

    def _overlapping(self, span: Span) -> slice:
        start = bisect_left(self.lasts[span.version], span.first)
        return slice(start, bisect_right(self.firsts[span.version], span.last))

    def overlaps(self, span: Span) -> bool:
        where = self._overlapping(span)
        return bool(where.start < where.stop)

    def covers(self, span: Span) -> bool:
        at = self._overlapping(span).start
        firsts, lasts = self.firsts[span.version], self.lasts[span.version]
        return self.overlaps(span) and firsts[at] <= span.first and span.last <= lasts[at]

    def cut_out(self, span: Span) -> bool:
        """Removes the span's addresses, and returns whether any of them was in the set."""
        if not self.overlaps(span):
            return False
        firsts, lasts = self.firsts[span.version], self.lasts[span.version]
        where = self._overlapping(span)
        ends = [(firsts[where.start], span.first - 1), (span.last + 1, lasts[where.stop - 1])]
        del firsts[where], lasts[where]
        for first, last in reversed(ends):
            if first <= last:
                firsts.insert(where.start, first)
                lasts.insert(where.start, last)
        return True
