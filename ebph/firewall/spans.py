"""Large sets of addresses, as sorted spans that do not touch."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, MutableSequence

from ebph.firewall.addresses import BITS, Span


def number_list(version: int) -> MutableSequence[int]:
    return array("I") if version == 4 else []


class SpanSet:
    def __init__(self, spans: Iterable[tuple[int, int, int]]) -> None:
        # One number a span sorts several times faster than a tuple, in a third of the memory.
        keys: dict[int, list[int]] = {4: [], 6: []}
        for version, first, last in spans:
            keys[version].append(first << BITS[version] | last)
        self.firsts = {version: number_list(version) for version in BITS}
        self.lasts = {version: number_list(version) for version in BITS}
        for version, unsorted in keys.items():
            unsorted.sort()
            self._merge(version, unsorted)

    def _merge(self, version: int, keys: list[int]) -> None:
        firsts, lasts, bits = self.firsts[version], self.lasts[version], BITS[version]
        mask, reached = (1 << bits) - 1, -2
        for key in keys:
            first, last = key >> bits, key & mask
            if first > reached + 1:
                firsts.append(first)
                lasts.append(reached := last)
            elif last > reached:
                lasts[-1] = reached = last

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
        """Returns whether any of it was in the set."""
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
