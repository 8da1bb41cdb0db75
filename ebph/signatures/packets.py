"""A packet as the kernel describes it to user space."""

import socket
import struct as packing
from ctypes import sizeof
from typing import NamedTuple

from ebph.kernel.loader.layout import const, struct

HEADERS = sizeof(struct.ebph_packet) - const.EBPH_PAYLOAD
_FIELDS = packing.Struct("16s16sI4xHHBBBBB?")


class Packet(NamedTuple):
    """What a Python module is given. Public, like struct ebph_packet, whose fields it has."""

    src: str
    dst: str
    size: int
    sport: int
    dport: int
    version: int
    proto: int
    ttl: int
    flags: int
    icmp_type: int
    is_later_fragment: bool
    payload: bytes


def read_packet(headers: bytes, payload: bytes = b"") -> Packet:
    src, dst, *numbers = _FIELDS.unpack_from(headers)
    family, start = (socket.AF_INET, 12) if numbers[3] == 4 else (socket.AF_INET6, 0)
    addresses = (socket.inet_ntop(family, address[start:]) for address in (src, dst))
    return Packet._make((*addresses, *numbers, payload))
