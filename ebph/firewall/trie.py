"""Compiling sorted spans into the trie that bpf/firewall/tries.c searches.

A branch has about one slot for each span under it, and skips the bits that they all share. So the
depth depends on how the spans cluster, and hardly on how many there are.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain, compress, count, islice, repeat
from operator import add, gt, mul, sub

from ebph._addresses import BITS
from ebph._errors import BadInput
from ebph.kernel.loader.layout import const

_LEAST_WIDTH = 4  # bounds the depth at a quarter of the address's bits
_PACKED_AT_ONCE = 4096


def require_room(words: "array[int]", more: int) -> None:
    if len(words) + more > const.MAX_TABLE_WORDS:
        raise BadInput(
            f"the lists and rules compile to over {const.MAX_TABLE_WORDS >> 17} MiB; use fewer, or"
            " move addresses from rules to lists"
        )


def _joined(lows: "array[int]", highs: "array[int]") -> "array[int]":
    """Returns words with these halves."""
    halves = lows + highs
    halves[::2], halves[1::2] = lows, highs
    return array("Q", halves.tobytes())


def append_trie(
    words: "array[int]",
    version: int,
    firsts: Sequence[int],
    lasts: Sequence[int],
    values: Sequence[int] | None = None,
) -> int:
    """Appends a trie of the spans to the table, and returns its root, which is 0 for no spans."""
    if not firsts:
        return 0
    stride = (1 if version == 4 else 4) + (values is not None)
    require_room(words, stride * len(firsts))
    builder = _Builder(words, firsts, lasts, stride)
    if version == 4:
        spans = _joined(array("I", lasts), array("I", firsts))
    else:
        ends = chain.from_iterable(zip(firsts, lasts, strict=True))
        spans = array("Q")
        while part := b"".join(map(int.to_bytes, islice(ends, _PACKED_AT_ONCE), repeat(16))):
            spans.frombytes(part)
        spans.byteswap()
    if values is None:
        words.extend(spans)
    else:
        words.extend(chain.from_iterable(zip(*[iter(spans)] * (stride - 1), values, strict=True)))
    root = builder.slot(0, len(firsts), 0, (1 << BITS[version]) - 1, 0)
    return int(root | builder.depth << const.SLOT_DEPTH)


class _Builder:
    """Appends the branches of one trie to the table, and notes how deep they go."""

    def __init__(
        self, words: "array[int]", firsts: Sequence[int], lasts: Sequence[int], stride: int
    ) -> None:
        self._words = words
        self._firsts = firsts
        self._lasts = lasts
        self._spans_at = len(words)
        self._stride = stride
        self._are_single = firsts == lasts
        self.depth = 0

    def slot(self, start: int, stop: int, lowest: int, highest: int, depth: int) -> int:
        """Returns the slot for the spans from `start` to `stop`, and appends any branch it needs.

        Those spans are all that overlap the addresses from `lowest` to `highest`.
        """
        if stop - start <= const.LEAF_SPANS:
            return int(self._spans_at + start * self._stride | stop - start << const.SLOT_COUNT)
        self.depth = max(self.depth, depth + 1)
        lowest, highest = max(lowest, self._firsts[start]), min(highest, self._lasts[stop - 1])
        top = (lowest ^ highest).bit_length()
        floor = 64 if top > 64 else 0  # the kernel takes the bits from one half
        shift = max(floor, top - max(_LEAST_WIDTH, (stop - start).bit_length()))
        base = lowest >> top << top
        at = self._append_branch(start, stop, range(base, base + (1 << top), 1 << shift), depth)
        return int(at | shift << const.SLOT_SHIFT | top - shift << const.SLOT_WIDTH)

    def _append_branch(self, start: int, stop: int, edges: range, depth: int) -> int:
        words, at, step = self._words, len(self._words), edges.step
        require_room(words, len(edges))
        starts = array(
            "I", map(bisect_left, repeat(self._lasts), edges, repeat(start), repeat(stop))
        )
        stops = starts[1:] + array("I", [stop])
        if not self._are_single:  # Then one span may reach over an edge, into the next slot.
            upper_edges = range(edges.start + step, edges.stop + step, step)
            limits = map(min, map(add, stops, repeat(1)), repeat(stop))
            stops = array("I", map(bisect_left, repeat(self._firsts), upper_edges, stops, limits))
        counts = array("I", map(sub, stops, starts))
        offsets = map(add, map(mul, starts, repeat(self._stride)), repeat(self._spans_at))
        words.extend(_joined(array("I", offsets), counts))
        for index in compress(count(), map(gt, counts, repeat(const.LEAF_SPANS))):
            edge = edges[index]
            words[at + index] = self.slot(
                starts[index], stops[index], edge, edge + step - 1, depth + 1
            )
        return at
