"""A packet rule, and the words that its fields are written in."""

import re
import socket
from dataclasses import dataclass
from typing import Any, NamedTuple

from ebph._addresses import Span
from ebph._times import SECOND

ACTIONS = ("pass", "drop", "limit")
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


class Ports(NamedTuple):
    first: int
    last: int

    def show(self) -> int | str:
        return self.first if self.first == self.last else f"{self.first}-{self.last}"


class Rate(NamedTuple):
    packets: int
    period: str

    @property
    def interval(self) -> int:
        return round(_PERIODS[self.period] * SECOND / self.packets)

    def __str__(self) -> str:
        return f"{self.packets}/{self.period}"


@dataclass(frozen=True, slots=True)
class Rule:
    """An empty field accepts everything."""

    action: str
    name: str = ""
    interface: tuple[str, ...] = ()
    src: tuple[Span, ...] = ()
    dst: tuple[Span, ...] = ()
    proto: tuple[int, ...] = ()
    sport: tuple[Ports, ...] = ()
    dport: tuple[Ports, ...] = ()
    flags: tuple[str, ...] = ()
    no_flags: tuple[str, ...] = ()
    icmp_type: tuple[int | str, ...] = ()
    rate: Rate | None = None
    burst: int = 0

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
        if both := set(self.flags) & set(self.no_flags):
            raise ValueError(f"{min(both)} is in both `flags` and `no_flags`, so nothing matches")
        sources, destinations = ({span.version for span in side} for side in (self.src, self.dst))
        if sources and destinations and not sources & destinations:
            raise ValueError("`src` and `dst` are of different families, so nothing matches")

    def accepts_flags(self, flags: int) -> bool:
        return all(flags & FLAGS[name] for name in self.flags) and not any(
            flags & FLAGS[name] for name in self.no_flags
        )

    def icmp_numbers(self, protocol: int) -> list[int]:
        return [n if isinstance(n, int) else _ICMP_TYPES[n][protocol] for n in self.icmp_type]

    def show(self) -> dict[str, Any]:
        """As it would be written in the configuration."""
        lists: dict[str, list[Any]] = {
            "interface": list(self.interface),
            "src": list(map(str, self.src)),
            "dst": list(map(str, self.dst)),
            "proto": [PROTOCOL_NAMES.get(number, number) for number in self.proto],
            "sport": [ports.show() for ports in self.sport],
            "dport": [ports.show() for ports in self.dport],
            "flags": list(self.flags),
            "no_flags": list(self.no_flags),
            "icmp_type": list(self.icmp_type),
        }
        others = {"rate": self.rate and str(self.rate), "burst": self.burst, "name": self.name}
        return (
            {"action": self.action}
            | {key: items[0] if len(items) == 1 else items for key, items in lists.items() if items}
            | {key: value for key, value in others.items() if value}
        )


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
