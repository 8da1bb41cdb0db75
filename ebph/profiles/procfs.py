"""Facts about processes from /proc. A process may be gone at any moment."""

import os
from pathlib import Path
from typing import NamedTuple

_NANOSECONDS_A_TICK = 10**9 // os.sysconf("SC_CLK_TCK")


class Status(NamedTuple):
    parent: int
    started: int  # clock ticks after boot

    def started_at(self, nanoseconds: int) -> bool:
        return self.started == nanoseconds // _NANOSECONDS_A_TICK


def read(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def status(pid: int) -> Status | None:
    fields = read(pid, "stat").rpartition(b")")[2].split()
    return Status(int(fields[1]), int(fields[19])) if fields else None


def _numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def all_pids() -> list[int]:
    return _numbered("/proc")


def tids(pid: int) -> list[int]:
    return _numbered(f"/proc/{pid}/task")


def shebang(path: bytes) -> list[bytes]:
    """The words of an executable file's #! line."""
    try:
        if not os.access(path, os.X_OK) or not Path(os.fsdecode(path)).is_file():
            return []
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            line = file.read(256).partition(b"\n")[0]
    except OSError:
        return []
    return line[2:].split() if line.startswith(b"#!") else []


def running_script(pid: int) -> bytes | None:
    """The #! script that the process seems to have been started as, going by its arguments."""
    interpreter, *arguments = read(pid, "cmdline").split(b"\0")
    comm = read(pid, "comm").removesuffix(b"\n")
    for argument in arguments[:3]:
        if not argument or argument.startswith(b"-"):
            continue
        try:
            path = os.path.normpath(os.path.join(_working_directory(pid), argument))
        except OSError:
            return None
        words = shebang(b"/proc/%d/root%s" % (pid, path))
        directly = words[:1] == [interpreter] and comm == path.rpartition(b"/")[2][:15]
        through_env = bool(words) and words[0].endswith(b"/env") and interpreter in words[1:]
        return path if directly or through_env else None
    return None


def _working_directory(pid: int) -> bytes:
    root, folder = (os.readlink(b"/proc/%d/%s" % (pid, link)) for link in (b"root", b"cwd"))
    return b"/" + folder.removeprefix(root).lstrip(b"/")


def mapped_code(pid: int) -> set[bytes]:
    mappings = (line.split(None, 5) for line in read(pid, "maps").splitlines())
    return {m[5] for m in mappings if len(m) == 6 and b"x" in m[1] and m[5].startswith(b"/")}
