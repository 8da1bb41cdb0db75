"""What the kernel says around an anomaly: who made it, and what its calls touched."""

import ipaddress
import socket
import sys
from ctypes import sizeof
from typing import Any

from ebph._text import decode
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.catalog import Catalog

Row = dict[str, Any]
_CUT = "..."


def describe_context(record: bytes | None, catalog: Catalog, with_command_line: bool) -> Row:
    if record is None:  # it was lost
        return {"command_line": None, "parents": []}
    context = struct.context_event.from_buffer_copy(record)
    parents = []
    for parent in context.parents:
        if not parent.pid:
            break
        entry = catalog.entry(parent.profile) if parent.profile else None
        comm = decode(c_string(parent.comm))
        parents.append({"pid": parent.pid, "comm": comm, "exe": entry and entry.origin.exe})
    length = context.event.command_line_length if with_command_line else 0
    return {"command_line": _arguments(bytes(context.command_line), length), "parents": parents}


def _arguments(kept: bytes, length: int) -> list[str] | None:
    # A server that sets its own title pads it with NULs.
    line = kept[:length].rstrip(b"\0")
    arguments = [decode(argument) for argument in line.split(b"\0")]
    return (arguments + [_CUT] * (length > len(kept) <= len(line) + 1)) if line else None


def describe_subject(record: bytes) -> Row | None:
    event, content = struct.event.from_buffer_copy(record), record[sizeof(struct.event) :]
    call = call_names()[event.call]
    if event.subject_kind == const.SUBJECT_PATH:
        is_cut = len(content) == const.SUBJECT_BYTES
        return {"call": call, "path": decode(c_string(content)) + _CUT * is_cut}
    address = socket_address(content)
    return {"call": call, "address": address} if address else None


def socket_address(raw: bytes) -> str | None:
    """A `struct sockaddr` as text, or None if it is of another family or too short."""
    family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4])
    if family == socket.AF_INET and len(raw) >= 8:
        return f"{ipaddress.IPv4Address(raw[4:8])}:{port}"
    if family == socket.AF_INET6 and len(raw) >= 24:
        address = ipaddress.IPv6Address(raw[8:24])
        return f"{address.ipv4_mapped}:{port}" if address.ipv4_mapped else f"[{address}]:{port}"
    if family == socket.AF_UNIX and len(raw) > 2:
        is_abstract = not raw[2]
        return "unix:" + decode(b"@" + raw[3:].rstrip(b"\0") if is_abstract else c_string(raw[2:]))
    return None
