"""What is counted and banned: 16 bytes of prefix, with IPv4 mapped, and a byte for its length."""

import socket

from ebph.jails.definitions import Range

MAPPED_PREFIX = bytes(10) + b"\xff\xff"
SIZE = 17


def is_ipv4(key: bytes) -> bool:
    return key.startswith(MAPPED_PREFIX) and key[16] >= 96


def as_text(key: bytes) -> str:
    if is_ipv4(key):
        return f"{socket.inet_ntoa(key[12:16])}/{key[16] - 96}".removesuffix("/32")
    return f"{socket.inet_ntop(socket.AF_INET6, key[:16])}/{key[16]}".removesuffix("/128")


def as_range(key: bytes) -> Range:
    host_bits = (1 << 128 - key[16]) - 1
    first = int.from_bytes(key[:16]) & ~host_bits
    return first, first | host_bits


def covering(span: Range) -> list[bytes]:
    """Every key that could cover these addresses."""
    first, last = span
    host_bits = range((first ^ last).bit_length(), 129)
    return [(first >> bits << bits).to_bytes(16) + bytes([128 - bits]) for bits in host_bits]
