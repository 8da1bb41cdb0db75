"""Compiling a list's single IPv4 addresses into the buckets that bpf/firewall/lists.c looks in.

They are most of any long list, and a bucket costs one cache miss where the trie costs two.
"""

from array import array
from collections.abc import Sequence
from operator import eq

from ebph.firewall.trie import require_room
from ebph.kernel.loader.layout import const

_MEAN_FILL = 2  # which leaves about 4% of the addresses over


def append_buckets(
    words: "array[int]", firsts: Sequence[int], lasts: Sequence[int]
) -> tuple[int, Sequence[int], Sequence[int]]:
    """Returns the parameter for the buckets, and the spans that are left for the trie."""
    buckets = sum(map(eq, firsts, lasts)) // _MEAN_FILL
    if not buckets:
        return 0, firsts, lasts
    size, factor = const.BUCKET_ADDRESSES, const.BUCKET_FACTOR
    addresses, fill = array("I", bytes(4 * size * buckets)), bytearray(buckets)
    other_firsts, other_lasts = array("I"), array("I")
    for first, last in zip(firsts, lasts, strict=True):
        bucket = (first * factor & 0xFFFFFFFF) * buckets >> 32
        if first == last != 0 and (used := fill[bucket]) < size:
            addresses[bucket * size + used] = first
            fill[bucket] = used + 1
        else:
            other_firsts.append(first)
            other_lasts.append(last)
    words.extend([0] * (len(words) % 2))  # no bucket straddles two cache lines
    require_room(words, len(addresses) // 2)
    parameter = buckets << 32 | len(words)
    words.frombytes(addresses.tobytes())
    return parameter, other_firsts, other_lasts
