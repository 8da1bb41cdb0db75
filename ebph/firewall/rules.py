"""A packet rule, and the words that its fields are written in."""

import re
import socket
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from ebph._addresses import Span, parse_span
from ebph._times import SECOND
from ebph.config.kinds import one_or_more, scalar, short_text

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132
PROTOCOLS = {
    "icmp": ICMP, "igmp": 2, "ipip": 4, "tcp": TCP, "udp": UDP, "ipv6": 41, "gre": 47, "esp": 50,
    "icmpv6": ICMPV6, "ospf": 89, "vrrp": 112, "sctp": SCTP,
}  # fmt: skip
FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ece": 64, "cwr": 128}
_ICMP_TYPES = {"echo-request": {ICMP: 8, ICMPV6: 128}, "echo-reply": {ICMP: 0, ICMPV6: 129}}
PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}
_OTHER_SPELLINGS = {"icmp6": "icmpv6", "ipv6-icmp": "icmpv6"}
_PERIODS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_PACKETS = 10_000_000
_LONGEST_NAME = 200


class Ports(NamedTuple):
    """A range of ports, from `first` to `last` inclusive."""

    first: int
    last: int

    def show(self) -> int | str:
        return self.first if self.first == self.last else f"{self.first}-{self.last}"


class Rate(NamedTuple):
    """A number of packets in a period, such as 100/s."""

    packets: int
    period: str

    @property
    def interval(self) -> int:
        return round(_PERIODS[self.period] * SECOND / self.packets)

    def __str__(self) -> str:
        return f"{self.packets}/{self.period}"


def _is_number(text: str, most: int) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}", text)) and int(text) <= most


def parse_protocol(text: str) -> int:
    if number := PROTOCOLS.get(_OTHER_SPELLINGS.get(text.lower(), text.lower())):
        return number
    if not _is_number(text, 255):
        raise ValueError(f"{text!r} is neither a number to 255 nor one of {', '.join(PROTOCOLS)}")
    return int(text)


def parse_icmp_type(text: str) -> int | str:
    if text.lower() in _ICMP_TYPES:
        return text.lower()
    if not _is_number(text, 255):
        raise ValueError(f"{text!r} is neither a number to 255 nor one of {', '.join(_ICMP_TYPES)}")
    return int(text)


def parse_ports(text: str) -> Ports:
    ends = [end.strip() for end in re.split(r"[-:\u2013]", text, maxsplit=1)]
    if all(_is_number(end, 65535) for end in ends) and int(ends[0]) <= int(ends[-1]):
        return Ports(int(ends[0]), int(ends[-1]))
    try:
        hint = f"; write {socket.getservbyname(text.lower())}"
    except (OSError, ValueError):
        hint = "; write several as a list, such as [80, 443]" if "," in text else ""
    raise ValueError(f"{text!r} is not a port from 0 to 65535 or a range such as 3000-7999{hint}")


def parse_rate(text: str) -> Rate:
    units = "s|sec|second|m|min|minute|h|hour|d|day"
    match = re.fullmatch(rf"([0-9]{{1,8}})(?: ?/ ?({units}))?", text.lower())
    if not match or not 0 < int(match[1]) <= _MOST_PACKETS:
        raise ValueError(
            f"{text!r} is not a rate of 1 to {_MOST_PACKETS} packets, as in 100/s or 5/m"
        )
    return Rate(int(match[1]), (match[2] or "s")[0])


def is_pattern(interface: str) -> bool:
    return any(mark in interface for mark in "*?[")


def parse_interface(text: str) -> str:
    longest = 64 if is_pattern(text) else 15
    if not text.isprintable() or len(text.encode()) > longest or re.search(r"[\s/:,]", text):
        raise ValueError(f"{text!r} is not an interface's name; write several as [eth0, eth1]")
    return text


def _parse_exact_interface(text: str) -> str:
    if is_pattern(text):
        raise ValueError(f"{text!r} is a pattern; a rule takes exact names")
    return parse_interface(text)


def _parse_flag(text: str) -> str:
    if text.lower() not in FLAGS:
        raise ValueError(f"{text!r} is none of {', '.join(FLAGS)}; write several as a list")
    return text.lower()


Addresses = Annotated[tuple[Span, ...], one_or_more(parse_span, str)]
Protocols = Annotated[
    tuple[int, ...], one_or_more(parse_protocol, lambda number: PROTOCOL_NAMES.get(number, number))
]
PortRanges = Annotated[tuple[Ports, ...], one_or_more(parse_ports, Ports.show)]
_Interfaces = Annotated[tuple[str, ...], one_or_more(_parse_exact_interface)]
_Flags = Annotated[tuple[str, ...], one_or_more(_parse_flag)]


class Rule(Struct, frozen=True, omit_defaults=True):
    """A rule on packets. An empty field accepts everything."""

    action: Literal["pass", "drop", "limit"]
    interface: _Interfaces = ()
    out_interface: _Interfaces = ()
    traffic: Literal["local", "forwarded"] | None = None
    state: Literal["new", "established"] | None = None
    src: Addresses = ()
    dst: Addresses = ()
    proto: Protocols = ()
    sport: PortRanges = ()
    dport: PortRanges = ()
    flags: _Flags = ()
    no_flags: _Flags = ()
    icmp_type: Annotated[tuple[int | str, ...], one_or_more(parse_icmp_type)] = ()
    rate: Annotated[Rate | None, scalar(parse_rate, str)] = None
    burst: Annotated[int, Meta(ge=1, le=_MOST_PACKETS)] = 0
    name: Annotated[str, short_text(_LONGEST_NAME)] = ""

    def __post_init__(self) -> None:
        if (self.action == "limit") != bool(self.rate) or (self.burst and not self.rate):
            raise ValueError("`action: limit` and a `rate` such as 100/s go together")
        if (self.sport or self.dport) and not {TCP, UDP, SCTP}.issuperset(self.proto):
            raise ValueError(
                "only tcp, udp and sctp have ports; give the others a rule of their own"
            )
        if (self.flags or self.no_flags) and not {TCP}.issuperset(self.proto):
            raise ValueError("only tcp has flags; give the others a rule of their own")
        if self.icmp_type and not (self.proto and {ICMP, ICMPV6}.issuperset(self.proto)):
            raise ValueError("`icmp_type` needs `proto`: icmp, icmpv6 or both")
        if self.out_interface and self.traffic == "local":
            raise ValueError("local traffic has no `out_interface`, so nothing matches")
        if both := set(self.flags) & set(self.no_flags):
            raise ValueError(f"{min(both)} is in both `flags` and `no_flags`, so nothing matches")
        sources, destinations = ({span.version for span in side} for side in (self.src, self.dst))
        if sources and destinations and not sources & destinations:
            raise ValueError("`src` and `dst` are of different families, so nothing matches")

    @property
    def is_for_forwarded(self) -> bool:
        return bool(self.out_interface) or self.traffic == "forwarded"

    def accepts_flags(self, flags: int) -> bool:
        return all(flags & FLAGS[name] for name in self.flags) and not any(
            flags & FLAGS[name] for name in self.no_flags
        )

    def icmp_numbers(self, protocol: int) -> list[int]:
        return [n if isinstance(n, int) else _ICMP_TYPES[n][protocol] for n in self.icmp_type]
