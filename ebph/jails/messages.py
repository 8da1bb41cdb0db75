"""What the daemon and its worker say to each other.

Orders are pickled. Answers never are, since the worker handles hostile text and is not trusted.
"""

import enum
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from ebph.jails.definitions import Jail, Range

LARGEST_INLINE_ORDER = 32 << 10  # a larger one travels in a memfd, after any other descriptor
ANSWER_HEADER = struct.Struct("=BBI")  # the kind, the jail's number, and the size of what follows
LARGEST_ANSWER = 256 << 20
SILENCE_SECONDS = 1  # the worker sends its totals at least this often


class Answer(enum.IntEnum):
    DECISIONS = enum.auto()
    TOTALS = enum.auto()
    TALLIES = enum.auto()
    POSITIONS = enum.auto()  # ends a checkpoint


class Checkpoint(NamedTuple):
    """Counts and read positions are saved together, so that no line counts twice."""

    positions: dict[str, Any]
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
    pass
