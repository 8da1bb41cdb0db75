"""Reading pcap and pcapng files.

Written here because libpcap and dpkt both take one link type for a whole pcapng file, and a capture
of several interfaces has several.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ebph._errors import BadInput
from ebph._files import Damaged, Unpacked
from ebph._times import SECOND

_PCAP_TICKS = {0xA1B2C3D4: 10**6, 0xA1B23C4D: 10**9}
_SECTION = b"\x0a\x0d\x0d\x0a"
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_PACKET_HEADERS = {_PACKET: "IIIII", _OLD_PACKET: "H2xIIII"}
_RESOLUTION, _TIME_OFFSET = 9, 14
_LARGEST_RECORD = 16 << 20
_LARGEST_FRAME = 65535

_ETHERNET = 1
_RAW_IP = (12, 14, 101, 228, 229)
# The length of the header, and where in it the Ethernet type is.
_COOKED = {113: (16, 14), 276: (20, 0)}
_TYPE_BY_VERSION = {6: b"\x86\xdd"}


class Captured(NamedTuple):
    """One packet of a capture, and when it was captured."""

    time: int  # in nanoseconds
    frame: bytes  # as Ethernet


class _Interface(NamedTuple):
    """An interface of a capture: how its packets are framed, and how its times are counted."""

    link_type: int
    ticks: int  # in a second
    offset: int = 0  # in seconds

    def captured(self, stamp: int, data: bytes, length: int) -> Captured:
        """Returns a record as a packet. What the snap length cut off is filled with zeros."""
        data = data[:_LARGEST_FRAME].ljust(min(length, _LARGEST_FRAME), b"\0")
        return Captured(stamp * SECOND // self.ticks + self.offset * SECOND, self._framed(data))

    def _framed(self, data: bytes) -> bytes:
        if self.link_type == _ETHERNET:
            return data
        if self.link_type in _RAW_IP:
            version = data[0] >> 4 if data else 4
            return bytes(12) + _TYPE_BY_VERSION.get(version, b"\x08\x00") + data
        if self.link_type in _COOKED:
            length, type_at = _COOKED[self.link_type]
            return bytes(12) + data[type_at : type_at + 2] + data[length:]
        raise Damaged(f"its link type {self.link_type} is not Ethernet, raw IP or Linux cooked")


def read_capture(file: io.BufferedReader, name: str) -> Iterator[Captured]:
    """Yields every whole packet before it raises BadInput for a damaged one."""
    count = 0
    try:
        stream = Unpacked(file)
        source, magic = _Source(stream), stream.read(4)
        for packet in _read_pcapng(source) if magic == _SECTION else _read_pcap(source, magic):
            count += 1
            yield packet
    except (Damaged, struct.error) as error:
        problem = "a block is too short" if isinstance(error, struct.error) else error
        where = f" after packet {count}" if count else ""
        raise BadInput(f"cannot read {name}{where}: {problem}") from error


class _Source:
    """Reads exact numbers of bytes from a capture, and raises Damaged if they are not there."""

    def __init__(self, stream: Unpacked) -> None:
        self._stream = stream

    def take(self, size: int, may_end: bool = False) -> bytes:
        if not 0 <= size <= _LARGEST_RECORD:
            raise Damaged("a record has an impossible length")
        data = self._stream.read(size)
        if len(data) < size and (data or not may_end):
            raise Damaged("it is cut short")
        return data


def _read_pcap(source: _Source, magic: bytes) -> Iterator[Captured]:
    order = "<" if int.from_bytes(magic, "little") in _PCAP_TICKS else ">"
    ticks = _PCAP_TICKS.get(int.from_bytes(magic, "little" if order == "<" else "big"))
    if not ticks:
        raise Damaged("it is neither pcap nor pcapng" if magic else "it is empty")
    (link_type,) = struct.unpack(f"{order}16xI", source.take(20))
    interface, record = _Interface(link_type & 0xFFFF, ticks), struct.Struct(f"{order}IIII")
    while header := source.take(record.size, may_end=True):
        seconds, fraction, size, length = record.unpack(header)
        yield interface.captured(seconds * ticks + fraction, source.take(size), length)


def _read_pcapng(source: _Source) -> Iterator[Captured]:
    time = 0
    for order, kind, body in _blocks(source):
        if kind == int.from_bytes(_SECTION):
            interfaces: list[_Interface] = []
        elif kind == _INTERFACE:
            interfaces.append(_describe_interface(order, body))
        elif kind == _SIMPLE_PACKET:  # has no time of its own
            (length,) = struct.unpack_from(f"{order}I", body)
            packet = _numbered(interfaces, 0).captured(0, body[4 : 4 + length], length)
            yield packet._replace(time=time)
        elif header := _PACKET_HEADERS.get(kind):
            number, high, low, size, length = struct.unpack_from(order + header, body)
            if 20 + size > len(body):
                raise Damaged("a packet is longer than its block")
            interface = _numbered(interfaces, number)
            packet = interface.captured(high << 32 | low, body[20 : 20 + size], length)
            time = packet.time
            yield packet


def _numbered(interfaces: list[_Interface], number: int) -> _Interface:
    if number >= len(interfaces):
        raise Damaged("a packet names an interface that is not described")
    return interfaces[number]


def _blocks(source: _Source) -> Iterator[tuple[str, int, bytes]]:
    header = _SECTION + source.take(8)
    while header:
        if header[:4] == _SECTION:
            if header[8:] not in _BYTE_ORDERS:
                raise Damaged("a section has no byte order")
            order = _BYTE_ORDERS[header[8:]]
        kind, length = struct.unpack_from(f"{order}II", header)
        rest = header[8:] + source.take(length - 12)
        if rest[-4:] != header[4:8]:
            raise Damaged("a block's two lengths differ")
        yield order, kind, rest[:-4]
        header = source.take(12, may_end=True)


def _describe_interface(order: str, body: bytes) -> _Interface:
    interface, at = _Interface(struct.unpack_from(f"{order}H", body)[0], 10**6), 8
    while at + 4 <= len(body):
        code, size = struct.unpack_from(f"{order}HH", body, at)
        if code == _RESOLUTION:
            (resolution,) = struct.unpack_from("B", body, at + 4)
            base = 2 if resolution & 0x80 else 10
            interface = interface._replace(ticks=base ** (resolution & 0x7F))
        elif code == _TIME_OFFSET:
            interface = interface._replace(offset=struct.unpack_from(f"{order}q", body, at + 4)[0])
        at += 4 + (size + 3) // 4 * 4
    return interface
