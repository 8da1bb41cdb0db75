"""The daemon's side of log files: finding and opening them, which takes root."""

import contextlib
import ctypes
import glob
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ebph._errors import explain_os_error
from ebph.jails.definitions import Jail, LogFile
from ebph.jails.messages import Checkpoint, FoundFile, LostFile

MOST_FILES = 4096  # of one jail
_PACKED = (".gz", ".xz", ".bz2", ".zst", ".zip", ".lz4")
_IN_MODIFY = 0x2
_libc = ctypes.CDLL(None)
Order = tuple[FoundFile | LostFile, int | None]  # with a descriptor for the receiver to close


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
        self._known: list[set[tuple[int, int]]] = [set() for _ in jails]
        self._has_looked = False

    def look(self) -> Iterator[Order]:
        for number, jail in enumerate(self._jails):
            if not self._has_looked:
                yield from self._rotated_meanwhile(number, jail)
            yield from self._look_for(number, jail)
        self._has_looked = True

    def _look_for(self, number: int, jail: Jail) -> Iterator[Order]:
        present, problems = dict[tuple[int, int], str](), []
        for log in jail.files:
            paths = [path for path in sorted(glob.glob(log.pattern)) if not path.endswith(_PACKED)]
            for path in paths or [log.pattern]:
                try:
                    status = os.stat(path)
                    if not stat.S_ISREG(status.st_mode):
                        raise OSError(0, "not a regular file", path)
                    if len(present) >= MOST_FILES:
                        problems.append(f"only the first {MOST_FILES} files are read")
                        break
                    if (status.st_dev, status.st_ino) not in self._known[number]:
                        yield self._open(number, path, log)
                    present[status.st_dev, status.st_ino] = path
                except OSError as error:
                    problems.append(explain_os_error(error))
        for identity in self._known[number] - present.keys():
            self._known[number].remove(identity)
            yield LostFile(number, *identity), None
        self.paths[number], self.problems[number] = list(present.values()), problems[:5]

    def _open(self, number: int, path: str, log: LogFile) -> Order:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):  # swapped since we looked
            os.close(descriptor)
            raise OSError(0, "not a regular file", path)
        opened = b"/proc/self/fd/%d" % descriptor
        watch = _libc.inotify_add_watch(self.inotify or -1, opened, _IN_MODIFY)
        identity = status.st_dev, status.st_ino
        self._known[number].add(identity)
        is_new = self._has_looked
        return FoundFile(number, path, *identity, status.st_size, watch, is_new, log[1]), descriptor

    def _rotated_meanwhile(self, number: int, jail: Jail) -> Iterator[Order]:
        """Opens the files that were renamed while the daemon was down. They may have lines left."""
        saved = self._saved.get(jail.name)
        for position in saved.positions.get("files", []) if saved and jail.files else ():
            path = Path(position["path"])
            with contextlib.suppress(OSError):
                if path.exists() and path.stat().st_ino == position["inode"]:
                    continue
                with os.scandir(path.parent) as others:
                    moved = [each.path for each in others if each.inode() == position["inode"]]
                if moved and not moved[0].endswith(_PACKED):
                    yield self._open(number, moved[0], LogFile(moved[0], skips_backlog=True))

    def close(self) -> None:
        if self.inotify is not None:
            os.close(self.inotify)
