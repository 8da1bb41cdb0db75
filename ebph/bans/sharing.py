"""Bans as the fleet is told of them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

_PROTOCOLS = {6: "tcp", 17: "udp", 132: "sctp", 1: "icmp"}


class PacketScope(NamedTuple):
    """The packets that a ban applies to. Empty protocols or ports stand for all."""

    protocols: tuple[int, ...] = ()
    ports: tuple[tuple[int, int], ...] = ()

    def describe(self) -> str | None:
        protocols = "+".join(_PROTOCOLS.get(each, str(each)) for each in self.protocols)
        ports = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in self.ports)
        return f"{protocols}/{ports}".strip("/") or None


class NewBan(NamedTuple):
    """A ban that has just come into force here."""

    key: bytes
    reason: str
    expires: float  # infinite for ever
    jail: str = ""
    scope: PacketScope = PacketScope()


class BanListener(Protocol):
    """Is told, on the event loop, of the bans by jails and of peers. It must not wait."""

    def banned(self, bans: Sequence[NewBan]) -> None: ...

    def lifted(self, bans: Sequence[tuple[bytes, str]]) -> None:
        """Is told the key and the jail of each ban that was ended early."""
