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
    """The kinds of message that the worker sends to the daemon."""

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
    read: NotRequired[str]  # the digests of its latest failures
    unknown_until: NotRequired[int]  # the time up to which it may have had others


class Positions(TypedDict):
    """How far a jail has read its files and the journal, and when that was in milliseconds."""

    files: list[FilePosition]
    cursor: _WithoutNul | None
    time: NotRequired[int]


class Checkpoint(NamedTuple):
    """A jail's counts and read positions, which are saved together so that no line counts twice."""

    positions: Positions
    tallies: bytes | None  # None if they have not changed


@dataclass(frozen=True)
class Plan:
    """The first order, with all that the worker starts from. The descriptors are inherited."""

    jails: tuple[Jail, ...]
    checkpoints: dict[str, Checkpoint]
    spared: list[Range]
    inotify: int | None
    syslog: int | None
    reports: int | None


class FoundFile(NamedTuple):
    """An order to read a log file, which comes with its descriptor."""

    jail: int
    path: str
    device: int
    inode: int
    size: int
    watch: int
    is_new: bool  # it was not there when the worker started
    skips_backlog: bool


class LostFile(NamedTuple):
    """An order to finish a log file, which the jail's paths no longer lead to."""

    jail: int
    device: int
    inode: int


class JournalPipe(NamedTuple):
    """An order to read a journalctl's output, which comes with the pipe's descriptor."""

    jail: int


class Spare(NamedTuple):
    """An order that replaces the ranges of addresses that no jail may ban."""

    ranges: list[Range]


class Ignore(NamedTuple):
    """An order that replaces the ranges of addresses that one jail does not count."""

    jail: int
    ranges: list[Range]


class Forget(NamedTuple):
    """An order to forget what one jail has counted against an address."""

    jail: int
    key: bytes


class BanLines(NamedTuple):
    """An order with the latest bans as log lines, for the jails that read bans."""

    text: bytes


class SendTotals(NamedTuple):
    """An order to send the totals now, with this serial number."""

    serial: int


class Stop(NamedTuple):
    """An order to send a last checkpoint and exit."""
