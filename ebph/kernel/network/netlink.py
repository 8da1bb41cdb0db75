"""This network namespace's links, addresses and routes. pyroute2 is imported only when asked."""

import errno
import os
import random
import socket
import struct
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from ebph._text import decode

# Links, and the addresses and routes of both families.
_CHANGE_GROUPS = 0x1 | 0x10 | 0x40 | 0x100 | 0x400
_ETHERNET, _PPP, _RAW_IP, _LOOPBACK, _NO_HEADER = 1, 512, 519, 772, 65534
_HEADER = struct.Struct("IHHII")  # the length, type, flags, sequence and sender of a message
_GET_LINKS, _GET_ADDRESSES, _GET_ROUTES, _GET_QDISCS = 18, 22, 26, 38
_DUMP, _INTERRUPTED, _ERROR, _DONE = 0x301, 0x10, 2, 3
_WITHOUT_STATISTICS = struct.pack("HHI", 8, 29, 8)  # IFLA_EXT_MASK
_DUMP_SECONDS = 10
_INGRESS_PARENT = 0xFFFFFFF1
_STACKED = ("vlan", "macvlan", "macvtap", "ipvlan")
_ROUTE_HEADERS = 28
_NEXT_HOP_ATTRIBUTES = (5, 9, 18)  # RTA_GATEWAY, RTA_MULTIPATH and RTA_VIA


@dataclass(frozen=True)
class Link:
    """A network interface, as netlink describes it."""

    index: int
    name: str
    hardware: int
    mtu: int
    xdp_program: int  # its id, or 0
    master: int = 0  # the index of its bridge or bond
    parent: int = 0  # the index of the device that it is stacked on
    handles_vlans: bool = False

    @property
    def has_ethernet(self) -> bool:
        return self.hardware in (_ETHERNET, _LOOPBACK)

    @property
    def is_loopback(self) -> bool:
        return self.hardware == _LOOPBACK

    @property
    def has_known_framing(self) -> bool:
        return self.has_ethernet or self.hardware in (_PPP, _RAW_IP, _NO_HEADER)


def _messages(kind: int, request: bytes) -> Iterator[bytes]:
    """Yields the messages of one dump. Raises InterruptedError if a change may have hidden one."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as route:
        route.send(_HEADER.pack(_HEADER.size + len(request), kind, _DUMP, 1, 0) + request)
        while True:
            batch, at = route.recv(1 << 16), 0
            while at < len(batch):
                length, type, flags, _, _ = _HEADER.unpack_from(batch, at)
                # A router's table never stands still, and has each gateway many times over.
                if flags & _INTERRUPTED and kind != _GET_ROUTES:
                    raise InterruptedError(errno.EINTR, "netlink: the network keeps changing")
                if type in (_ERROR, _DONE):
                    if code := -struct.unpack_from("i", batch, at + _HEADER.size)[0]:
                        raise OSError(code, f"netlink: {os.strerror(code)}")
                    return
                yield batch[at : at + length]
                at += (length + 3) & ~3


def _dump(
    kind: int, request: bytes, decoder: Any, key: Callable[[bytes], Hashable] = bytes
) -> list[Any]:
    """Returns one decoded message for each key, from a dump that no change has interrupted.

    pyroute2 decodes while it reads, which takes so long that a busy host changes every time.
    """
    deadline = time.monotonic() + _DUMP_SECONDS
    while True:
        try:
            distinct = {key(message): message for message in _messages(kind, request)}
            break
        except InterruptedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(random.uniform(0, 0.01))
    messages = list(map(decoder, distinct.values()))
    for message in messages:
        message.decode()
    return messages


def _xdp_program(xdp: Any) -> int:
    ids = (xdp and xdp.get_attr(f"IFLA_XDP_{mode}_PROG_ID") for mode in ("DRV", "SKB"))
    return next(filter(None, ids), 0)


def _link(message: Any) -> Link:
    kind = message.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")
    filters_vlans = kind == "bridge" and message.get_nested(
        "IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_BR_VLAN_FILTERING"
    )
    is_stacked = kind in _STACKED and message.get_attr("IFLA_LINK_NETNSID") is None
    return Link(
        message["index"],
        decode(os.fsencode(message.get("ifname"))),
        message["ifi_type"],
        message.get("mtu"),
        _xdp_program(message.get_attr("IFLA_XDP")),
        message.get_attr("IFLA_MASTER") or 0,
        (is_stacked and message.get_attr("IFLA_LINK")) or 0,
        bool(filters_vlans) or kind == "vlan",
    )


def links() -> list[Link]:
    from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

    return list(map(_link, _dump(_GET_LINKS, bytes(16) + _WITHOUT_STATISTICS, ifinfmsg)))


def own_addresses() -> list[str]:
    """Returns this host's addresses, each with its prefix length.

    A point-to-point link adds the address of its far end.
    """
    from pyroute2.netlink.rtnl.ifaddrmsg import ifaddrmsg

    found = []
    for message in _dump(_GET_ADDRESSES, bytes(8), ifaddrmsg):
        local, peer = message.get("local"), message.get("address")
        found.append(f"{peer or local}/{message['prefixlen']}")
        if local and local != peer:
            found.append(local)
    return found


def _next_hop(route: bytes) -> bytes:
    next_hop, at = b"", _ROUTE_HEADERS
    while at + 4 <= len(route):
        length, kind = struct.unpack_from("HH", route, at)
        if kind in _NEXT_HOP_ATTRIBUTES:
            next_hop += route[at : at + length]
        at += max(4, (length + 3) & ~3)
    return next_hop


def gateways() -> list[str]:
    from pyroute2.netlink.rtnl.rtmsg import rtmsg

    found = set()
    for family in (socket.AF_INET, socket.AF_INET6):
        # One route for each next hop, since decoding all would take a router minutes.
        for message in _dump(_GET_ROUTES, bytes([family]) + bytes(11), rtmsg, _next_hop):
            for hop in (message, *(message.get("multipath") or ())):
                via = hop.get_attr("RTA_VIA")
                found.add(hop.get_attr("RTA_GATEWAY") or (via and via["addr"]))
    return sorted(filter(None, found))


def ingress_qdisc(index: int) -> str | None:
    from pyroute2.netlink.rtnl.tcmsg import tcmsg

    def if_ours(message: bytes) -> bool:
        return struct.unpack_from("4xi4xI", message, _HEADER.size) == (index, _INGRESS_PARENT)

    qdiscs = _dump(_GET_QDISCS, bytes(20), tcmsg, if_ours)
    kinds = (q.get("kind") for q in qdiscs if (q["index"], q["parent"]) == (index, _INGRESS_PARENT))
    return next(kinds, None)


class ChangeSignal:
    """A socket that becomes readable when a link, an address or a route changes."""

    def __init__(self) -> None:
        kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
        self._socket = socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_ROUTE)
        self._socket.bind((0, _CHANGE_GROUPS))

    def fileno(self) -> int:
        return self._socket.fileno()

    def clear(self) -> None:
        for _ in range(10_000):
            try:
                self._socket.recv(1)
            except BlockingIOError:
                return
            except OSError:  # it overflowed, which only says once more that something changed
                pass

    def close(self) -> None:
        self._socket.close()
