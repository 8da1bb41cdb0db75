"""Joining the kernel's records of single calls into one report for each burst."""

import hashlib
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ebph._times import SECOND
from ebph.events.types import Touched
from ebph.kernel.loader.calls import weighty_calls
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.ledger import Ticket
from ebph.profiles import evidence
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.events import ProcessEvent
from ebph.profiles.evidence import OddCall
from ebph.profiles.lessons import RequestKey, request_key
from ebph.profiles.pairs import Cells

_QUIET = 0.2  # seconds without a record that end a burst
_LONGEST = 1.0  # a burst that goes on is reported once in this time
_LONGEST_WAIT = 20.0
_LONGEST_SEQUENCE = 64
_MOST_CELLS = 4096
_MOST_REQUESTS = 256
_MOST_ALIKE = 32
_MOST_OPEN = 10000
_MOST_TOUCHED = 16  # and as many again of the calls that count twice


@cache
def _boot_id() -> bytes:
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()


def burst_id(token: int) -> str | None:
    """Returns a burst's id in events.

    The kernel names a burst by when it began, which repeats after a reboot, so the id includes the
    boot's.
    """
    return hashlib.sha256(_boot_id() + token.to_bytes(8)).hexdigest()[:12] if token else None


@dataclass(slots=True)
class Burst:
    """One thread's run of anomalous or new calls, while it is collected for one event."""

    entry: ProfileEntry
    first: struct.event
    process: ProcessEvent
    opened: float
    extended: float
    not_before: float
    sequence: list[int] = field(default_factory=list)
    missing: dict[int, int] = field(default_factory=dict)  # by place in the sequence
    cells: Cells = field(default_factory=dict)  # the missing pairs
    cells_complete: bool = True
    has_repeats: bool = False  # so many that the kernel only counted them
    cells_by_request: dict[RequestKey, Cells] = field(default_factory=dict)
    oddities: list[OddCall] = field(default_factory=list)
    made_executable: list[str] = field(default_factory=list)
    calls: tuple[int, int, int] = (0, 0, 0)  # a reading of the profile's calls, as it began
    ended: int = 0  # the time of its latest record
    touched: list[Touched] = field(default_factory=list)
    context: struct.context_event | None = None
    peer: struct.peer_event | None = None  # the record of the client that accounts for most
    client_since: int = 0  # the time of the first call at which it had a client
    ticket: Ticket = lambda: None
    token: int = 0  # the kernel's name for it
    count: int = 0
    lfc: int = 0
    score: int = 0
    serial: int | None = None
    after_upgrade: bool = False
    _latest_path: str = ""
    _path_serial: int | None = None  # of the call that was given it
    _odd_calls: Counter[int] = field(default_factory=Counter)

    @property
    def is_anomaly(self) -> bool:
        return bool(self.first.type != const.EVENT_NEW_SEQUENCE)

    @property
    def is_for_client(self) -> bool:
        return bool(self.first.request & const.FOR_CLIENT)

    @property
    def is_tail(self) -> bool:
        """Returns whether these are only the calls that have an earlier event's in their window."""
        return self.token < self.first.time - _QUIET * SECOND and self.count <= const.WINDOW

    @property
    def due(self) -> float:
        return max(min(self.extended + _QUIET, self.opened + _LONGEST), self.not_before)

    def add(self, event: struct.event, now: float) -> None:
        self.extended, self.ended = now, event.time
        self.count += event.skipped
        self.has_repeats |= bool(event.skipped)
        self.lfc, self.score = max(self.lfc, event.lfc), max(self.score, event.score)
        self.cells_complete &= not event.skipped_pairs
        if event.type == const.EVENT_SKIPPED:
            self.token = self.token or event.burst
            return
        self.count += 1
        self.token = event.burst
        self.after_upgrade |= bool(event.after_upgrade)
        window = event.window[: event.filled.bit_count()]
        known_calls_between = len(window)
        if self.serial is not None and self.is_anomaly:
            known_calls_between = (event.serial - self.serial - 1) % 2**32
        self.serial = event.serial
        if len(self.sequence) < _LONGEST_SEQUENCE and (self.is_anomaly or not self.sequence):
            self.sequence += [*reversed(window[:known_calls_between]), event.call]
            self.missing[len(self.sequence) - 1] = event.missing
            del self.sequence[_LONGEST_SEQUENCE:]
        self._add_pairs(event, window)
        if self.is_anomaly and not evidence.is_ordinary(event.call):
            self._add_oddity(event)

    def _add_pairs(self, event: struct.event, window: list[int]) -> None:
        key, by_request = request_key(event), self.cells_by_request
        has_room = key in by_request or len(by_request) < _MOST_REQUESTS
        of_request = by_request.setdefault(key, {}) if has_room else {}
        for slot, earlier in enumerate(window):
            if not event.missing >> slot & 1:
                continue
            if (cell := (event.call, earlier)) in self.cells or len(self.cells) < _MOST_CELLS:
                self.cells[cell] = self.cells.get(cell, 0) | 1 << slot
                of_request[cell] = of_request.get(cell, 0) | 1 << slot
            else:
                self.cells_complete = False

    def _add_oddity(self, event: struct.event) -> None:
        # The limit is for each call, so that many opens cannot crowd out the one that tells.
        self._odd_calls[event.call] += 1
        if self._odd_calls[event.call] <= _MOST_ALIKE:
            self.oddities.append(OddCall(event))

    def _amend(self, **fields: Any) -> None:
        """Adds what a later record says of the latest call."""
        if self.oddities and self.oddities[-1].event.serial == self.serial:
            self.oddities[-1] = self.oddities[-1]._replace(**fields)

    def note_executable(self, event: struct.event, is_other: Callable[[int, str], bool]) -> None:
        """Notes that the latest call, a chmod, lets a file be run, if its target is a file."""
        path = self._latest_path if self._path_serial == self.serial else None
        # A new folder is often given its mode at once, and may be gone by now.
        is_folder = any(e.get("path") == path and "mkdir" in e["call"] for e in self.touched)
        if path and (is_folder or is_other(event.pid, path)):
            return
        self._amend(makes_executable=True)
        if path and len(self.made_executable) < _MOST_TOUCHED:
            self.made_executable.append(path)

    def add_subject(self, call: int, subject: Touched) -> None:
        if path := subject.get("path"):
            self._latest_path, self._path_serial = path, self.serial
            if subject["call"].rpartition(":")[2] in evidence.LISTINGS:
                self._amend(folder=path)
        room = _MOST_TOUCHED * (2 if call in weighty_calls() else 1)
        if len(self.touched) < room and subject not in self.touched:
            self.touched.append(subject)

    def add_peer(self, record: struct.peer_event) -> None:
        if not self.peer:
            self.client_since = self.ended
        if not self.peer or record.peer.score > self.peer.peer.score:
            self.peer = record


