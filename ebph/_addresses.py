"""Addresses, prefixes and ranges as people write them."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterator
from typing import NamedTuple, Self

BITS = {4: 32, 6: 128}
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_MAPPED = 0xFFFF << 32
_LEADING_ZERO = re.compile(r"(?:^|[.:])0[0-9]+(?:\.|$)")


class Span(NamedTuple):
    """A range of IPv4 or IPv6 addresses, from `first` to `last` inclusive."""

    version: int
    first: int
    last: int

    @classmethod
    def of_prefix(cls, version: int, address: int, length: int) -> Self:
        host_bits = (1 << BITS[version] - length) - 1
        return cls(version, address & ~host_bits, address | host_bits)

    @classmethod
    def of_mapped(cls, address: int, length: int = 128) -> Self:
        """Returns the span of a prefix in the IPv6 address space, into which IPv4 is mapped."""
        if address >> 32 == _MAPPED >> 32:
            return cls.of_prefix(4, address - _MAPPED, length - 96)
        return cls.of_prefix(6, address, length)

    def mapped_prefix(self) -> tuple[int, int]:
        """Returns this prefix's address and length in the IPv6 space, with IPv4 mapped."""
        host_bits = (self.first ^ self.last).bit_length()
        return self.first + _MAPPED * (self.version == 4), 128 - host_bits

    @property
    def length(self) -> int | None:
        """Returns the prefix length, or None if the span is not a prefix."""
        host_bits = self.first ^ self.last
        if host_bits & (host_bits + 1) or self.first & host_bits:
            return None
        return BITS[self.version] - host_bits.bit_length()

    @property
    def packed(self) -> bytes:
        return self.first.to_bytes(BITS[self.version] // 8)

    def covers(self, other: "Span") -> bool:
        return (
            self.version == other.version and self.first <= other.first <= other.last <= self.last
        )

    def overlaps(self, other: "Span") -> bool:
        return (
            self.version == other.version and self.first <= other.last and other.first <= self.last
        )

    def prefixes(self) -> Iterator["Span"]:
        first = self.first
        while first <= self.last:
            size = 1 << (self.last - first + 1).bit_length() - 1
            size = min(size, first & -first or size)
            yield Span(self.version, first, first + size - 1)
            first += size

    def __str__(self) -> str:
        first = socket.inet_ntop(_FAMILIES[self.version], self.packed)
        if self.first == self.last:
            return first
        if self.length is None:
            return f"{first}-{Span(self.version, self.last, self.last)}"
        return f"{first}/{self.length}"


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _number(text: str) -> tuple[int, int]:
    version = 6 if ":" in text else 4
    if version == 6:
        text = text.removeprefix("[").removesuffix("]").partition("%")[0]
    try:
        return version, int.from_bytes(socket.inet_pton(_FAMILIES[version], text))
    except (OSError, ValueError):
        if re.fullmatch(r"[0-9.]{7,20}", text) and _LEADING_ZERO.search(text):
            problem = "has a leading zero, which some programs read as octal; leave it out"
        else:
            problem = "is not an address, a prefix or a range"
        raise ValueError(f"{_quoted(text)} {problem}") from None


def _prefix_length(version: int, text: str) -> int:
    if re.fullmatch(r"0|[1-9][0-9]{0,2}", text) and int(text) <= BITS[version]:
        return int(text)
    if version == 4 and "." in text:
        with contextlib.suppress(ValueError):
            mask = ipaddress.IPv4Network(f"0.0.0.0/{text}")
            if str(mask.netmask) == text and mask.prefixlen:  # as a wildcard, 0.0.0.0 is one host
                return mask.prefixlen
    raise ValueError(f"{_quoted('/' + text)} is not a prefix length from 0 to {BITS[version]}")


def parse_span(text: str) -> Span:
    """Parses an address, ADDRESS/LENGTH or FIRST-LAST. An IPv4-mapped address is read as IPv4."""
    text = text.strip()
    if "/" in text:
        address, _, length = text.partition("/")
        version, number = _number(address)
        span = Span.of_prefix(version, number, _prefix_length(version, length))
    elif "%" not in text and len(ends := re.split(r"[-\u2013]", text, maxsplit=1)) == 2:
        try:
            (version, first), (other_version, last) = (_number(end.strip()) for end in ends)
        except ValueError as error:
            raise ValueError(f"{_quoted(text)} is not a range: {error}") from None
        if version != other_version or first > last:
            raise ValueError(f"{_quoted(text)} does not run from a lower to a higher address")
        span = Span(version, first, last)
    else:
        version, number = _number(text)
        span = Span(version, number, number)
    # Not the whole of ::ffff:0:0/96, by which bogon lists do not mean all of IPv4.
    is_mapped = span.version == 6 and span.first >> 32 == span.last >> 32 == 0xFFFF
    if is_mapped and span.length != 96:
        return Span(4, span.first - _MAPPED, span.last - _MAPPED)
    return span


def parse_address(text: str) -> Span:
    span = parse_span(text)
    if span.first != span.last:
        raise ValueError(f"{_quoted(text)} is not a single address")
    return span


LOOPBACK = (parse_span("127.0.0.0/8"), parse_span("::1"))
