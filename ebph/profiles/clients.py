"""The client behind a high alert, also through a proxy on this host or among a server's threads."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ebph.events.types import Peer
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.steps import Steps
from ebph.profiles import peers, proxy_trace, thread_trace
from ebph.profiles.proxy_trace import UNCONFIRMED, Forwarded
from ebph.profiles.request_lines import request_line
from ebph.profiles.session import Session

_MOST_PROXIES = 3  # one behind the other
_MOST_SUSPECTS = 32
_MOST_HEADS = 4
_CLOCK_SLACK = 1000  # nanoseconds, between reading the one clock and the other


class Lead(NamedTuple):
    """What the kernel found at an alert. `since` is when the behaviour began."""

    found: struct.peer_event
    context: struct.context_event | None
    since: int
    needed_score: int
    connected: Sequence[bytes] = ()  # the addresses of its process's clients


def _as_step(peer: struct.peer) -> struct.socket_step | None:
    """Returns the process's end of its one connection."""
    if peer.kind == const.PEER_UNIX:
        return struct.socket_step(link=peer.address[0], sequence=peer.sequence, flags=const.ON_UNIX)
    if peer.kind < const.PEER_TCP:
        return None
    link = peer.port << 16 | peer.local_port
    end = struct.socket_step(
        link=link, sequence=peer.sequence, port=peer.port, local_port=peer.local_port
    )
    end.address[:] = list(peer.address)
    return end


def _named(end: struct.socket_step, doubt: str | None) -> Peer:
    if end.flags & const.ON_UNIX:
        return peers.nobody(doubt or "unix_socket")
    address = peers.address_text(bytes(end.address))
    return Peer(
        address=address, port=end.port, local_port=end.local_port, certain=not doubt, doubt=doubt
    )


def _graver(one: str | None, other: str | None) -> str | None:
    return one if one not in (None, UNCONFIRMED) else other or one


def _addresses(clients: Iterable[struct.socket_step]) -> list[bytes]:
    return [bytes(each.address) for each in clients if not each.flags & const.ON_UNIX]


def _family(context: struct.context_event | None) -> list[tuple[int, int]]:
    """Returns the pid and the start of the process and its parents, up to one that accepts."""
    if not context:
        return []
    # A start is on the clock that goes on during suspend.
    suspended = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
    pids, family = (context.event.pid, *(each.pid for each in context.parents)), []
    for pid, standing in zip(pids, (context.own, *context.of_parents), strict=True):
        if not pid:
            break
        family.append((pid, standing.started - suspended - _CLOCK_SLACK))
        if standing.has_accepted:
            break
    return family


class Clients:
    """Follows the kernel's lead through the logs of steps."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._logs = session.monitor.step_logs

    def find(self, lead: Lead) -> Peer:
        """Returns the client. If its doubt is UNCONFIRMED, a later call may be certain."""
        found, event = lead.found.peer, lead.found.event
        peer = peers.describe(found, lead.needed_score)
        if not self._session.config.profiles.trace_clients:
            return self._with_suspects(peer, lead.connected)
        end, doubt = _as_step(found), peers.doubt_of(found, lead.needed_score)
        family = _family(lead.context)
        # A process that the server started may be left over from an earlier request.
        since = min([lead.since, *(started for _, started in family[:-1])])
        claim = thread_trace.claim(self._logs.read(const.LOG_OF_THREADS), event, family, lead.since)
        if claim and found.kind != const.PEER_DATAGRAMS:
            is_likely = claim.doubt in (None, UNCONFIRMED)
            since = lead.since if is_likely else since
            if not (end and end.link == claim.client.link and not doubt):
                end, doubt = claim.client if is_likely else end, claim.doubt
                peer = _named(end, doubt) if end else peer
        steps = self._logs.read(const.LOG_OF_PROXIES)
        if end and (behind := self._behind(steps, end, doubt, since, lead)):
            return behind
        if peer["certain"]:
            return peer
        own, waiting = proxy_trace.waiting_clients(steps, steps.place_of(event.time), event.pid)
        port = 0 if found.kind == const.PEER_UNIX else found.local_port
        proxied = own[:waiting] or proxy_trace.clients_sent_to(steps, port, event.time)
        direct = (each for each in lead.connected if not (proxied and peers.is_loopback(each)))
        return self._with_suspects(peer, (*_addresses(proxied), *direct))

    def _behind(
        self, steps: Steps, end: struct.socket_step, doubt: str | None, since: int, lead: Lead
    ) -> Peer | None:
        """Returns the client of the proxy at the connection's other end, if a proxy is there."""
        peer, request, until, found = None, None, lead.found.event.time, lead.found.peer
        has_unread = found.kind == const.PEER_UNIX and found.unread
        for _ in range(_MOST_PROXIES):
            if not (proxied := proxy_trace.forwarded(steps, end, until)):
                break
            first, client = proxied.writes[0], proxied.client
            if proxied.is_on_reused_connection and (since < first.time or has_unread):
                doubt = _graver(doubt, "other_causes")
            doubt = _graver(doubt, proxied.doubt)
            peer = _named(client, doubt) if client else peers.nobody(doubt)
            entry = self._session.catalog.entry(first.profile)
            peer["via"] = entry.origin.exe if entry else ""
            if request := request or self._request(proxied):
                peer["request"] = request
            if not peer["certain"]:
                others = (
                    []
                    if doubt == UNCONFIRMED
                    else proxy_trace.waiting_clients(steps, proxied.place, first.pid)[0]
                )
                self._with_suspects(peer, _addresses([*filter(None, [client]), *others]))
            if not client:
                break
            end, until, has_unread = client, first.time, False
        return peer

    def _request(self, proxied: Forwarded) -> str | None:
        heads = (self._logs.head(each.head) for each in proxied.writes[:_MOST_HEADS])
        return request_line(b"".join(heads)) if self._session.config.log.command_lines else None

    @staticmethod
    def _with_suspects(peer: Peer, addresses: Iterable[bytes]) -> Peer:
        if not peer["certain"] and (suspects := list(dict.fromkeys(addresses))):
            peer["suspects"] = list(map(peers.address_text, suspects[:_MOST_SUSPECTS]))
        return peer
