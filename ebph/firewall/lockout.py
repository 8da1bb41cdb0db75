"""Keeping lists from cutting the host off, and warning of rules that would."""

from collections.abc import Iterable, Iterator, Sequence, Set

from ebph.firewall.addresses import Span, parse_span
from ebph.firewall.rules import FLAGS, TCP, Rule
from ebph.firewall.spans import SpanSet
from ebph.firewall.ssh import Login
from ebph.firewall.surroundings import Surroundings

# A neighbour that has no address yet sends from these.
_UNSPECIFIED = (parse_span("0.0.0.0"), parse_span("::"))
_LOOPBACK = (parse_span("127.0.0.0/8"), parse_span("::1"))


def _is_loopback(span: Span) -> bool:
    return any(loopback.covers(span) for loopback in _LOOPBACK)


class Sparing:
    def __init__(
        self, surroundings: Surroundings, logins: Set[Login], never_ban: Sequence[Span]
    ) -> None:
        self._networks = sorted(net for net in surroundings.networks if not _is_loopback(net))
        self._clients = {login.client: "an SSH client that is logged in" for login in logins}
        vital = surroundings.vital(never_ban)
        self._vital = {span: kind for span, kind in vital.items() if not _is_loopback(span)}
        self.spared: dict[Span, str] = {}
        self.warnings: list[str] = []

    def own_list(self, spans: Iterable[Span]) -> SpanSet:
        """An administrator who names a gateway is taken to mean it."""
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
        """An entry that names only a part of such a network stands."""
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


def _would_match(rule: Rule, login: Login) -> bool:
    """For a new connection like this one, on any interface."""
    addresses = ((rule.src, login.client), (rule.dst, login.server))
    ports = ((rule.sport, login.client_port), (rule.dport, login.server_port))
    return (
        all(not spans or not at or any(s.covers(at) for s in spans) for spans, at in addresses)
        and all(not spans or any(s.first <= at <= s.last for s in spans) for spans, at in ports)
        and (not rule.proto or TCP in rule.proto)
        and rule.accepts_flags(FLAGS["syn"])
    )


def lockout_warnings(rules: Sequence[Rule], policy: str, logins: Iterable[Login]) -> list[str]:
    warnings = [
        f"rule {number} drops every packet, replies and neighbour discovery too; for a default,"
        " use firewall.policy: drop"
        for number, rule in enumerate(rules, 1)
        if rule.action == "drop" and rule.matches_everything
    ][:1]
    for login in logins:
        deciders = (
            (f"rule {number}", rule.action)
            for number, rule in enumerate(rules, 1)
            if _would_match(rule, login)
        )
        decider, action = next(deciders, ("the policy", policy))
        if action == "drop":
            warnings.append(
                f"{decider} drops new SSH connections from {login.client} to port"
                f" {login.server_port}; add a pass rule, or put it in firewall.allow"
            )
    return sorted(set(warnings))
