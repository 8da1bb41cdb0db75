"""A signature, as a rule is read into one."""

from dataclasses import dataclass
from typing import NamedTuple

from ebph._addresses import Span
from ebph.signatures.modules import Module
from ebph.signatures.pcre import Pcre

Ranges = tuple[tuple[int, int], ...]
ACTIONS = ("pass", "drop", "alert")


class Unusable(Exception):
    """A rule cannot be used, and is skipped. `keywords` are its words that are not supported."""

    def __init__(self, problem: str, *keywords: str) -> None:
        super().__init__(problem)
        self.keywords = keywords


class Header(NamedTuple):
    """The values of a packet's fields that a signature accepts.

    An empty field accepts everything. `flags` holds ICMP types too, as for a firewall rule.
    """

    proto: Ranges = ()
    dport: Ranges = ()
    sport: Ranges = ()
    dst: tuple[Span, ...] = ()
    flags: Ranges = ()
    src: tuple[Span, ...] = ()
    ttl: Ranges = ()
    size: Ranges = ()

    def reversed(self) -> "Header":
        return self._replace(src=self.dst, dst=self.src, sport=self.dport, dport=self.sport)


class Content(NamedTuple):
    """A rule's `content`: bytes that the payload must hold or must lack, and where."""

    text: bytes
    is_negated: bool = False
    nocase: bool = False
    offset: int = 0
    depth: int | None = None  # from the offset


@dataclass(frozen=True, slots=True)
class Signature:
    """A parsed rule or a user's module: which packets it matches, and what it does with them."""

    sid: int
    action: str  # one of ACTIONS, or "module"
    headers: tuple[Header, ...]  # one for each direction
    origin: str
    contents: tuple[Content, ...] = ()
    pcres: tuple[Pcre, ...] = ()
    module: Module | None = None
    msg: str = ""
    rev: int = 0
    classtype: str | None = None
    priority: int | None = None

    @property
    def is_in_kernel(self) -> bool:
        return self.module.is_in_kernel if self.module else not self.pcres
