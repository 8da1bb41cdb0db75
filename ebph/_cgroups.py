"""The cgroup, systemd unit and container that a process belongs to."""

import os
import re
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ebph import _procfs
from ebph._text import decode

_CONTAINER = re.compile(
    r"""(?<![0-9a-f])(?<!conmon-)([0-9a-f]{64})(?![0-9a-f]|/conmon$)  # conmon only supervises one
      (?![^/]*\.(?:slice|mount|service|timer)(?:/|$))  # a pod, or a unit that serves one
    | /lxc\.payload[./]([^/]+)
    | /(?:systemd-nspawn@([^/]+)\.service|machine-([^/]+)\.scope)(?=/payload(?:/|$))""",
    re.VERBOSE,
)
_MOST_REMEMBERED = 65536


@cache
def mount_point() -> Path | None:
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, folder, kind = line.split()[:3]
        if kind == b"cgroup2":
            return Path(os.fsdecode(folder))
    return None


def of_process(pid: int) -> str | None:
    found = re.search(rb"^0::(.*)$", _procfs.read(pid, "cgroup"), re.MULTILINE)
    return decode(found[1]) if found else None


class Placement(NamedTuple):
    """A cgroup's path, and the systemd unit and the container that it stands for."""

    cgroup: str | None
    unit: str | None
    container: str | None


def describe(cgroup: str | None) -> Placement:
    units = [part for part in (cgroup or "").split("/") if part.endswith((".service", ".scope"))]
    containers = ["".join(groups) for groups in _CONTAINER.findall(cgroup or "")]
    innermost = containers[-1].replace("\\x2d", "-") if containers else None
    return Placement(cgroup, units[-1] if units else None, innermost)


class CgroupNames:
    """Remembers cgroups' paths by id, as an event's process has often exited when it is read."""

    def __init__(self) -> None:
        self._paths: dict[int, str] = {}
        self._next_walk = 0.0

    def path(self, id: int, pid: int) -> str | None:
        if id in self._paths:
            return self._paths[id]
        mount, current = mount_point(), of_process(pid)
        if not mount:
            return current
        if len(self._paths) > _MOST_REMEMBERED:
            self._paths.clear()
        if current:
            self._remember(mount, f"{mount}{current}")
        if id not in self._paths and (began := time.monotonic()) >= self._next_walk:
            for folder, _, _ in os.walk(mount):
                self._remember(mount, folder)
            self._next_walk = began + 10 * (time.monotonic() - began)
        return self._paths.get(id)

    def _remember(self, mount: Path, folder: str) -> None:
        try:
            id = Path(folder).stat().st_ino
        except OSError:
            return
        self._paths[id] = decode(os.fsencode(folder.removeprefix(str(mount)) or "/"))
