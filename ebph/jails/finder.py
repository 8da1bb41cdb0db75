"""The daemon's side of log files: finding and opening them, which takes root."""

import contextlib
import ctypes
import glob
import io
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from ebph._errors import explain_os_error
from ebph._stalls import Stalled, enter, guarded
from ebph.jails.definitions import Jail, LogFile
from ebph.jails.messages import Checkpoint, FilePosition, FoundFile, LostFile

MOST_FILES = 4096  # of one jail
_PACKED = (".gz", ".xz", ".bz2", ".zst", ".zip", ".lz4")
_IN_MODIFY = 0x2
_libc = ctypes.CDLL(None)
Order = tuple[FoundFile | LostFile, io.FileIO | None]  # with a file for the receiver to close

FileId = tuple[int, int]  # a file's device and inode
_T = TypeVar("_T")


def _on_log(pattern: str, job: Callable[[], _T]) -> _T:
    """Raises Stalled if the log's filesystem hangs."""

    def work() -> _T:
        enter(("log", pattern), f"the filesystem of {pattern}")
        return job()

    return guarded(work)


def _scan(pattern: str) -> tuple[dict[FileId, str], list[str]]:
    """Returns the files that the pattern leads to, and the problems."""
    found, problems = dict[FileId, str](), []
    paths = [path for path in sorted(glob.glob(pattern)) if not path.endswith(_PACKED)]
    for path in paths or [pattern]:
        enter(("log", pattern), f"the filesystem of {path}")  # Each file has its own patience.
        try:
            status = _require_regular(os.stat(path), path)
            found[status.st_dev, status.st_ino] = path
        except OSError as error:
            problems.append(explain_os_error(error))
    return found, problems


def _require_regular(status: os.stat_result, path: str) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "not a regular file", path)
    return status


def _open_log(path: str, inotify: int) -> tuple[io.FileIO, os.stat_result, int]:
    """Returns the file, which closes by itself if nobody waits for it any more, and its watch."""
    file = io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
    status = _require_regular(os.fstat(file.fileno()), path)  # It may have been swapped.
    opened = b"/proc/self/fd/%d" % file.fileno()
    return file, status, _libc.inotify_add_watch(inotify, opened, _IN_MODIFY)


def _renamed_to(position: FilePosition) -> str | None:
    path = Path(position["path"])
    if path.exists() and path.stat().st_ino == position["inode"]:
        return None
    with os.scandir(path.parent) as others:
        return next((each.path for each in others if each.inode() == position["inode"]), None)


class Finder:
    """Finds the jails' log files as they come and go, and opens them for the worker.

    It lasts for one worker's life.
    """

    def __init__(self, jails: Sequence[Jail], saved: Mapping[str, Checkpoint]) -> None:
        descriptor = _libc.inotify_init1(os.O_CLOEXEC) if any(j.files for j in jails) else -1
        self.inotify: int | None = descriptor if descriptor >= 0 else None
        self.problems: list[list[str]] = [[] for _ in jails]
        self.paths: list[list[str]] = [[] for _ in jails]
        self._jails = jails
        self._saved = saved
        self._known: list[set[FileId]] = [set() for _ in jails]
        self._matched: dict[tuple[int, str], set[FileId]] = {}  # by jail and pattern
        self._has_looked = False

    def look(self) -> Iterator[Order]:
        for number, jail in enumerate(self._jails):
            if not self._has_looked:
                yield from self._rotated_meanwhile(number, jail)
            yield from self._look_for(number, jail)
        self._has_looked = True

    def _look_for(self, number: int, jail: Jail) -> Iterator[Order]:
        present, problems, paths = set[FileId](), list[str](), list[str]()
        for log in jail.files:
            try:
                found, troubles = _on_log(log.pattern, partial(_scan, log.pattern))
            except Stalled as error:
                problems.append(explain_os_error(error))
                present |= self._matched.get((number, log.pattern), set())
                continue
            problems += troubles
            self._matched[number, log.pattern] = set(found)
            for identity, path in found.items():
                if len(present) >= MOST_FILES:
                    problems.append(f"only the first {MOST_FILES} files are read")
                    break
                try:
                    if identity not in self._known[number]:
                        yield self._open(number, path, log)
                    paths += [] if identity in present else [path]
                    present.add(identity)
                except OSError as error:
                    problems.append(explain_os_error(error))
        for identity in self._known[number] - present:
            self._known[number].remove(identity)
            yield LostFile(number, *identity), None
        self.paths[number], self.problems[number] = paths, problems[:5]

    def _open(self, number: int, path: str, log: LogFile) -> Order:
        file, status, watch = _on_log(log.pattern, partial(_open_log, path, self.inotify or -1))
        identity = status.st_dev, status.st_ino
        self._known[number].add(identity)
        is_new = self._has_looked
        return FoundFile(number, path, *identity, status.st_size, watch, is_new, log[1]), file

    def _rotated_meanwhile(self, number: int, jail: Jail) -> Iterator[Order]:
        """Opens the files that were renamed while the daemon was down. They may have lines left."""
        saved = self._saved.get(jail.name)
        for position in saved.positions.get("files", []) if saved and jail.files else ():
            with contextlib.suppress(OSError):
                moved = _on_log(os.path.dirname(position["path"]), partial(_renamed_to, position))
                if moved and not moved.endswith(_PACKED):
                    yield self._open(number, moved, LogFile(moved, skips_backlog=True))

    def close(self) -> None:
        if self.inotify is not None:
            os.close(self.inotify)
