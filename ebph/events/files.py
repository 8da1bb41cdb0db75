"""A log file that rotates by itself."""

import contextlib
import grp
import os
from itertools import pairwise
from pathlib import Path

from ebph.events.settings import LogSettings


def _share_with_group(target: int | Path) -> None:
    with contextlib.suppress(KeyError, PermissionError):
        os.chown(target, -1, grp.getgrnam("ebph").gr_gid)


class RotatingFile:
    """A log that, unlike logging's handler, never leaves half a line behind on a full disk.

    It is opened for its first line, and tried again for each line until that works.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = LogSettings()
        self.problem: OSError | None = None  # with the latest line
        self._descriptor: int | None = None

    def _reopen(self) -> int:
        self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        _share_with_group(self.path.parent)
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o640)
        old, self._descriptor = self._descriptor, descriptor
        if old is not None:
            os.close(old)
        os.fchmod(descriptor, 0o640)
        _share_with_group(descriptor)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            os.write(descriptor, b"\n")
        return descriptor

    def _rotate(self) -> int:
        ages = range(1, self.settings.keep + 1)
        names = [self.path, *(Path(f"{self.path}.{age}") for age in ages)]
        for newer, older in reversed(list(pairwise(names))):
            with contextlib.suppress(FileNotFoundError):
                newer.replace(older)
        return self._reopen()

    def _current(self) -> int:
        """Returns the open file, or opens the path if that leads elsewhere, as after logrotate."""
        with contextlib.suppress(FileNotFoundError):
            descriptor = self._descriptor
            if descriptor is not None and os.path.samestat(self.path.stat(), os.fstat(descriptor)):
                return descriptor
        return self._reopen()

    def append(self, line: bytes) -> None:
        try:
            self._append(line)
        except OSError as error:
            self.problem = error
            raise
        self.problem = None

    def _append(self, line: bytes) -> None:
        descriptor = self._current()
        size = os.fstat(descriptor).st_size
        if size and size + len(line) > self.settings.max_megabytes << 20:
            descriptor, size = self._rotate(), 0
        if os.write(descriptor, line) < len(line):
            os.ftruncate(descriptor, size)
            raise OSError("short write")
