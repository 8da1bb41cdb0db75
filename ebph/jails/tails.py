"""The worker's side of a log file: reading whole lines as they come, through truncation."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable, Collection
from typing import Any

from ebph._times import SECOND
from ebph.jails.messages import FilePosition, FoundFile
from ebph.jails.native import const
from ebph.jails.repeats import ReadFailures, Rewrite

_PIECE = 256 << 10
_MARK = 64  # bytes before the position, by which a file is recognised
_LONGEST_BACKLOG = 256 << 20
_LINGER_SECONDS = 300  # a server may write to its old file until it is told to reopen
_COPY = r"[._-][0-9-]+|~|[._-](?:bak|old|orig|save|tmp|new)"
# Takes the text, its start and end, its age and its file. Returns how far it got.
Taker = Callable[[bytes, int, int, int, "Tail"], int]


def _digest(mark: bytes) -> str:
    return hashlib.sha256(mark).hexdigest()[:16]


class Tail:
    """One open log file, and how far the worker has read it.

    Only `fetch` touches the file. It runs in a thread, and never at the same time as `hand_over`.
    """

    def __init__(
        self, descriptor: int, found: FoundFile, begin: Callable[["Tail"], None], read: ReadFailures
    ) -> None:
        self.descriptor = descriptor
        self.found = found
        self.has_news = True
        self.retired_at: float | None = None
        self.long_lines = 0
        self.fetched_at = 0.0
        self._begin: Callable[[Tail], None] | None = begin
        self._read = read
        self._rewrite: Rewrite | None = None
        self._piece = b""
        self._is_at_hole = self._is_deleted = False
        self._offset, self._mark = 0, b""
        self._backlog_end, self._backlog_age = 0, const.AGE_LIVE
        self._skips_to_newline = False

    def begin(
        self, saved: list[FilePosition], saved_age: int, others: Collection["Tail"], findtime: int
    ) -> None:
        found = self.found
        self._backlog_end, self._backlog_age = found.size, saved_age
        for position in saved:
            if position["inode"] == found.inode:
                self._move_to(position["offset"])
                if _digest(self._mark) == position["mark"]:
                    return
                self._move_to(0)
        modified = os.fstat(self.descriptor).st_mtime_ns
        is_old = modified + findtime + 60 * SECOND < time.time_ns()
        if found.is_new and not is_old and not self._is_archive_of_any(others):
            self._start_over(not self._replaces_any(others))
        elif found.is_new or is_old:
            self._start_at(found.size)
        elif not any(position["path"] == found.path for position in saved):
            self._backlog_age = const.AGE_BACKLOG
            known = [tail for tail in others if any(p["path"] == tail.found.path for p in saved)]
            is_skipped = found.skips_backlog or self._is_archive_of_any(known)
            self._start_at(found.size if is_skipped else max(0, found.size - _LONGEST_BACKLOG))
        else:
            earlier = {position["inode"] for position in saved if position["path"] == found.path}
            lives_on = any(tail.found.inode in earlier for tail in others)
            self._rewrite = Rewrite(self._read, lives_on)
        if self._offset and not self._rewrite:
            self._read.unknown_until = min(modified, time.time_ns()) // 10**6

    def _replaces_any(self, others: Collection["Tail"]) -> bool:
        earlier = [tail for tail in others if tail.found.path == self.found.path]
        return bool(earlier) and not any(tail.is_linked() for tail in earlier)

    def is_linked(self) -> bool:
        with contextlib.suppress(OSError):
            status = os.fstat(self.descriptor)
            return status.st_ino == self.found.inode and status.st_nlink > 0
        return False

    def _start_over(self, earlier_lives_on: bool = False) -> None:
        """Reads the file anew.

        It may hold new lines, or history that an editor or a copy put there.
        """
        status = os.fstat(self.descriptor)
        is_short = min(status.st_size, status.st_blocks * 512) <= _PIECE
        self._backlog_age = const.AGE_FOUND_SHORT if is_short else const.AGE_FOUND_LONG
        self._backlog_end = status.st_size
        self._rewrite = Rewrite(self._read, earlier_lives_on)
        self._start_at(0 if is_short else max(0, status.st_size - _LONGEST_BACKLOG))

    def _is_archive_of_any(self, others: Collection["Tail"]) -> bool:
        """Returns whether the file is named like a copy of one of the others.

        copytruncate makes a new file of lines that were read already.
        """
        path = self.found.path
        return any(re.fullmatch(rf"{re.escape(t.found.path)}(?:{_COPY})", path) for t in others)

    def _start_at(self, offset: int) -> None:
        self._move_to(offset)
        self._skips_to_newline = self._mark[-1:] not in (b"", b"\n", b"\0")

    def _move_to(self, offset: int) -> None:
        mark = os.pread(self.descriptor, min(offset, _MARK), max(0, offset - _MARK))
        self._offset, self._mark = offset, mark

    def fetch(self) -> int:
        """Reads one piece of the file, so that others get their turn. Returns its size."""
        self.has_news, self.fetched_at = False, time.monotonic()
        if self._begin:
            self._begin(self)
            self._begin = None
        if self._is_at_hole:
            self._skip_hole()
        if self.retired_at:
            self._is_deleted = not os.fstat(self.descriptor).st_nlink
        start = len(self._mark)
        text = os.pread(self.descriptor, start + _PIECE, self._offset - start)
        if not text.startswith(self._mark):
            self._start_over()
            self.has_news = True
        elif len(text) > start:
            self._piece = text
        return len(self._piece)

    @property
    def has_piece(self) -> bool:
        return bool(self._piece)

    def hand_over(self, take: Taker) -> None:
        text, self._piece, start = self._piece, b"", len(self._mark)
        end = self._take_lines(text, start, take)
        self.has_news |= end > start
        self._offset += end - start
        self._mark = text[max(0, end - _MARK) : end]
        if end > start and self.retired_at:
            self.retired_at = time.monotonic()
        self._is_at_hole = end - start == _PIECE and not text[-1]

    def _take_lines(self, text: bytes, start: int, take: Taker) -> int:
        if text[start : start + 1] == b"\0":
            self._rewrite = None  # Its writer has gone on, at the place where it was.
            return len(text) - len(text[start:].lstrip(b"\0"))
        if self._skips_to_newline:
            newline = text.find(b"\n", start)
            self._skips_to_newline = newline < 0
            return newline + 1 or len(text)
        backlog = max(0, self._backlog_end - self._offset)
        if end := text.rfind(b"\n", start, start + backlog) + 1:
            return take(text, start, end, self._backlog_age, self)
        if end := text.rfind(b"\n", start) + 1:
            if self._rewrite and self._rewrite.is_over():
                self._rewrite = None
            return take(text, start, end, const.AGE_LIVE, self)
        if len(text) - start < const.LONGEST_LINE:
            return start
        self.long_lines += 1
        self._skips_to_newline = True
        return len(text)

    def keep_new(self, failures: Any, count: int, lines: int, is_live: bool) -> int:
        """Takes out the failures that were read before, and returns how many are left."""
        kept = self._rewrite.drop_repeats(failures, count, is_live) if self._rewrite else count
        self._read.add(failures, kept, is_live)
        self._read.has_other_lines |= lines > count
        return kept

    def _skip_hole(self) -> None:
        """Moves past a hole, which a writer without O_APPEND leaves after a truncation."""
        try:
            self._move_to(os.lseek(self.descriptor, self._offset, os.SEEK_DATA))
        finally:
            self._is_at_hole = False

    def is_finished(self) -> bool:
        if self.retired_at is None or self.has_news:
            return False
        return time.monotonic() - self.retired_at > (2 if self._is_deleted else _LINGER_SECONDS)

    def position(self) -> FilePosition | None:
        """Returns None until it is known where to begin."""
        if self._begin:
            return None
        path, inode = self.found.path, self.found.inode
        found = FilePosition(path=path, inode=inode, offset=self._offset, mark=_digest(self._mark))
        if not self.retired_at:
            self._read.save(found)
        return found
