"""Warning of signatures that would drop what keeps the host reachable, whatever its payload."""

from collections.abc import Iterable

from ebph.firewall.addresses import Span, parse_span
from ebph.firewall.rules import FLAGS, ICMPV6, TCP
from ebph.firewall.signatures.catalog import Catalog
from ebph.firewall.signatures.model import Header
from ebph.firewall.ssh import Login
from ebph.kernel.layout import const

_MOST_WARNINGS = 10
_USUAL_TTL = 55
Probe = tuple[dict[str, int], dict[str, Span | None]]
_SOLICITATION: Probe = (
    {"proto": ICMPV6, "flags": const.ICMPV6_TYPES + 135, "ttl": 255, "size": 24}
    | dict.fromkeys(("sport", "dport"), const.NO_PORT),
    {"src": parse_span("fe80::1"), "dst": parse_span("ff02::1:ff00:1")},
)


def _new_connection(login: Login) -> Probe:
    numbers = {"proto": TCP, "flags": FLAGS["syn"], "ttl": _USUAL_TTL, "size": 0}
    ports = {"sport": login.client_port, "dport": login.server_port}
    return numbers | ports, {"src": login.client, "dst": login.server}


def _accepts(header: Header, probe: Probe) -> bool:
    numbers, addresses = probe
    for name, number in numbers.items():
        if (ranges := getattr(header, name)) and not any(a <= number <= b for a, b in ranges):
            return False
    fields = ((getattr(header, name), address) for name, address in addresses.items() if address)
    return all(not spans or any(s.covers(address) for s in spans) for spans, address in fields)


def check_signatures(catalog: Catalog, logins: Iterable[Login]) -> list[str]:
    probes = {"neighbour discovery too, which IPv6 needs; add an itype": _SOLICITATION}
    for login in logins:
        subject = f"new SSH connections from {login.client} to port {login.server_port}"
        probes[f"{subject}; add a pass rule, or put it in firewall.allow"] = _new_connection(login)
    deciding = [
        each
        for each in catalog.signatures
        if each.action in ("pass", "drop") and not each.contents and not each.pcres
    ]
    warnings = []
    for what, probe in probes.items() if catalog.drops() else ():
        matching = (s for s in deciding if any(_accepts(header, probe) for header in s.headers))
        if (first := next(matching, None)) and first.action == "drop":
            warnings.append(f"sid {first.sid} drops {what}")
    return warnings[:_MOST_WARNINGS]
