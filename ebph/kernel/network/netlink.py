"""This network namespace's links, addresses and routes. pyroute2 is imported only when asked."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ebph._text import decode

# Links, and the addresses and routes of both families.
_CHANGE_GROUPS = 0x1 | 0x10 | 0x40 | 0x100 | 0x400
_ETHERNET, _PPP, _RAW_IP, _LOOPBACK, _NO_HEADER = 1, 512, 519, 772, 65534
_INGRESS_PARENT = 0xFFFFFFF1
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

    @property
    def has_ethernet(self) -> bool:
        return self.hardware in (_ETHERNET, _LOOPBACK)

    @property
    def is_loopback(self) -> bool:
        return self.hardware == _LOOPBACK

    @property
    def has_known_framing(self) -> bool:
        return self.has_ethernet or self.hardware in (_PPP, _RAW_IP, _NO_HEADER)


@contextlib.contextmanager
def _connection() -> Iterator[Any]:
    from pyroute2 import IPRoute, NetlinkError

    try:
        with IPRoute(groups=0) as route:
            yield route
    except NetlinkError as error:
        raise OSError(error.code, f"netlink: {error.args[-1]}") from error


def _xdp_program(xdp: Any) -> int:
    ids = (xdp and xdp.get_attr(f"IFLA_XDP_{mode}_PROG_ID") for mode in ("DRV", "SKB"))
    return next(filter(None, ids), 0)


def links() -> list[Link]:
    with _connection() as route:
        return [
            Link(
                message["index"],
                decode(os.fsencode(message.get("ifname"))),
                message["ifi_type"],
                message.get("mtu"),
                _xdp_program(message.get_attr("IFLA_XDP")),
            )
            for message in route.get_links()
        ]


def own_addresses() -> list[str]:
    """Returns this host's addresses, each with its prefix length.

    A point-to-point link adds the address of its far end.
    """
    found = []
    with _connection() as route:
        for message in route.get_addr():
            local, peer = message.get("local"), message.get("address")
            found.append(f"{peer or local}/{message['prefixlen']}")
            if local and local != peer:
                found.append(local)
    return found


class _DistinctRoutes:
    """Keeps one route for each next hop. Decoding all would take a router minutes."""

    def __init__(self) -> None:
        self.by_next_hop: dict[bytes, bytes] = {}

    def write(self, route: bytes) -> None:
        next_hop, at = b"", _ROUTE_HEADERS
        while at + 4 <= len(route):
            length, kind = struct.unpack_from("HH", route, at)
            if kind in _NEXT_HOP_ATTRIBUTES:
                next_hop += route[at : at + length]
            at += max(4, (length + 3) & ~3)
        self.by_next_hop[next_hop] = route


def gateways() -> list[str]:
    from pyroute2.netlink.rtnl.rtmsg import rtmsg

    routes, found = _DistinctRoutes(), set()
    with _connection() as route:
        for family in (socket.AF_INET, socket.AF_INET6):
            route.route_dump(routes, family, fmt="raw")
    for message in map(rtmsg, routes.by_next_hop.values()):
        message.decode()
        for hop in (message, *(message.get("multipath") or ())):
            via = hop.get_attr("RTA_VIA")
            found.add(hop.get_attr("RTA_GATEWAY") or (via and via["addr"]))
    return sorted(filter(None, found))


def ingress_qdisc(index: int) -> str | None:
    with _connection() as route:
        kinds = (q.get("kind") for q in route.get_qdiscs(index) if q["parent"] == _INGRESS_PARENT)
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
