"""Looking at files that others name, on mounts that may hang. Each raises OSError, also Stalled."""

import contextlib
import ctypes
import errno
import os
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from ebph._stalls import Stalled, enter, guarded, open_for_call

_T = TypeVar("_T")
_OPENAT2 = 437  # on every architecture
_RESOLVE_IN_ROOT, _RESOLVE_CACHED = 0x10, 0x20
_AT_EMPTY_PATH, _AT_STATX_DONT_SYNC, _STATX_BASIC = 0x1000, 0x4000, 0x7FF
_STATX = struct.Struct("=20xI4xH2xQQ48xqI4xqI12xQ112x")
_MOST_LINKS = 40
_MOST_NAMES = 256  # Links can make a path of 80,000.
_WRITE_PATIENCE = 2.0
_libc = ctypes.CDLL(None, use_errno=True)
_local = threading.local()


class WouldWait(Exception):
    """Inside `without_waiting`, the kernel does not have the answer at hand."""


class FileStatus(NamedTuple):
    """What the kernel last knew of a file. Its times are in nanoseconds."""

    mode: int
    inode: int
    size: int
    mtime: int
    device: int
    owner: int
    ctime: int


@contextlib.contextmanager
def without_waiting() -> Iterator[None]:
    _local.may_not_wait = True
    try:
        yield
    finally:
        _local.may_not_wait = False


def status_of(descriptor: int) -> FileStatus:
    """Unlike fstat, never asks a file server."""
    buffer = ctypes.create_string_buffer(_STATX.size)
    if _libc.statx(descriptor, b"", _AT_EMPTY_PATH | _AT_STATX_DONT_SYNC, _STATX_BASIC, buffer):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    owner, mode, inode, size, *times, device = _STATX.unpack(buffer.raw)
    ctime, mtime = (times[at] * 10**9 + times[at + 1] for at in (0, 2))
    return FileStatus(mode, inode, size, mtime, device, owner, ctime)


def path_of(descriptor: int) -> bytes:
    return os.readlink(b"/proc/self/fd/%d" % descriptor)


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_cached(root: int, path: bytes) -> int:
    """Opens a place under this root. Raises BlockingIOError unless the kernel has it cached."""
    how = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_CACHED)
    size = ctypes.c_size_t(ctypes.sizeof(how))
    if (descriptor := int(_libc.syscall(_OPENAT2, root, path, how, size))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return descriptor


def _enter_mount(descriptor: int, device: int) -> None:
    enter(device, f"the mount at {os.fsdecode(path_of(descriptor))}")


def _open_step(folder: int, name: bytes, is_last: bool) -> int:
    # Only a lookup that asks for a folder sets off an automount.
    with contextlib.suppress(NotADirectoryError):
        return os.open(
            name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY * (not is_last), dir_fd=folder
        )
    return os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)


def _walk(root: int, path: bytes) -> int:
    """Goes name by name, so that a hang is put down to the mount that it is in, past any links."""
    names, links, steps = path.split(b"/")[::-1], 0, 0
    trail = [(os.dup(root), status_of(root).device)]
    try:
        _enter_mount(*trail[0])
        while names:
            if (steps := steps + 1) > _MOST_NAMES:
                raise Stalled(f"a path of over {_MOST_NAMES} names")
            if (name := names.pop()) == b".." and len(trail) > 1:
                os.close(trail.pop()[0])
                _enter_mount(*trail[-1])
            if name in (b"", b".", b".."):
                continue
            found = _open_step(trail[-1][0], name, is_last=not names)
            trail.append((found, (status := status_of(found)).device))
            if stat.S_ISLNK(status.mode):
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                target = os.readlink(b"", dir_fd=found)
                names += target.split(b"/")[::-1]
                for _ in range(len(trail) - 1 if target.startswith(b"/") else 1):
                    os.close(trail.pop()[0])
                _enter_mount(*trail[-1])
            elif status.device != trail[-2][1]:
                _enter_mount(*trail[-1])
        return trail.pop()[0]
    finally:
        for descriptor, _ in trail:
            os.close(descriptor)