class Coalescer:
    """Holds the open bursts, by thread and profile, until each is due to be reported."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, int, bool], Burst] = {}
        self._reported: dict[tuple[int, int, bool], float] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    @staticmethod
    def _key(event: struct.event) -> tuple[int, int, bool]:
        return event.tid, event.profile, event.type == const.EVENT_NEW_SEQUENCE

    def find(self, event: struct.event) -> Burst | None:
        return self._open.get(self._key(event))

    def begin(
        self, entry: ProfileEntry, event: struct.event, process: ProcessEvent, now: float
    ) -> Burst:
        not_before = self._reported.get(self._key(event), 0)
        burst = self._open[self._key(event)] = Burst(entry, event, process, now, now, not_before)
        return burst

    def of_profile(self, profile: int) -> list[Burst]:
        return [burst for burst in self._open.values() if burst.first.profile == profile]

    def take_due(self, now: float, keep: Container[int] = ()) -> list[Burst]:
        """Removes and returns the bursts that are due.

        Bursts of the profiles in `keep` wait longer, unless too many are open.
        """
        crowded = len(self._open) > _MOST_OPEN
        due = [
            key
            for key, burst in self._open.items()
            if crowded or burst.due + (_LONGEST_WAIT if burst.first.profile in keep else 0) <= now
        ]
        self._reported = {key: until for key, until in self._reported.items() if until > now}
        self._reported |= dict.fromkeys(due, now + _LONGEST)
        return [self._open.pop(key) for key in due]
