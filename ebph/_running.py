"""What a running process was started as, judged by its arguments, which it can rewrite."""

import os
from functools import partial
from typing import NamedTuple

from ebph import _lookups, _procfs

_COMM_LENGTH = 15
_LOADERS = (b"ld-linux", b"ld-musl", b"ld-2.", b"ld.so", b"libc.so")  # as in bpf/monitor/applets.c
_FOLDERS = b"/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin".split()


def shebang(path: bytes, pid: int | None = None) -> list[bytes]:
    """Returns the words of an executable file's #! line, or none. `pid` gives the root."""
    try:
        read_start = partial(_lookups.start_of_file, path, 256, modes=0o111)
        line = (_procfs.in_root(pid, read_start) if pid else read_start()).partition(b"\n")[0]
    except OSError:
        return []
    return line[2:].split() if line.startswith(b"#!") else []


class Script(NamedTuple):
    """A script that was started through its #! line."""

    path: bytes
    interpreter: bytes  # as the #! line names it, so often env


def _comm(pid: int) -> bytes:
    return _procfs.read(pid, "comm").removesuffix(b"\n")


def _whole_path(pid: int, path: bytes) -> bytes:
    return os.path.normpath(os.path.join(os.fsencode(_procfs.working_directory(pid)), path))


def running_script(pid: int, line: bytes) -> Script | None:
    """Returns the #! script that the process with this command line seems to be."""
    interpreter, *arguments = line.split(b"\0")
    for argument in arguments[:3]:
        if not argument or argument.startswith(b"-"):
            continue
        words = shebang(path := _whole_path(pid, argument), pid)
        name = os.path.basename(path)[:_COMM_LENGTH]
        directly = words[:1] == [interpreter] and _comm(pid) == name
        through_env = bool(words) and words[0].endswith(b"/env") and interpreter in words[1:]
        return Script(path, words[0]) if directly or through_env else None
    return None


def _status(pid: int, path: bytes) -> _lookups.FileStatus | None:
    try:
        return _procfs.in_root(pid, partial(_lookups.find, path, _lookups.status_of))
    except OSError:
        return None


def _file(pid: int, path: bytes) -> tuple[int, int] | None:
    return (status.device, status.inode) if (status := _status(pid, path)) else None


def _executable(pid: int) -> bytes:
    """Returns its path under the process's own root, or nothing."""
    try:
        return b"/" + _procfs.link(pid, "exe").removeprefix(_procfs.link(pid, "root")).lstrip(b"/")
    except OSError:
        return b""


def loaded_program(pid: int, line: bytes) -> bytes | None:
    """Returns the program of a process that was started as `ld.so PROGRAM`."""
    loader, *arguments = line.split(b"\0")
    if not os.path.basename(loader).startswith(_LOADERS):
        return None
    exe = _executable(pid)
    status = _status(pid, exe) if os.path.basename(exe).startswith(_LOADERS) else None
    if not status or status.owner:
        return None
    mapped = _procfs.mapped_inodes(pid)
    paths = (_whole_path(pid, each) for each in arguments[:16] if b"/" in each)
    # Options come first, and may name libraries.
    programs = (path for path in paths if b".so" not in os.path.basename(path))
    return next((p for p in programs if (found := _status(pid, p)) and found.inode in mapped), None)


def link_run_by(pid: int) -> bytes:
    """Returns the path of another name by which its executable was run, or nothing."""
    first = _procfs.read(pid, "cmdline").partition(b"\0")[0].partition(b" ")[0]
    if not first or os.path.basename(first)[:_COMM_LENGTH] != _comm(pid):
        return b""
    if (exe := _executable(pid)) in (first, b""):
        return exe
    places = (os.path.join(folder, first) for folder in (os.path.dirname(exe), *_FOLDERS))
    paths = [_whole_path(pid, first)] if b"/" in first else places
    own = _file(pid, exe)
    return next((path for path in paths if own and _file(pid, path) == own), b"")
