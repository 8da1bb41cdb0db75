"""Warning of rules that are valid, but likely to lock someone out."""

import fnmatch
from collections.abc import Iterable, Iterator, Sequence

from ebph._addresses import Span, parse_span
from ebph.bans.ssh import Login
from ebph.firewall.rules import FLAGS, ICMPV6, TCP, Rule

Numbered = Sequence[tuple[int, Rule]]
_LINK_LOCAL = parse_span("fe80::/64")
_NEIGHBOUR_SOLICITATION = 135
_MOST_WARNINGS = 10


def check_rules(
    rules: Sequence[Rule], policy: str, interfaces: Sequence[str], logins: Iterable[Login]
) -> list[str]:
    named = {name for rule in rules for name in rule.interface}
    unfiltered = {
        name
        for name in named
        if interfaces and not any(fnmatch.fnmatchcase(name, pattern) for pattern in interfaces)
    }
    warnings = [f"a rule names {name}, which is not in firewall.interfaces" for name in unfiltered]
    numbered = [
        (number, rule)
        for number, rule in enumerate(rules, 1)
        if not rule.is_for_forwarded
        and (not rule.interface or not unfiltered.issuperset(rule.interface))
    ]
    warnings += _check_neighbour_discovery(numbered)
    for login in logins:
        warnings += _check_login(numbered, policy, login)
    return sorted(set(warnings))[:_MOST_WARNINGS]


def _accepts(spans: Sequence[Span], address: Span | None) -> bool:
    return not spans or not address or any(span.covers(address) for span in spans)


def _matches_solicitations(rule: Rule) -> bool:
    return (
        not (rule.dst or rule.sport or rule.dport or rule.flags or rule.no_flags or rule.state)
        and _accepts(rule.src, _LINK_LOCAL)
        and ICMPV6 in (rule.proto or [ICMPV6])
        and _NEIGHBOUR_SOLICITATION in (rule.icmp_numbers(ICMPV6) or [_NEIGHBOUR_SOLICITATION])
    )


def _check_neighbour_discovery(rules: Numbered) -> Iterator[str]:
    for number, rule in rules:
        if _matches_solicitations(rule):
            remedy = "add `icmp_type: echo-request`" if rule.proto else "use firewall.policy: drop"
            if rule.action != "pass":
                yield f"rule {number} drops neighbour discovery too, which IPv6 needs; {remedy}"
            return


def _matches_login(rule: Rule, login: Login, flag: str) -> bool:
    """Returns whether the rule matches the login's packets with this flag, on any interface."""
    ports = ((rule.sport, login.client_port), (rule.dport, login.server_port))
    return (
        _accepts(rule.src, login.client)
        and _accepts(rule.dst, login.server)
        and all(not spans or any(s.first <= at <= s.last for s in spans) for spans, at in ports)
        and TCP in (rule.proto or [TCP])
        and rule.accepts_flags(FLAGS[flag])
        and rule.state in (None, "new" if flag == "syn" else "established")
    )


def _check_login(rules: Numbered, policy: str, login: Login) -> Iterator[str]:
    def decider(flag: str) -> tuple[str, str]:
        matching = ((f"rule {n}", r.action) for n, r in rules if _matches_login(r, login, flag))
        return next(matching, ("the policy", policy))

    subject = f"SSH connections from {login.client} to port {login.server_port}"
    who, action = decider("syn")
    if action == "drop":
        yield f"{who} drops new {subject}; add a pass rule, or put it in firewall.allow"
    who, action = decider("ack")
    if action == "limit":
        yield f"{who} limits every packet of {subject}; to limit new ones, add `flags: syn`"
