"""A signature, as a rule is read into one."""

from dataclasses import dataclass
from typing import NamedTuple

from ebph._addresses import Span
from ebph.signatures.modules import Module
from ebph.signatures.pcre import Pcre
from ebph.signatures.thresholds import Threshold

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
    flow: Ranges = ()

    def reversed(self) -> "Header":
        return self._replace(src=self.dst, dst=self.src, sport=self.dport, dport=self.sport)


class Content(NamedTuple):
    """A rule's `content`: bytes that the payload must hold or must lack, and where."""

    text: bytes
    is_negated: bool = False
    nocase: bool = False
    offset: int = 0
    depth: int | None = None  # from the offset
    distance: int | None = None  # from the end of the last content that is not negated
    within: int | None = None  # from the distance
    least_rest: int = 0  # of the payload, after the content
    most_rest: int | None = None

    @property
    def is_relative(self) -> bool:
        return self.distance is not None or self.within is not None

    def without_link(self) -> "Content":
        """Returns it without its place relative to another content."""
        return self._replace(distance=None, within=None)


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
    threshold: Threshold | None = None
    is_inline: bool = False  # The packet waits for a worker's verdict.

    @property
    def is_in_kernel(self) -> bool:
        return self.module.is_in_kernel if self.module else not self.pcres
