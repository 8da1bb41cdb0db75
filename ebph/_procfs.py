"""Facts about processes from /proc. A process may be gone at any moment."""

import operator
import os
import re
import time
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import NamedTuple, TypeVar

from ebph import _lookups
from ebph._stalls import enter, guarded

_T = TypeVar("_T")
# These wait for a process that is stuck in an exec or a page fault, as on a hung mount.
_MAY_WAIT = ("stat", "cmdline", "environ", "maps")
_LINEAGE = re.compile(
    rb"Name:\t(.*)\n(?s:.*)\nPPid:\t(\d+)(?s:.*)\nNSpgid:\t(\d+).*\nNSsid:\t(\d+)"
)
_SCHEDULER_CLOCK = 2  # the low bits of what clock_getcpuclockid returns
_NO_LOGIN = 2**32 - 1
_NANOSECONDS_A_TICK = 10**9 // os.sysconf("SC_CLK_TCK")


class ProcessStat(NamedTuple):
    """The fields of /proc/PID/stat that ebpH uses."""

    name: bytes
    state: str
    parent: int
    group: int
    session: int
    cpu_seconds: float
    started: int  # clock ticks after boot

    def started_at(self, nanoseconds: int) -> bool:
        return self.started == nanoseconds // _NANOSECONDS_A_TICK


class Lineage(NamedTuple):
    """The fields of /proc/PID/status that place a process among the others."""

    name: bytes
    parent: int
    group: int
    session: int


def _ask(pid: int, question: Callable[[], _T]) -> _T:
    def ask() -> _T:
        enter(("process", pid), f"process {pid}")
        return question()

    return guarded(ask)


def read(pid: int, name: str) -> bytes:
    """Returns nothing for a process that is gone, or does not answer."""
    path = Path(f"/proc/{pid}/{name}")
    try:
        return _ask(pid, path.read_bytes) if name in _MAY_WAIT else path.read_bytes()
    except OSError:
        return b""


def link(pid: int, name: str) -> bytes:
    """Returns where `root`, `cwd` or `exe` leads. Raises OSError."""
    return _ask(pid, lambda: os.readlink(os.fsencode(f"/proc/{pid}/{name}")))


def in_root(pid: int, job: Callable[[int], _T]) -> _T:
    """Returns what the job makes of a descriptor of the process's root. Raises OSError."""

    def work() -> _T:
        with _lookups.closing(os.open(f"/proc/{pid}/root", os.O_PATH)) as root:
            return job(root)

    return _ask(pid, work)


def stat(pid: int) -> ProcessStat | None:
    start, _, rest = read(pid, "stat").rpartition(b")")  # The name may hold any character.
    if not (fields := rest.split()):
        return None
    parent, group, session, user, system, started = (int(fields[n]) for n in (1, 2, 3, 11, 12, 19))
    cpu_seconds = (user + system) * _NANOSECONDS_A_TICK / 10**9
    name, state = start.partition(b"(")[2], fields[0].decode()
    return ProcessStat(name, state, parent, group, session, cpu_seconds, started)


def lineage(pid: int) -> Lineage | None:
    """Unlike `stat`, never waits for the process."""
    found = _LINEAGE.match(read(pid, "status"))
    return Lineage(found[1], int(found[2]), int(found[3]), int(found[4])) if found else None


def all_lineages() -> dict[int, Lineage]:
    return {pid: found for pid in all_pids() if (found := lineage(pid))}


def may_be_alive(pid: int, started: int) -> bool:
    """Returns False if the process that started then, in nanoseconds, is known to be gone."""
    if status := stat(pid):
        return status.started_at(started)
    return bool(lineage(pid))


def login_uid(pid: int) -> int | None:
    """Returns the user who logged in, whom sudo does not change, or None outside any login."""
    text = read(pid, "loginuid")
    return int(text) if text and int(text) != _NO_LOGIN else None


def real_uid(pid: int) -> int:
    """Returns 0 for a process that is gone."""
    found = re.search(rb"^Uid:\s+(\d+)", read(pid, "status"), re.MULTILINE)
    return int(found[1]) if found else 0


def _numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def all_pids() -> list[int]:
    return _numbered("/proc")


def tids(pid: int) -> list[int]:
    return _numbered(f"/proc/{pid}/task")


def descriptors(pid: int) -> list[int]:
    return _numbered(f"/proc/{pid}/fd")


def working_directory(pid: int) -> str:
    try:
        return os.fsdecode(_working_directory(pid))
    except OSError:
        return "/"


def cpu_nanoseconds(pid: int) -> int:
    """Returns the time that all the process's threads have run, or 0 if it is gone."""
    try:
        return time.clock_gettime_ns(~pid << 3 | _SCHEDULER_CLOCK)
    except OSError:
        return 0


def default_signals(pid: int) -> int:
    """Returns a mask with a bit for each signal that would have its default action."""
    text = read(pid, "status")
    if re.search(rb"^NSpid:.*\t1$", text, re.MULTILINE):  # a container's init ignores them all
        return 0
    masks = re.findall(rb"^Sig(?:Blk|Ign|Cgt):\t(\w+)", text, re.MULTILINE)
    return ~reduce(operator.or_, (int(mask, 16) for mask in masks), 0)


def has_job_control(pid: int) -> bool:
    """Returns False in an orphaned process group, where only SIGSTOP stops a process."""
    own = lineage(pid)
    members = (each for each in all_lineages().values() if own and each.group == own.group)
    return any(
        (parent := lineage(member.parent))
        and parent.group != member.group
        and parent.session == member.session
        for member in members
    )


def _working_directory(pid: int) -> bytes:
    root, folder = link(pid, "root"), link(pid, "cwd")
    return b"/" + folder.removeprefix(root).lstrip(b"/")


def _code_mappings(pid: int) -> list[list[bytes]]:
    mappings = (line.split(None, 5) for line in read(pid, "maps").splitlines())
    return [m for m in mappings if len(m) == 6 and b"x" in m[1] and m[5].startswith(b"/")]


def mapped_code(pid: int) -> set[bytes]:
    return {mapping[5] for mapping in _code_mappings(pid)}


def mapped_inodes(pid: int) -> set[int]:
    return {int(mapping[4]) for mapping in _code_mappings(pid)}
