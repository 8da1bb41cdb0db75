"""Which processes are watched, and adopting those that already run."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ebph import _cgroups, _lookups, _procfs, _running
from ebph._errors import BadInput
from ebph._stalls import OwnedDescriptor
from ebph.kernel.loader.layout import const
from ebph.kernel.monitor.programs import Monitor

_PID_BITS = 22
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class Scope:
    """Which processes are watched: one process's family, a cgroup, or else the whole host."""

    follow: int | None = None
    cgroup: str | None = None

    @property
    def kind(self) -> int:
        if self.follow:
            return int(const.SCOPE_FOLLOW)
        return int(const.SCOPE_CGROUP if self.cgroup else const.SCOPE_HOST)

    def cgroup_folder(self) -> Path:
        assert self.cgroup
        candidates = [Path(self.cgroup)]
        if mount := _cgroups.mount_point():
            candidates.append(mount / self.cgroup.lstrip("/"))
        for folder in candidates:
            if (folder / "cgroup.controllers").exists():
                return folder
        raise BadInput(f"--cgroup: {self.cgroup} is not a cgroup v2 directory")

    def enclosing_cgroup(self) -> Path | None:
        """Returns the cgroup that holds all that is watched and nothing else, if there is one."""
        if self.follow:
            return None
        return self.cgroup_folder() if self.cgroup else _cgroups.mount_point()

    def identify(self, earlier: int = 0) -> int:
        """Returns the number by which the kernel knows this scope.

        A followed process may have exited since `earlier` was taken, leaving descendants.
        """
        if self.cgroup:
            return self.cgroup_folder().stat().st_ino
        if not self.follow:
            return 0
        if status := _procfs.stat(self.follow):
            return status.started << _PID_BITS | self.follow
        if earlier % (1 << _PID_BITS) == self.follow:
            return earlier
        raise BadInput(f"--follow: there is no process {self.follow}")


class Adopter:
    """Tells the kernel about the threads in scope that it did not see start."""

    def __init__(self, monitor: Monitor, scope: Scope) -> None:
        self._monitor = monitor
        self._scope = scope

    def exclude_ourselves(self) -> None:
        """Marks the daemon's own threads as not watched.

        Later threads and children inherit that.
        """
        for tid in _procfs.tids(os.getpid()):
            self._adopt_thread(os.getpid(), tid, own=True)

    def adopt_all(self) -> set[int]:
        """Adopts every process in scope, and returns their pids.

        It repeats until a round finds no child of a parent that was adopted too late.
        """
        seen: set[tuple[int, int]] = set()
        for _ in range(_MOST_ROUNDS):
            if not sum(self.adopt(pid, seen) for pid in self._candidates()):
                break
        return {pid for pid, _ in seen}

    def adopt(self, pid: int, seen: set[tuple[int, int]] | None = None) -> bool:
        seen = set() if seen is None else seen
        unseen = [tid for tid in _procfs.tids(pid) if (pid, tid) not in seen]
        seen.update((pid, tid) for tid in unseen)
        return any([self._adopt_thread(pid, tid) for tid in unseen])  # noqa: C419

    def threads_gone(self) -> set[tuple[int, int, int]]:
        """Returns the pid, tid and kernel's tid of the threads that have left only their state."""
        ids = ((each.pid, each.tid, each.owner) for each in self._monitor.tables.threads())
        return {each for each in ids if not os.path.exists(f"/proc/{each[0]}/task/{each[1]}")}

    def forget(self, gone: set[tuple[int, int, int]]) -> None:
        """Removes those that are still gone. One that ran a program lives on as its process."""
        for pid, tid, owner in gone and gone & self.threads_gone():
            self._monitor.tables.forget_thread(owner)
            if tid != pid:
                self.adopt(pid)

    def _adopt_thread(self, pid: int, tid: int, own: bool = False) -> bool:
        try:
            directory = os.open(f"/proc/{pid}/task/{tid}", os.O_RDONLY)
        except OSError:
            return False
        try:
            outcomes = (self._try_adopting(pid, directory, own) for _ in range(_MOST_ROUNDS))
            outcome = next((each for each in outcomes if each != const.ADOPT_RETRY), None)
        finally:
            os.close(directory)
        return bool(outcome == const.ADOPT_NEW)

    def _try_adopting(self, pid: int, directory: int, own: bool) -> int:
        line = b"" if own else _procfs.read(pid, "cmdline")
        script = _running.running_script(pid, line)
        path = script.interpreter if script else _running.loaded_program(pid, line)
        if not (file := _open_under_root(pid, path) if path else None):
            return self._monitor.adopt(directory, own, line)
        return self._monitor.adopt(
            directory, own, line, script.path if script else b"", file.number
        )

    def _candidates(self) -> list[int]:
        """Returns the pids in scope, parents first, as a shell's role depends on its parent's."""
        pids = self._cgroup_members() if self._scope.cgroup else _procfs.all_pids()
        statuses = {pid: status for pid in pids if (status := _procfs.stat(pid))}
        chosen = self._family(statuses) if self._scope.follow else statuses
        return sorted(chosen, key=lambda pid: (statuses[pid].started, pid))

    def _cgroup_members(self) -> list[int]:
        pids: list[int] = []
        for folder, _, _ in os.walk(self._scope.cgroup_folder()):
            with contextlib.suppress(OSError):
                pids += map(int, Path(folder, "cgroup.procs").read_bytes().split())
        return pids

    def _family(self, statuses: dict[int, _procfs.ProcessStat]) -> Iterable[int]:
        children = defaultdict(list)
        for pid, status in statuses.items():
            children[status.parent].append(pid)
        # The kernel still knows descendants whose parents have exited.
        waiting = [thread.pid for thread in self._monitor.tables.threads()]
        started, followed = divmod(self._monitor.settings.scope_id, 1 << _PID_BITS)
        if followed in statuses and statuses[followed].started == started:
            waiting.append(followed)
        family = set()
        while waiting:
            pid = waiting.pop()
            if pid in statuses and pid not in family:
                family.add(pid)
                waiting += children[pid]
        return family


def _open_under_root(pid: int, path: bytes) -> OwnedDescriptor | None:
    def find(root: int) -> OwnedDescriptor:
        return _lookups.find(path, lambda fd: OwnedDescriptor(os.dup(fd)), root)

    try:
        return _procfs.in_root(pid, find)
    except OSError:
        return None
