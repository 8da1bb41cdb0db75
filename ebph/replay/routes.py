"""The addresses and routes of the host that a replay stands in for."""

from collections.abc import Sequence

from ebph._addresses import Span, parse_address, parse_span
from ebph._errors import BadInput
from ebph.firewall.rules import parse_interface

_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
# Where the source address is, from the Ethernet type on, and its size.
_SOURCES = {b"\x08\x00": (14, 4), b"\x86\xdd": (10, 16)}
_NEVER_FORWARDED = tuple(
    map(parse_span, ("224.0.0.0/4", "255.255.255.255", "fe80::/10", "ff00::/8"))
)


def ends_of(frame: bytes) -> tuple[bytes, bytes]:
    """Returns the source and destination addresses, which are empty if the frame has none."""
    at = 12
    while frame[at : at + 2] in _VLAN_TAGS:
        at += 4
    start, size = _SOURCES.get(frame[at : at + 2], (0, 0))
    both = frame[at + start : at + start + 2 * size]
    return (both[:size], both[size:]) if len(both) == 2 * size else (b"", b"")


def _parse_route(text: str) -> tuple[Span, str]:
    prefix, _, interface = text.partition("=")
    try:
        if not interface:
            raise ValueError(f"{text[:60]!r} is not PREFIX=INTERFACE")
        return parse_span(prefix), parse_interface(interface)
    except ValueError as error:
        raise BadInput(f"--route: {error}") from error


class Routes:
    """Says which way a captured packet goes. The capture was made on `interface`."""

    def __init__(self, hosts: Sequence[str], routes: Sequence[str], interface: str) -> None:
        try:
            self._hosts = {parse_address(host.partition("/")[0]).packed for host in hosts}
            for host in hosts:
                parse_span(host)
        except ValueError as error:
            raise BadInput(f"--host: {error}") from error
        self._routes = sorted(
            map(_parse_route, routes), key=lambda each: each[0].last - each[0].first
        )
        self._interface = interface

    def interface_for(self, address: bytes) -> str | None:
        """Returns the interface by which a packet to this address would be forwarded."""
        if not self._routes or not address or address in self._hosts:
            return None
        span = Span(4 if len(address) == 4 else 6, *[int.from_bytes(address)] * 2)
        if any(each.covers(span) for each in _NEVER_FORWARDED):
            return None
        return next((name for prefix, name in self._routes if prefix.covers(span)), None)

    def is_outgoing(self, source: bytes) -> bool:
        return source in self._hosts or self.interface_for(source) not in (None, self._interface)
