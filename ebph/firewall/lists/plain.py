"""Reading lines that hold nothing but an address, a prefix or a range.

Most blocks of a long list are like that, and need no loop in Python.
"""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import count, repeat
from operator import gt, or_, xor
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple

from ebph._addresses import BITS

_COUNTED_IPV4 = re.compile(r"^([0-9.]+)(?:[ \t,][0-9]+)?$", re.MULTILINE)
_FAMILIES = {4: AF_INET, 6: AF_INET6}
_HOST_BITS = {
    version: {"": 0} | {str(n): (1 << bits - n) - 1 for n in range(bits + 1)}
    for version, bits in BITS.items()
}
_PAST_MAPPED = 1 << 48  # An IPv6 address below this may stand for one of IPv4.

# The family, the first and last address, the line's number, and what the list says of the entry.
FileEntry = tuple[int, int, int, int, str]


class PlainBlock(NamedTuple):
    """The entries of lines that follow each other, and are of one family."""

    version: int
    firsts: Sequence[int]
    lasts: Sequence[int]
    first_line: int

    def entries(self) -> Iterator[FileEntry]:
        return zip(
            repeat(self.version), self.firsts, self.lasts, count(self.first_line), repeat("")
        )


def _numbers(version: int, written: Sequence[str]) -> Sequence[int]:
    packed = map(inet_pton, repeat(_FAMILIES[version]), written)
    if version == 6:
        return list(map(int.from_bytes, packed))
    numbers = array("I", b"".join(packed))
    numbers.byteswap()
    return numbers


def _ends(version: int, lines: list[str]) -> tuple[Sequence[int], Sequence[int]]:
    text = "\n".join(lines) + "\n"
    if "-" in text:
        lower, _, upper = zip(*map(str.partition, lines, repeat("-")), strict=True)
        firsts, lasts = _numbers(version, lower), _numbers(version, upper)
        if any(map(gt, firsts, lasts)):
            raise ValueError
        return firsts, lasts
    if "/" in text and "/\n" not in text:
        written, _, lengths = zip(*map(str.partition, lines, repeat("/")), strict=True)
        host_bits = list(map(_HOST_BITS[version].__getitem__, lengths))
        lasts = list(map(or_, _numbers(version, written), host_bits))
        return list(map(xor, lasts, host_bits)), lasts
    if version == 4 and len(counted := _COUNTED_IPV4.findall(text)) == len(lines):
        lines = counted
    return (addresses := _numbers(version, lines)), addresses


def plain_block(lines: list[str], first_line: int) -> PlainBlock | None:
    version = 6 if ":" in lines[0] else 4
    try:
        firsts, lasts = _ends(version, lines)
    except (OSError, ValueError, KeyError):
        return None
    if version == 4:
        return PlainBlock(4, array("I", firsts), array("I", lasts), first_line)
    return PlainBlock(6, firsts, lasts, first_line) if min(firsts) >= _PAST_MAPPED else None


def plain_entry(line: str, number: int) -> FileEntry | None:
    """Parses a lone address or prefix, in a fraction of the time that a LineReader takes."""
    written, slash, length = line.rstrip().partition("/")
    version = 6 if ":" in written else 4
    try:
        address = int.from_bytes(inet_pton(_FAMILIES[version], written))
        rest = _HOST_BITS[version][length or slash]
    except (OSError, ValueError, KeyError):
        return None
    may_be_mapped = version == 6 and address < _PAST_MAPPED
    return None if may_be_mapped else (version, address & ~rest, address | rest, number, "")