def _on_file(path: bytes, job: Callable[[int], _T], root: int | None, patience: float | None) -> _T:
    if getattr(_local, "may_not_wait", False):
        raise WouldWait

    def work() -> _T:
        with closing(own_root), closing(_walk(own_root, path)) as found:
            return job(found)

    own_root = os.open("/", os.O_PATH) if root is None else os.dup(root)
    return guarded(work, patience)


def find_cached(path: bytes, ask: Callable[[int], _T], root: int) -> _T:
    """Does as `find` does, but raises BlockingIOError unless the kernel has the file cached."""
    with closing(open_cached(root, path)) as found:
        return ask(found)


def find(
    path: bytes, ask: Callable[[int], _T], root: int | None = None, patience: float | None = None
) -> _T:
    """Returns what `ask` makes of an O_PATH descriptor of the file. It must not wait itself."""
    if root is None:
        whole = path if path.startswith(b"/") else os.path.join(os.getcwdb(), path)
        with closing(os.open("/", os.O_PATH)) as top:
            return find(whole, ask, top, patience)
    with contextlib.suppress(BlockingIOError):
        return find_cached(path, ask, root)
    return _on_file(path, ask, root, patience)


def real_path(path: bytes, patience: float | None = None) -> bytes:
    """Does as os.path.realpath does, and returns the path itself if its mount hangs."""
    with contextlib.suppress(Stalled):
        try:
            return find(path, path_of, patience=patience)
        except Stalled:
            raise
        except OSError:
            return guarded(lambda: os.path.realpath(path), patience)
    return path


def real_name(path: str) -> str:
    """Does as `real_path` does, for a path that an administrator gave and will wait for."""
    return os.fsdecode(real_path(os.fsencode(path), _WRITE_PATIENCE))


def is_missing(path: bytes) -> bool:
    """Returns True only if the file is known not to be there."""
    try:
        find(path, status_of)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def start_of_file(path: bytes, size: int, root: int | None = None, modes: int = 0o777) -> bytes:
    """Returns the first bytes of a regular file with any of these modes, and none of another."""

    def read(found: int) -> bytes:
        if not stat.S_ISREG(mode := os.fstat(found).st_mode) or not mode & modes:
            return b""
        return os.read(open_for_call(f"/proc/self/fd/{found}"), size)

    return _on_file(path, read, root, None)


def names_in(folder: bytes, most: int, root: int | None = None) -> list[str]:
    def read(found: int) -> list[str]:
        with os.scandir(f"/proc/self/fd/{found}") as entries:
            return [each.name for each in islice(entries, most)]

    return _on_file(folder, read, root, None)


def require_answer(path: Path) -> None:
    """Raises Stalled if the file's mount hangs, for a caller that is about to read the file."""

    def try_opening(found: int) -> None:
        if stat.S_ISREG(status_of(found).mode):
            os.close(os.open(f"/proc/self/fd/{found}", os.O_RDONLY | os.O_NONBLOCK))

    try:
        _on_file(os.fsencode(path.absolute()), try_opening, None, _WRITE_PATIENCE)
    except Stalled as error:
        error.filename = path
        raise
    except OSError:
        return


def probe_writing(folder: Path) -> None:
    """Waits for as long as a write under the folder would, and changes nothing."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    with contextlib.suppress(OSError):
        os.rmdir(existing / f".absent-{os.getpid()}")


def require_writable(folder: Path, patience: float = _WRITE_PATIENCE) -> None:
    """Raises Stalled if a write under the folder would hang, as on a frozen filesystem."""

    def probe() -> None:
        enter(folder, f"the filesystem of {folder}")
        probe_writing(folder)

    guarded(probe, patience)
