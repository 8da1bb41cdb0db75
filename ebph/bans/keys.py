"""The keys under which addresses are counted and banned.

A key is 16 bytes of prefix, with IPv4 mapped, and a byte for the prefix's length.
"""

import socket
from collections.abc import Iterable

from ebph._addresses import Span

Range = tuple[int, int]  # first and last; of addresses, IPv4 is mapped
MAPPED = 0xFFFF << 32
MAPPED_PREFIX = bytes(10) + b"\xff\xff"
SIZE = 17


def is_ipv4(key: bytes) -> bool:
    return key.startswith(MAPPED_PREFIX) and key[16] >= 96


def as_text(key: bytes) -> str:
    if is_ipv4(key):
        return f"{socket.inet_ntoa(key[12:16])}/{key[16] - 96}".removesuffix("/32")
    return f"{socket.inet_ntop(socket.AF_INET6, key[:16])}/{key[16]}".removesuffix("/128")


def of_prefix(prefix: Span) -> bytes:
    address, length = prefix.mapped_prefix()
    return address.to_bytes(16) + bytes([length])


def as_span(key: bytes) -> Span:
    return Span.of_mapped(int.from_bytes(key[:16]), key[16])


def as_range(key: bytes) -> Range:
    host_bits = (1 << 128 - key[16]) - 1
    first = int.from_bytes(key[:16]) & ~host_bits
    return first, first | host_bits


def range_of(span: Span) -> Range:
    offset = MAPPED if span.version == 4 else 0
    return span.first + offset, span.last + offset


def merged(ranges: Iterable[Range]) -> list[Range]:
    result: list[Range] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1]:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


def covering(span: Range) -> list[bytes]:
    """Returns every key that could cover these addresses."""
    first, last = span
    host_bits = range((first ^ last).bit_length(), 129)
    return [(first >> bits << bits).to_bytes(16) + bytes([128 - bits]) for bits in host_bits]
