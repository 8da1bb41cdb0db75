"""What the daemon and its worker say to each other.

Orders are pickled. Answers never are, since the worker handles hostile text and is not trusted.
"""

import enum
import struct
from dataclasses import dataclass
from typing import Annotated, NamedTuple, NotRequired, TypedDict

from msgspec import Meta

from ebph.bans.keys import Range
from ebph.jails.definitions import Jail

LARGEST_INLINE_ORDER = 32 << 10  # a larger one travels in a memfd, after any other descriptor
ANSWER_HEADER = struct.Struct("=BBI")  # the kind, the jail's number, and the size of what follows
LARGEST_ANSWER = 256 << 20
SILENCE_SECONDS = 1  # the worker sends its totals at least this often


class Answer(enum.IntEnum):
    DECISIONS = enum.auto()
    TOTALS = enum.auto()
    TALLIES = enum.auto()
    POSITIONS = enum.auto()  # ends a checkpoint


_WithoutNul = Annotated[str, Meta(pattern=r"\A[^\0]*\Z")]


class FilePosition(TypedDict):
    """How far a log file has been read. `mark` is a digest of the text just before that."""

    path: _WithoutNul
    inode: int
    offset: Annotated[int, Meta(ge=0, lt=2**62)]
    mark: str


class Positions(TypedDict):
    """How far a jail has read its files and the journal, and when that was in milliseconds."""

    files: list[FilePosition]
    cursor: _WithoutNul | None
    time: NotRequired[int]


class Checkpoint(NamedTuple):
    """Counts and read positions are saved together, so that no line counts twice."""

    positions: Positions
    tallies: bytes | None  # None if they have not changed


@dataclass(frozen=True)
class Plan:
    """The first order. The descriptors are inherited."""

    jails: tuple[Jail, ...]
    checkpoints: dict[str, Checkpoint]
    spared: list[Range]
    inotify: int | None
    syslog: int | None
    reports: int | None


class FoundFile(NamedTuple):
    """Comes with a descriptor."""

    jail: int
    path: str
    device: int
    inode: int
    size: int
    watch: int
    is_new: bool  # it was not there when the worker started
    skips_backlog: bool


class LostFile(NamedTuple):
    jail: int
    device: int
    inode: int


class JournalPipe(NamedTuple):
    """Comes with a descriptor."""

    jail: int


class Spare(NamedTuple):
    ranges: list[Range]


class Forget(NamedTuple):
    jail: int
    key: bytes


class BanLines(NamedTuple):
    text: bytes


class SendTotals(NamedTuple):
    serial: int


class Stop(NamedTuple):
    """An order to send a last checkpoint and exit."""
