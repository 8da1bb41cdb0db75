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
    const.PEER_UNIX: "unix_socket",
    const.PEER_TOO_MANY_FILES: "too_many_files",
    const.PEER_DATAGRAMS: "datagrams",
    const.PEER_EVENT_LOOP: "event_loop",
    const.PEER_THREADS: "other_threads",
}


def describe(peer: struct.peer, needed_score: int) -> Peer:
    """Returns the client as an alert shows it, with any doubt that it caused the burst.

    `needed_score` is what this client must account for by itself.
    """
    doubt = _DOUBTS.get(peer.kind)
    jiffy = time.clock_getres(_CLOCK_MONOTONIC_COARSE)
    if not doubt and peer.overtaken * jiffy > _LONGEST_QUEUEING:
        doubt = "other_work"
    if not doubt and peer.silent * jiffy > _LONGEST_SILENCE:
        doubt = "idle"
    if not doubt and peer.score < needed_score:
        doubt = "other_causes"
    result = Peer(address=None, port=None, local_port=None, certain=not doubt, doubt=doubt)
    if peer.kind >= const.PEER_TCP and peer.score:
        address = ipaddress.IPv6Address(bytes(peer.address))
        text = str(address.ipv4_mapped or address)
        result |= {"address": text, "port": peer.port, "local_port": peer.local_port}
    return result
