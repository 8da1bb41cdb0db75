"""One daemon for each root: a lock that ends with its holder, however that ends."""

import fcntl
import json
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ebph._errors import Failure
from ebph._paths import Paths

_FLOCK = "hhqqi4x"


def holder(paths: Paths) -> int | None:
    """Returns the running daemon's pid, if one runs.

    The daemon itself must not call this: closing the file would unlock it.
    """
    try:
        with paths.lock.open("rb") as file:
            query = struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            kind, *_, pid = struct.unpack(_FLOCK, fcntl.fcntl(file, fcntl.F_GETLK, query))
    except FileNotFoundError:
        return None
    return None if kind == fcntl.F_UNLCK else int(pid)


@contextmanager
def locked(paths: Paths) -> Iterator[Callable[[], None]]:
    """Yields a way to unlock early, for a process that a hung disk keeps from ending."""
    os.umask(0o022)  # Only the lock's holder makes the daemon's files.
    paths.lock.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Private, because anyone who can open it can hold a lock on it.
    descriptor = os.open(paths.lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise Failure(f"ebphd is already running as PID {holder(paths)}") from None
        os.ftruncate(descriptor, 0)
        with suppress(OSError):  # a full disk must not keep held processes from being released
            os.write(descriptor, b"%d\n" % os.getpid())
        try:
            yield lambda: fcntl.lockf(descriptor, fcntl.LOCK_UN)
        finally:
            os.ftruncate(descriptor, 0)
    finally:
        os.close(descriptor)


def remember_arguments(paths: Paths, flags: list[str]) -> None:
    draft = paths.arguments.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.write_text(json.dumps(flags))
    draft.replace(paths.arguments)


def last_arguments(paths: Paths) -> list[str]:
    """Returns the flags of the daemon that last ran since boot, whether or not it still does."""
    try:
        return list(json.loads(paths.arguments.read_text()))
    except FileNotFoundError:
        return []
    except ValueError:
        raise Failure(f"{paths.arguments} is damaged; use ebphd stop, then start") from None
