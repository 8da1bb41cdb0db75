"""The monitor's hooks: loading their programs, attaching them, and replacing another build's."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from ctypes import c_uint32
from pathlib import Path

from ebph.kernel.loader import libbpf, perf
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.linker import load_linked
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.objects import CompiledObject
from ebph.kernel.monitor.skips import Skips, hook_parameters

BACKUP = "backup_"
EXEC_CHECK = "on_exec_check"
# A tail call stays within one kind of program, so the backups have their own of these.
STAGE_MAPS = ("stages", "tracer", "access_stages", "late_exec", "loader_stage")
Tracepoints = Mapping[str, tuple[str, ...]]

# In the order of attachment: no thread gets state before its exit can be seen.
PROCESS_HOOKS = {
    "on_exit": ("sched_process_exit",),
    "on_cgroup_move": ("cgroup_attach_task",),
    "on_fork": ("sched_wakeup_new",),
    "on_exec": ("sched_process_exec",),
}
PROCESS_BACKUPS = {
    "backup_on_exit": ("sched/sched_process_exit",),
    "backup_on_exec": ("sched/sched_process_exec",),
}
CALL_HOOKS = {
    "on_signal_delivered": ("signal_deliver",),
    "on_reload_signal": ("signal_generate",),
    "on_switch": ("sched_switch",),
    "on_uring_operation": ("io_uring_submit_req", "io_uring_submit_sqe"),  # renamed in 6.4
    "backup_on_call": ("raw_syscalls/sys_enter",),  # It must run before the next.
    "on_call": ("sys_enter",),
}
STOP_HOOKS = {"on_signal_sent": ("signal_generate",)}
_STAGES = {
    "stages": dict(enumerate(("judge", "on_library", "on_anomaly", "find_peer"))),
    "access_stages": {const.STAGE_RESUME: "resume_call"},
    "tracer": {0: "on_traced_call"},
    "loader_stage": {0: "on_loader_call"},
}
_SKIP_PLACES = {
    "backup_on_call": const.SKIPS_OF_BACKUP,
    "on_call": const.SKIPS_OF_CALLS,
    "on_uring_operation": const.SKIPS_OF_URING,
}


def detach_hooks(pins: Path, keep: Path | None = None) -> None:
    for folder in list(pins.glob("links-*")):
        if folder != keep:
            shutil.rmtree(folder)


class LoadedPrograms:
    """Loads each of the monitor's programs when it is first wanted. BACKUP may start a name."""

    def __init__(self, code: CompiledObject, maps: Mapping[str, int]) -> None:
        self._code = code
        self._maps = maps
        self._descriptors: dict[str, int] = {}
        self.backup_maps = {**maps, **{name: maps[BACKUP + name] for name in STAGE_MAPS}}

    def get(self, name: str, kind: int = libbpf.PROGRAM_RAW_TRACEPOINT) -> int:
        if name not in self._descriptors:
            self._descriptors[name] = self._load(
                name, libbpf.PROGRAM_LSM if name == EXEC_CHECK else kind
            )
        return self._descriptors[name]

    def _load(self, name: str, kind: int) -> int:
        is_backup, name = name.startswith(BACKUP), name.removeprefix(BACKUP)
        maps, parameters = self.backup_maps if is_backup else self._maps, hook_parameters(is_backup)
        kind = libbpf.PROGRAM_TRACEPOINT if is_backup else kind
        if name == "on_traced_call":
            return load_linked(name, self._code.instructions(name, maps, parameters), {}, kind=kind)
        return self._code.load(name, kind, maps, parameters)

    def install_stages(self, prefix: str = "") -> None:
        late = {"late_exec": {0: "on_exec"}} if prefix else {}
        for table, programs in (_STAGES | late).items():
            stages = Map(self._maps[prefix + table], c_uint32, c_uint32)
            for place, name in programs.items():
                stages[place] = c_uint32(self.get(prefix + name))

    def close(self) -> None:
        for descriptor in self._descriptors.values():
            os.close(descriptor)


class HookLinks:
    """The pinned links of one build, in a folder of their own."""

    def __init__(self, folder: Path, programs: LoadedPrograms, skips: Skips) -> None:
        self._folder = folder
        self._programs = programs
        self._skips = skips
        self.has_backups = self.has("backup_on_exec")

    def has(self, name: str) -> bool:
        return (self._folder / name).exists()

    @contextlib.contextmanager
    def _making_no_pairs(self) -> Iterator[None]:
        """While a call hook is swapped, no pair may span the calls that it misses."""
        stand_in = libbpf.attach(self._programs.get("on_unchecked_call"), "sys_enter")
        try:
            yield
        finally:
            os.close(stand_in)

    def replace_stale(self) -> None:
        """Replaces another build's. Only a thread that makes a call meanwhile loses its window."""
        stale = [link.name for link in self._folder.iterdir() if not self._is_ours(link)]
        if not stale:
            return
        with self._making_no_pairs():
            had_call_hooks = self.has("on_call")
            for name in stale:
                if tracepoints := (PROCESS_HOOKS | PROCESS_BACKUPS | STOP_HOOKS).get(name):
                    self._overlap(name, tracepoints)
                else:
                    self.detach(name)
            if had_call_hooks:
                self.attach_call_hooks()

    def _overlap(self, name: str, tracepoints: tuple[str, ...]) -> None:
        """Attaches before it detaches, so that no fork or exit is missed."""
        with libbpf.opened(self._folder / name):
            (self._folder / name).unlink()
            self.attach_all({name: tracepoints})

    def _is_ours(self, link: Path) -> bool:
        names = (*PROCESS_HOOKS, *PROCESS_BACKUPS, *CALL_HOOKS, *STOP_HOOKS, EXEC_CHECK)
        try:
            return link.name in names and libbpf.link_runs_the_same(
                link, self._programs.get(link.name)
            )
        except OSError:
            return False

    def attach(self, name: str, tracepoint: str | None) -> None:
        if not self.has(name):
            program = self._programs.get(name)
            if tracepoint and name.startswith(BACKUP):
                link = perf.attach_to_tracepoint(tracepoint, program)
            else:
                link = libbpf.attach(program, tracepoint)
            libbpf.pin_and_close(link, self._folder / name)
        if name in _SKIP_PLACES:
            with libbpf.opened(self._folder / name) as link:
                self._skips.locate(_SKIP_PLACES[name], link)

    def attach_all(self, hooks: Tracepoints) -> None:
        for name, tracepoints in hooks.items():
            for tracepoint in tracepoints if self.has_backups or BACKUP not in name else ():
                try:
                    self.attach(name, tracepoint)
                except FileNotFoundError:
                    if name != "on_uring_operation":
                        raise

    def attach_call_hooks(self) -> None:
        if not (self.has_backups and self.has("on_call") and not self.has("backup_on_call")):
            self.attach_all(CALL_HOOKS)
            return
        # The backup has to go in front.
        self._programs.get("backup_on_call")
        with self._making_no_pairs():
            self.detach("on_call")
            self.attach_all(CALL_HOOKS)

    def detach(self, *names: str) -> None:
        for name in names:
            if name in _SKIP_PLACES:
                self._skips.forget(_SKIP_PLACES[name])
            # Closing the last descriptor detaches at once; a bare unlink only schedules it.
            with contextlib.suppress(FileNotFoundError), libbpf.opened(self._folder / name):
                (self._folder / name).unlink()

    def skipped_runs(self, name: str) -> int:
        with contextlib.suppress(FileNotFoundError), libbpf.opened(self._folder / name) as link:
            return libbpf.skipped_runs(link)
        return 0
