"""Reading events.jsonl, across rotation."""

import json
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ebph.events.types import LoggedEvent

_POLL_SECONDS = 0.1
_MOST_ROTATED = 1000
_LONGEST_LINE = 1 << 20


def _parse(line: bytes) -> LoggedEvent | None:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    whole = isinstance(event, dict) and all(isinstance(event.get(k), str) for k in ("time", "type"))
    return event if whole else None


def _identified(lines: Iterable[bytes]) -> Iterator[LoggedEvent]:
    return (event for event in map(_parse, lines) if event and isinstance(event.get("id"), str))


def tail(path: Path, size: int) -> Iterator[LoggedEvent]:
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - size))
        return _identified(file.read(size).split(b"\n"))


def search(path: Path, name: str, value: str | int, limit: int) -> list[LoggedEvent]:
    """Returns the newest events that have this field, spelled as the daemon writes it.

    Only the lines that match are parsed.
    """
    needle, found = json.dumps({name: value})[1:-1].encode(), list[LoggedEvent]()
    for age in range(_MOST_ROTATED + 1):
        try:
            with Path(f"{path}.{age}" if age else path).open("rb") as file:
                lines = deque((line for line in file if needle in line), limit - len(found))
        except OSError:
            if age:
                break
            continue
        found[:0] = (event for event in _identified(lines) if event.get(name) == value)
        if len(found) >= limit or (found and name == "id"):
            break
    return found


class EventReader:
    """Reads events.jsonl as it grows and is rotated.

    It holds its file open, so it can finish that one wherever it has been moved.
    """

    def __init__(self, path: Path, from_start: bool) -> None:
        self._path = path
        self._partial = b""
        self._files = self._open_newer_than(None)
        if not from_start:
            for file in self._files[:-1]:
                file.close()
            del self._files[:-1]
            for file in self._files:
                file.seek(0, os.SEEK_END)

    def _open_newer_than(self, current: BinaryIO | None) -> list[BinaryIO]:
        """Opens the files that are newer than `current`, oldest first.

        There are several if the log was rotated more than once meanwhile.
        """
        opened: list[BinaryIO] = []
        for age in range(_MOST_ROTATED + 1):
            try:
                file = Path(f"{self._path}.{age}" if age else self._path).open("rb")  # noqa: SIM115
            except FileNotFoundError:
                if age:
                    break
                continue
            if current and os.path.sameopenfile(file.fileno(), current.fileno()):
                file.close()
                return opened
            if any(os.path.sameopenfile(file.fileno(), other.fileno()) for other in opened):
                file.close()
            else:
                opened.insert(0, file)
        if current:  # it was deleted or moved elsewhere, so only later writes are news
            last_write = os.fstat(current.fileno()).st_mtime_ns
            return [file for file in opened if os.fstat(file.fileno()).st_mtime_ns >= last_write]
        return opened

    def read(self) -> Iterator[LoggedEvent]:
        """Yields the events that have been written since the last call."""
        self._files += self._open_newer_than(self._files[-1] if self._files else None)
        while self._files:
            yield from self._read_to_end(self._files[0])
            if len(self._files) == 1:
                return
            self._files.pop(0).close()
            self._partial = b""

    def _read_to_end(self, file: BinaryIO) -> Iterator[LoggedEvent]:
        if os.fstat(file.fileno()).st_size < file.tell():  # truncated in place
            file.seek(0)
            self._partial = b""
        while piece := file.readline(_LONGEST_LINE):
            self._partial = (self._partial + piece)[-_LONGEST_LINE:]
            if piece.endswith(b"\n"):
                line, self._partial = self._partial, b""
                if event := _parse(line):
                    yield event

    def follow(self) -> Iterator[LoggedEvent | None]:
        """Yields events for ever, and None whenever there is nothing more for now."""
        while True:
            yield from self.read()
            yield None
            time.sleep(_POLL_SECONDS)
