"""Warning of signatures that would drop what keeps the host reachable."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from ebph._addresses import Span, parse_span
from ebph.bans.ssh import Login
from ebph.firewall.rules import FLAGS, ICMPV6, TCP
from ebph.kernel.loader.layout import const
from ebph.signatures.model import Content, Header, Signature
from ebph.signatures.signature_set import SignatureSet

_MOST_WARNINGS = 10
_SOLICITATION, _ADVERTISEMENT = 135, 136
_FAR_AND_NEAR_TTLS = (50, 64)
_START_OF_A_LOGIN = (
    (FLAGS["syn"], b""),
    (FLAGS["ack"], b""),
    (FLAGS["ack"] | FLAGS["psh"], b"SSH-2.0-OpenSSH_9.2\r\n"),
)


class _Probe(NamedTuple):
    """A made-up packet that the host needs to get, with its fields named as in a Header."""

    proto: int
    flags: int
    ttl: int
    src: Span
    dst: Span | None
    payload: bytes
    sport: int = const.NO_PORT
    dport: int = const.NO_PORT

    @property
    def flow(self) -> int:
        return int(const.ESTABLISHED if self.proto == TCP and self.flags != FLAGS["syn"] else 0)

    @property
    def size(self) -> int:
        return len(self.payload)

    def is_accepted_by(self, header: Header) -> bool:
        for name, accepted in header._asdict().items():
            value = getattr(self, name)
            if isinstance(value, Span) and accepted and not any(map(value.overlaps, accepted)):
                return False
            if (
                isinstance(value, int)
                and accepted
                and not any(a <= value <= b for a, b in accepted)
            ):
                return False
        return True

    def holds(self, content: Content) -> bool:
        window, text = self.payload[content.offset :][: content.depth], content.text
        return (
            text.lower() in window.lower() if content.nocase else text in window
        ) != content.is_negated

    def matches(self, signature: Signature) -> bool:
        return all(map(self.holds, signature.contents)) and any(
            map(self.is_accepted_by, signature.headers)
        )


def _probes(logins: Iterable[Login]) -> Iterator[tuple[_Probe, str]]:
    ends = parse_span("fe80::1"), parse_span("::/0")
    for type in (_SOLICITATION, _ADVERTISEMENT):
        probe = _Probe(ICMPV6, const.ICMPV6_TYPES + type, 255, *ends, bytes(range(24)))
        yield probe, "neighbour discovery too, which IPv6 needs; give it another protocol or itype"
    for login, ttl, (flags, payload) in product(logins, _FAR_AND_NEAR_TTLS, _START_OF_A_LOGIN):
        ports = login.client_port, login.server_port
        yield (
            _Probe(TCP, flags, ttl, login.client, login.server, payload, *ports),
            f"new SSH connections from {login.client} to port {login.server_port}; put that"
            " address in firewall.allow, or in a pass rule of a signature file",
        )


def check_signatures(signature_set: SignatureSet, logins: Iterable[Login]) -> list[str]:
    # A rule that acts only on repeated matches lets one login in.
    deciding = [
        each
        for each in signature_set.signatures
        if each.action in ("pass", "drop") and not each.pcres
        if not each.threshold or each.threshold.judge(1) != "ignored"
    ]
    one_of_each = {(login.client, login.server_port): login for login in logins}
    warnings = {}
    for probe, what in (
        _probes([*one_of_each.values()][:_MOST_WARNINGS]) if signature_set.drops() else ()
    ):
        if (first := next(filter(probe.matches, deciding), None)) and first.action == "drop":
            warnings[what] = f"sid {first.sid} drops {what}"
    return list(warnings.values())
