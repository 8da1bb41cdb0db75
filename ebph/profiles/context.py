"""What the kernel says around an anomaly: who made it, and what its calls touched."""

import ipaddress
import socket
import sys
from ctypes import sizeof

from ebph._text import decode
from ebph.events.types import Parent, Touched
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.catalog import Catalog

_CUT = "..."


def parents_in(context: struct.context_event, catalog: Catalog) -> list[Parent]:
    parents = list[Parent]()
    for parent in context.parents:
        if not parent.pid:
            break
        entry = catalog.entry(parent.profile) if parent.profile else None
        comm, exe = decode(c_string(parent.comm)), entry.origin.exe if entry else None
        parents.append({"pid": parent.pid, "comm": comm, "exe": exe})
    return parents


def command_line_in(context: struct.context_event) -> list[str] | None:
    return split_command_line(bytes(context.command_line), context.event.command_line_length)


def split_command_line(kept: bytes, length: int) -> list[str] | None:
    """Returns the words of a command line of this length, of which the start was kept."""
    # A server that sets its own title pads it with NULs.
    line = kept[:length].rstrip(b"\0")
    arguments = [decode(argument) for argument in line.split(b"\0")]
    return (arguments + [_CUT] * (length > len(kept) <= len(line) + 1)) if line else None


def describe_subject(record: bytes) -> Touched | None:
    event, content = struct.event.from_buffer_copy(record), record[sizeof(struct.event) :]
    call = call_names()[event.call]
    if event.subject_kind == const.SUBJECT_PATH:
        is_cut = len(content) == const.SUBJECT_BYTES
        return {"call": call, "path": decode(c_string(content)) + _CUT * is_cut}
    address = socket_address(content)
    return {"call": call, "address": address} if address else None


def socket_address(raw: bytes) -> str | None:
    """Returns a `struct sockaddr` as text, or None if it is of another family or too short."""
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
