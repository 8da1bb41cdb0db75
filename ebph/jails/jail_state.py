"""One jail inside the worker: its filter, its counts and its sources' positions."""

import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from ebph._times import SECOND
from ebph.jails import entries, native
from ebph.jails.definitions import Jail
from ebph.jails.messages import Checkpoint, FoundFile, Positions
from ebph.jails.native import const, struct
from ebph.jails.repeats import MOST_REMEMBERED, ReadFailures
from ebph.jails.tail_reader import TailReader
from ebph.jails.tails import Tail
from ebph.kernel.loader.headers import c_string, set_bytes

_MILLISECOND = SECOND // 1000
_MOST_JOURNAL_LAG = 5000  # milliseconds
_MOST_NAMES_WAITING = 256
_MOST_WAITING = 32 << 20  # bytes
_DIGESTS = 1 << 19  # of all files together
_FILES_COMPARED = 4
_TURN = 0.005  # seconds
_LONGEST_JOURNAL_RECORD = 1 << 20


@dataclass
class _Lines:
    """Text that was sent to a jail, and how far it has been scanned."""

    text: bytes
    age: int = const.AGE_LIVE
    time: int = 0
    cursor: str | None = None
    at: int = 0


class JailState:
    """Runs one jail in the worker: scans its lines, counts failures, and tracks its sources."""

    def __init__(
        self,
        jail: Jail,
        saved: Checkpoint | None,
        decide: Callable[[bytes], None],
        wake: Callable[[], None],
    ) -> None:
        self.jail = jail
        self.tails: dict[tuple[int, int], Tail] = {}
        self.counter = native.Counter(jail)
        self._scanner = native.Scanner(jail.filter, jail.zone) if jail.filter else None
        self._decide = decide
        self._reader = TailReader(wake)
        self._waiting: deque[_Lines] = deque()
        self._waiting_bytes = self._lost_lines = 0
        self._saved_files = saved.positions.get("files", []) if saved else []
        self._cursor = saved.positions.get("cursor") if saved else None
        self._began = native.now()
        gap = self._began - (saved.positions.get("time", self._began) if saved else self._began)
        is_brief = gap * _MILLISECOND <= jail.findtime
        self._saved_age = const.AGE_RESUMED if is_brief else const.AGE_BACKLOG
        self._journal_rest = b""
        self._long_lines = self._repeats = 0
        self._read: dict[str, ReadFailures] = {}
        self._names: deque[Any] = deque(maxlen=_MOST_NAMES_WAITING)
        self._resolved: deque[Any] = deque()
        self._resolver: threading.Thread | None = None
        if saved and saved.tallies:
            self.counter.load(saved.tallies)

    def count(
        self, failures: Any, count: int, text: bytes = b"", age: int = const.AGE_LIVE
    ) -> None:
        for decisions in self.counter.add(failures, count, text, age):
            self._decide(decisions)

    def take(
        self, text: bytes, start: int, end: int, age: int, tail: Tail | None, moment: int = 0
    ) -> int:
        """Scans some lines, counts their failures, and returns how far it got.

        With a `moment`, the lines have no dates of their own.
        """
        if not self._scanner:
            return end
        found, reached = self._scanner.scan(text, start, end, moment or native.now(), not moment)
        if tail:
            lines = text.count(b"\n", start, reached)
            new = tail.keep_new(self._scanner.failures, found, lines, age == const.AGE_LIVE)
            self._repeats, found = self._repeats + found - new, new
        self.count(self._scanner.failures, found, text, age)
        if self.jail.resolves_names and (age in (const.AGE_LIVE, const.AGE_FOUND_SHORT) or moment):
            named = (each for each in self._scanner.failures[:found] if not each.host.length)
            self._names += (struct.failure.from_buffer_copy(each) for each in named)
        return reached

    def offer(self, text: bytes) -> None:
        """Keeps these lines for the jail's next turns."""
        if self._waiting_bytes + len(text) > _MOST_WAITING:
            self._lost_lines += text.count(b"\n")
        elif text:
            self._wait(_Lines(text))

    def _wait(self, lines: _Lines) -> None:
        self._waiting.append(lines)
        self._waiting_bytes += len(lines.text)

    @property
    def has_waiting_lines(self) -> bool:
        return bool(self._waiting)

    def take_turn(self) -> bool:
        """Works for a few milliseconds, or for one costly line. Returns whether there is more."""
        deadline, has_worked = time.monotonic() + _TURN, True
        while has_worked and time.monotonic() < deadline:
            has_worked = self._take_waiting() | self._reader.hand_over(self.take)
        self._reader.start(self.tails.values())
        return has_worked

    def _take_waiting(self) -> bool:
        if not self._waiting:
            return False
        lines = self._waiting[0]
        lines.at = self.take(lines.text, lines.at, len(lines.text), lines.age, None, lines.time)
        if lines.at >= len(lines.text):
            self._waiting_bytes -= len(self._waiting.popleft().text)
            self._cursor = lines.cursor or self._cursor
        return True

    def take_journal(self, piece: bytes) -> None:
        *records, rest = (self._journal_rest + piece).split(b"\n")
        self._journal_rest = rest[:_LONGEST_JOURNAL_RECORD] if piece else b""
        live_from = max(self._began, native.now() - _MOST_JOURNAL_LAG)
        for entry in map(entries.from_journal, records):
            if entry:
                age = const.AGE_LIVE if entry.time >= live_from else const.AGE_RESUMED
                self._wait(_Lines(entry.line, age, entry.time, entry.cursor))
            self._long_lines += not entry

    def add_file(self, found: FoundFile, descriptor: int) -> None:
        if known := self.tails.get((found.device, found.inode)):
            known.retired_at = None
            self._reader.close(descriptor)
            return
        begin = partial(
            Tail.begin,
            saved=self._saved_files,
            saved_age=self._saved_age,
            others=list(self.tails.values()),
            findtime=self.jail.findtime,
        )
        self.tails[found.device, found.inode] = Tail(
            descriptor, found, begin, self._read_from(found)
        )

    def _read_from(self, found: FoundFile) -> ReadFailures:
        if found.path not in self._read:
            read = ReadFailures()
            for position in (each for each in self._saved_files if each["path"] == found.path):
                read.load(position)
            if found.is_new:  # It may be an editor's copy, on its way to replacing one of these.
                folder = os.path.dirname(found.path)
                beside = (r for p, r in self._read.items() if os.path.dirname(p) == folder)
                for other in islice((each for each in beside if each.digests), _FILES_COMPARED):
                    read.digests += other.digests[-read.most // _FILES_COMPARED :]
                    read.is_mistimed |= other.is_mistimed
            self._read[found.path] = read
        return self._read[found.path]

    def tidy(self) -> None:
        for identity, tail in list(self.tails.items()):
            if tail.is_finished() and not self._reader.is_reading(tail):
                self._long_lines += tail.long_lines
                self._reader.close(self.tails.pop(identity).descriptor)
        if len(self._read) > 2 * len(self.tails) + 100:
            self._read = {t.found.path: self._read[t.found.path] for t in self.tails.values()}
        for read in self._read.values():
            read.most = min(MOST_REMEMBERED, _DIGESTS // len(self._read))
        while self._resolved:
            self.count((struct.failure * 1)(self._resolved.popleft()), 1)
        if self._names and not (self._resolver and self._resolver.is_alive()):
            self._resolver = threading.Thread(target=self._resolve, daemon=True)
            self._resolver.start()

    def _resolve(self) -> None:
        while self._names:
            failure = self._names.popleft()
            for address in _addresses_of(c_string(failure.host.name)):
                resolved = struct.failure(count=failure.count)
                resolved.host.length = 128
                set_bytes(resolved.host.address, address)
                self._resolved.append(resolved)

    def positions(self) -> Positions:
        files = [each for tail in self.tails.values() if (each := tail.position())]
        paths = {position["path"] for position in files}
        # A file that is missing for now, on a disk not yet mounted say, keeps its place.
        missing = [each for each in self._saved_files if each["path"] not in paths]
        return {
            "files": files + missing[: 100 + len(self.tails) - len(files)],
            "cursor": self._cursor,
        }

    def totals(self) -> dict[str, int]:
        totals = dict.fromkeys((name for name, _ in struct.scan_totals._fields_), 0)
        totals |= (self._scanner.totals() if self._scanner else {}) | self.counter.totals()
        totals["long_lines"] += self._long_lines + sum(t.long_lines for t in self.tails.values())
        totals["too_old"] += self._repeats
        return totals | {"lost_lines": self._lost_lines}

    def stuck_on(self) -> str | None:
        """Returns the path of a file whose filesystem does not answer."""
        return self._reader.stuck_on()


def _addresses_of(name: bytes) -> set[bytes]:
    try:
        # The resolver would read 192.0.2.040 as octal.
        found = socket.getaddrinfo(name, None) if name.rpartition(b".")[2][:1].isalpha() else []
    except OSError:
        return set()
    texts = {str(each[4][0]).partition("%")[0] for each in found}
    return {socket.inet_pton(socket.AF_INET6, t if ":" in t else f"::ffff:{t}") for t in texts}
