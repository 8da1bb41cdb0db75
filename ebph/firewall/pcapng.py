"""Writing frames as pcapng, each with a comment."""

import struct

from ebph import __version__

_SECTION, _INTERFACE, _STATISTICS, _PACKET = 0x0A0D0D0A, 1, 5, 6
_BYTE_ORDER, _ETHERNET, _NANOSECONDS = 0x1A2B3C4D, 1, b"\x09"
_COMMENT, _NAME, _FLAGS, _APPLICATION, _DROPPED, _RESOLUTION = 1, 2, 2, 4, 7, 9
_INBOUND = struct.pack("=I", 1)
_TYPES = {4: b"\x08\x00", 6: b"\x86\xdd"}
_LINK_HEADER = 14


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _block(kind: int, body: bytes, *options: tuple[int, bytes]) -> bytes:
    written = (struct.pack("=HH", code, len(value)) + _padded(value) for code, value in options)
    body = _padded(body) + b"".join(written) + bytes(4)
    length = struct.pack("=I", len(body) + 12)
    return struct.pack("=I", kind) + length + body + length


class Pcapng:
    """Makes the blocks of one file. All is Ethernet, since libpcap reads only one link type."""

    def __init__(self, snap_length: int) -> None:
        self._snap_length = snap_length + _LINK_HEADER
        self._numbers: dict[str, int] = {}

    def start(self, interfaces: list[str]) -> bytes:
        version = struct.pack("=IHHq", _BYTE_ORDER, 1, 0, -1)
        section = _block(_SECTION, version, (_APPLICATION, f"ebpH {__version__}".encode()))
        return section + b"".join(map(self._describe, interfaces))

    def _describe(self, interface: str) -> bytes:
        if interface in self._numbers:
            return b""
        self._numbers[interface] = len(self._numbers)
        fields = struct.pack("=HHI", _ETHERNET, 0, self._snap_length)
        return _block(_INTERFACE, fields, (_NAME, interface.encode()), (_RESOLUTION, _NANOSECONDS))

    def packet(
        self, interface: str, has_ethernet: bool, time: int, data: bytes, length: int, comment: str
    ) -> bytes:
        """`time` is in nanoseconds since 1970, and `length` is that of the whole frame."""
        if not has_ethernet:
            link = bytes(12) + _TYPES.get(data[0] >> 4 if data else 0, bytes(2))
            data, length = link + data, length + _LINK_HEADER
        description = self._describe(interface)
        numbers = (self._numbers[interface], *divmod(time, 1 << 32), len(data), length)
        options = (_COMMENT, comment.encode()), (_FLAGS, _INBOUND)
        return description + _block(_PACKET, struct.pack("=5I", *numbers) + data, *options)

    def end(self, time: int, missed: int, comment: str) -> bytes:
        """The packets that were missed are not known by interface, and count for the first."""
        options = (_COMMENT, comment.encode()), (_DROPPED, struct.pack("=Q", missed))
        return _block(_STATISTICS, struct.pack("=3I", 0, *divmod(time, 1 << 32)), *options)
