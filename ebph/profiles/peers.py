"""How sure it is that a client caused an anomaly. docs/alerts.md gives the rules."""

import ipaddress
import time

from ebph.events.types import Peer
from ebph.kernel.loader.layout import const, struct

_LONGEST_SILENCE = 10  # seconds
_LONGEST_QUEUEING = 0.1  # a client's request may come before it is accepted
_CLOCK_MONOTONIC_COARSE = 6  # it moves once a jiffy
_DOUBTS = {
    const.PEER_SEVERAL: "several_connections",
    const.PEER_TOO_MANY_FILES: "too_many_files",
    const.PEER_DATAGRAMS: "datagrams",
    const.PEER_EVENT_LOOP: "event_loop",
    const.PEER_THREADS: "other_threads",
}


def address_text(packed: bytes) -> str:
    address = ipaddress.IPv6Address(packed)
    return str(address.ipv4_mapped or address)


def is_loopback(packed: bytes) -> bool:
    return ipaddress.ip_address(address_text(packed)).is_loopback


def nobody(doubt: str | None) -> Peer:
    return Peer(address=None, port=None, local_port=None, certain=not doubt, doubt=doubt)


def doubt_of(peer: struct.peer, needed_score: int) -> str | None:
    """Returns any doubt that the one connection which the kernel found caused the burst.

    `needed_score` is what this client must account for by itself.
    """
    is_unix = peer.kind == const.PEER_UNIX
    if doubt := _DOUBTS.get(peer.unix_kind if is_unix else peer.kind):
        return doubt
    jiffy = time.clock_getres(_CLOCK_MONOTONIC_COARSE)
    if not is_unix and peer.overtaken * jiffy > _LONGEST_QUEUEING:
        return "other_work"
    if peer.silent * jiffy > _LONGEST_SILENCE:
        return "idle"
    return "other_causes" if peer.score < needed_score else None


def describe(peer: struct.peer, needed_score: int) -> Peer:
    """Returns the other end of that connection, as an alert shows it."""
    result = nobody("unix_socket" if peer.kind == const.PEER_UNIX else doubt_of(peer, needed_score))
    if peer.kind >= const.PEER_TCP and peer.score:
        address = address_text(bytes(peer.address))
        result |= {"address": address, "port": peer.port, "local_port": peer.local_port}
    return result
