"""A signature, a module, and the settings that name them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ebph._addresses import Span

Ranges = tuple[tuple[int, int], ...]
ACTIONS = ("pass", "drop", "alert")


class Unusable(Exception):
    """Why a rule is skipped. `keywords` are those of its words that are not supported."""

    def __init__(self, problem: str, *keywords: str) -> None:
        super().__init__(problem)
        self.keywords = keywords


class Header(NamedTuple):
    """An empty field accepts everything. `flags` holds ICMP types too, as for a firewall rule."""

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
    text: bytes
    is_negated: bool = False
    nocase: bool = False
    offset: int = 0
    depth: int | None = None  # from the offset


class Pcre(NamedTuple):
    pattern: bytes
    flags: str
    is_negated: bool


@dataclass(frozen=True)
class Module:
    """As the configuration gives it. An empty field accepts everything."""

    sid: int
    file: Path
    sha256: str
    msg: str = ""
    dst: tuple[Span, ...] = ()
    proto: tuple[int, ...] = ()
    dport: Ranges = ()

    @property
    def is_in_kernel(self) -> bool:
        return self.file.suffix == ".c"


@dataclass(frozen=True, slots=True)
class Signature:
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


@dataclass(frozen=True)
class SignatureSettings:
    files: tuple[Path, ...] = ()
    scans: str = "off"
    variables: tuple[tuple[str, str], ...] = ()
    modules: tuple[Module, ...] = ()
    workers: int = 1
    ban_time: int = 0
    dry_run: bool = False

    @property
    def is_on(self) -> bool:
        return bool(self.files or self.modules or self.scans != "off")

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.files, *(module.file for module in self.modules))
