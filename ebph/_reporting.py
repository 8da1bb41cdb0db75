"""libebph's reporting API, for Python. Public as part of `ebph.client`."""

import ctypes
import errno
import ipaddress
import os
import socket
import sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_Root = str | os.PathLike[str] | None
_TRANSPORTS = {"shared_memory": 0, "socket": 1}
_WAIT = 2


class _RawReport(ctypes.Structure):
    """A report as libebph's `ebph_read` fills it in."""

    _fields_ = (("channel", c_char_p), ("family", c_int), ("data", c_void_p), ("length", c_size_t))


_SIGNATURES = {
    "ebph_writer_open": (c_void_p, c_char_p, c_char_p, c_uint),
    "ebph_report_address": (c_int, c_void_p, c_char_p),
    "ebph_report_line": (c_int, c_void_p, c_char_p, c_size_t),
    "ebph_writer_flush": (c_int, c_void_p),
    "ebph_writer_close": (None, c_void_p),
    "ebph_reader_open": (c_void_p, c_char_p),
    "ebph_read": (c_int, c_void_p, POINTER(_RawReport), c_int),
    "ebph_reader_missed": (c_uint64, c_void_p),
    "ebph_reader_close": (None, c_void_p),
}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libebph.so")), use_errno=True)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def _checked(result: int | None) -> int:
    if result is None or result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class _Handle:
    """An open writer or reader of libebph, which a `with` block closes."""

    _closer: str

    def __init__(self, handle: int | None) -> None:
        self._handle: int | None = _checked(handle)

    def _call(self, name: str, *arguments: Any) -> int:
        if self._handle is None:
            raise ValueError("it is closed")
        return _checked(getattr(_library(), name)(self._handle, *arguments))

    def close(self) -> None:
        handle, self._handle = self._handle, None
        getattr(_library(), self._closer)(handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _encoded(root: _Root) -> bytes | None:
    return None if root is None else os.fsencode(root)


class Reporter(_Handle):
    """Reports to the jails that read `channel`, from any thread. Failures raise OSError.

    It works while the daemon is down, and connects when it is back. With `wait`, a full ring waits
    for its readers; without, its oldest reports are overwritten.
    """

    _closer = "ebph_writer_close"

    def __init__(
        self,
        channel: str,
        root: _Root = None,
        *,
        transport: Literal["shared_memory", "socket"] = "shared_memory",
        wait: bool = False,
    ) -> None:
        if transport not in _TRANSPORTS:
            raise ValueError(f"transport must be {' or '.join(_TRANSPORTS)}")
        flags = _TRANSPORTS[transport] | (_WAIT if wait else 0)
        super().__init__(_library().ebph_writer_open(_encoded(root), channel.encode(), flags))

    def address(self, address: str | _Address) -> None:
        """Counts one failure."""
        packed = ipaddress.ip_address(address).packed
        family, gap = (socket.AF_INET, 2) if len(packed) == 4 else (socket.AF_INET6, 6)
        self._call("ebph_report_address", family.to_bytes(2, sys.byteorder) + bytes(gap) + packed)

    def line(self, line: str | bytes) -> None:
        """Hands one line to the jail's filter."""
        content = line.encode(errors="backslashreplace") if isinstance(line, str) else line
        self._call("ebph_report_line", content, len(content))

    def flush(self) -> None:
        """Waits up to a second for the reports so far to be handed over."""
        self._call("ebph_writer_flush")


class Report(NamedTuple):
    """One report from a channel, which has either an address or a line."""

    channel: str
    address: _Address | None
    line: bytes | None


class ReportReader(_Handle):
    """Receives every report from now on, beside the daemon. Only one thread may use it."""

    _closer = "ebph_reader_close"

    def __init__(self, root: _Root = None) -> None:
        super().__init__(_library().ebph_reader_open(_encoded(root)))

    def read(self, timeout: float | None = None) -> Report | None:
        """Returns the next report, or None after `timeout` seconds with no report."""
        raw = _RawReport()
        while True:
            try:
                if not self._call("ebph_read", raw, -1 if timeout is None else int(timeout * 1000)):
                    return None
                break
            except OSError as error:
                if error.errno != errno.EINTR:
                    raise
        channel, content = (
            raw.channel.decode(errors="replace"),
            ctypes.string_at(raw.data, raw.length),
        )
        if raw.family == socket.AF_UNSPEC:
            return Report(channel, None, content)
        return Report(channel, ipaddress.ip_address(content), None)

    @property
    def missed(self) -> int:
        """Returns how many reports were overwritten before this reader came to them."""
        return self._call("ebph_reader_missed")
