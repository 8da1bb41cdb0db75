"""Keeping lists from cutting the host off."""

from collections.abc import Iterable, Iterator, Sequence, Set

from ebph._addresses import LOOPBACK, Span, parse_span
from ebph.bans.host_network import HostNetwork
from ebph.bans.ssh import Login
from ebph.firewall.spans import SpanSet

# A neighbour that has no address yet sends from these.
_UNSPECIFIED = (parse_span("0.0.0.0"), parse_span("::"))


def _is_loopback(span: Span) -> bool:
    return any(loopback.covers(span) for loopback in LOOPBACK)


class Sparing:
    """Cuts the addresses that the host needs out of the block lists, and collects the warnings."""

    def __init__(self, network: HostNetwork, logins: Set[Login], never_ban: Sequence[Span]) -> None:
        self._networks = sorted(net for net in network.networks if not _is_loopback(net))
        self._clients = {login.client: "an SSH client that is logged in" for login in logins}
        vital = network.vital(never_ban)
        self._vital = {span: kind for span, kind in vital.items() if not _is_loopback(span)}
        self.spared: dict[Span, str] = {}
        self.warnings: list[str] = []

    def own_list(self, spans: Iterable[Span]) -> SpanSet:
        """Returns what firewall.block blocks. Whoever names a gateway there is taken to mean it."""
        source = "firewall.block"
        blocked = SpanSet(self._around_own_networks(source, spans))
        self._cut_out(source, blocked, self._clients)
        for span, kind in self._vital.items():
            if blocked.overlaps(span):
                self.warnings.append(f"{source} blocks {span}, which is {kind}")
        return blocked

    def published_lists(self, spans: Iterable[tuple[int, int, int]]) -> SpanSet:
        source = "a list in firewall.block_files"
        blocked = SpanSet(self._around_own_networks(source, spans))
        self._cut_out(source, blocked, self._vital | self._clients)
        for address in _UNSPECIFIED:
            blocked.cut_out(address)
        return blocked

    def _around_own_networks(
        self, source: str, spans: Iterable[tuple[int, int, int]]
    ) -> Iterator[tuple[int, int, int]]:
        """Yields the entries with the host's own networks cut out.

        An entry that names only a part of such a network stands.
        """
        networks = self._networks
        for entry in spans:
            version, first, last = entry
            covered = first < last and [
                net for net in networks if first <= net[1] and net[2] <= last and net[0] == version
            ]
            if not covered:
                yield entry
                continue
            rest = SpanSet([entry])
            self._cut_out(source, rest, dict.fromkeys(covered, "a network of this host"))
            for ends in zip(rest.firsts[version], rest.lasts[version], strict=True):
                yield version, *ends

    def _cut_out(self, source: str, blocked: SpanSet, spared: dict[Span, str]) -> None:
        for span, kind in spared.items():
            warning = f"{source} covers {span}, which is {kind}; it is not blocked"
            if blocked.cut_out(span) and warning not in self.warnings:
                self.spared[span] = kind
                self.warnings.append(warning)
