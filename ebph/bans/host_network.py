"""The addresses that this host cannot do without."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ebph._addresses import Span, parse_span
from ebph.kernel.network import netlink

# systemd-resolved keeps the real servers in the second.
_RESOLVER_FILES = ("etc/resolv.conf", "run/systemd/resolve/resolv.conf")
_NAMESERVER = re.compile(r"^\s*nameserver\s+([^\s#;]+)", re.MULTILINE)


def _spans(texts: Iterable[str]) -> frozenset[Span]:
    def valid() -> Iterator[Span]:
        for text in texts:
            with contextlib.suppress(ValueError):
                yield parse_span(text)

    return frozenset(valid())


@dataclass(frozen=True)
class HostNetwork:
    """This host's addresses, networks, gateways and resolvers at one moment."""

    addresses: frozenset[Span] = frozenset()
    networks: frozenset[Span] = frozenset()
    gateways: frozenset[Span] = frozenset()
    resolvers: frozenset[Span] = frozenset()

    @classmethod
    def survey(cls, root: Path) -> "HostNetwork":
        own = cls.of_addresses(netlink.own_addresses())
        return cls(
            own.addresses, own.networks, _spans(netlink.gateways()), _spans(_resolvers(root))
        )

    @classmethod
    def of_addresses(cls, addresses: list[str]) -> "HostNetwork":
        """Returns a host with these addresses. A prefix length on one gives its network."""
        return cls(_spans(text.partition("/")[0] for text in addresses), _spans(addresses))

    def everything(self) -> frozenset[Span]:
        return self.addresses | self.networks | self.gateways | self.resolvers

    def vital(self, never_ban: Iterable[Span]) -> dict[Span, str]:
        """Returns the addresses that nothing automatic may ban, each with the reason."""
        kinds = {
            "in firewall.never_ban": never_ban,
            "a resolver of this host": self.resolvers,
            "a gateway of this host": self.gateways,
            "an address of this host": self.addresses,
        }
        return {span: kind for kind, spans in kinds.items() for span in sorted(spans)}


def _resolvers(root: Path) -> Iterator[str]:
    for top in {Path("/"), root}:
        for name in _RESOLVER_FILES:
            with contextlib.suppress(OSError):
                yield from _NAMESERVER.findall((top / name).read_text(errors="replace"))
