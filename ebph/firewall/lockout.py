"""Keeping lists from cutting the host off."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import compress, repeat
from operator import eq, not_

from ebph._addresses import BITS, LOOPBACK, Span, parse_span
from ebph.bans.host_network import HostNetwork
from ebph.bans.ssh import Login
from ebph.firewall.spans import Columns, SpanSet, columns_of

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

    def own_list(self, spans: Sequence[Span]) -> SpanSet:
        """Returns what firewall.block blocks. Whoever names a gateway there is taken to mean it."""
        source = "firewall.block"
        blocked = SpanSet([], self._around_own_networks(source, columns_of(spans)))
        self._cut_out(source, blocked, self._clients)
        for span, kind in self._vital.items():
            if blocked.overlaps(span):
                self.warnings.append(f"{source} blocks {span}, which is {kind}")
        return blocked

    def published_lists(self, columns: Iterable[Columns]) -> SpanSet:
        source = "a list in firewall.block_files"
        blocked = SpanSet([], self._around_own_networks(source, columns))
        self._cut_out(source, blocked, self._vital | self._clients)
        for address in _UNSPECIFIED:
            blocked.cut_out(address)
        return blocked

    def _around_own_networks(self, source: str, columns: Iterable[Columns]) -> Iterator[Columns]:
        """Yields the entries with the host's own networks cut out.

        An entry that names only a part of such a network stands.
        """
        starts = {v: [net.first for net in self._networks if net.version == v] for v in BITS}
        for version, firsts, lasts in columns:
            if firsts == lasts or not starts[version]:
                yield version, firsts, lasts
                continue
            before = map(bisect_left, repeat(starts[version]), firsts)
            is_clear = list(map(eq, before, map(bisect_right, repeat(starts[version]), lasts)))
            yield version, list(compress(firsts, is_clear)), list(compress(lasts, is_clear))
            for ends in compress(zip(firsts, lasts, strict=True), map(not_, is_clear)):
                rest, entry = SpanSet([(version, *ends)]), Span(version, *ends)
                covered = filter(entry.covers, self._networks) if entry.first < entry.last else ()
                self._cut_out(source, rest, dict.fromkeys(covered, "a network of this host"))
                yield version, rest.firsts[version], rest.lasts[version]

    def _cut_out(self, source: str, blocked: SpanSet, spared: dict[Span, str]) -> None:
        for span, kind in spared.items():
            warning = f"{source} covers {span}, which is {kind}; it is not blocked"
            if blocked.cut_out(span) and warning not in self.warnings:
                self.spared[span] = kind
                self.warnings.append(warning)
