"""Footprints in the kernel: their maps, their programs and the hooks that each kernel offers."""

import contextlib
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from ctypes import c_uint32, c_uint64
from functools import partial
from pathlib import Path

from ebph.kernel.loader import libbpf, perf
from ebph.kernel.loader.access_hooks import (
    ENTERED_FUNCTIONS,
    OPEN_FUNCTIONS,
    call_meanings,
    open_tracepoints,
)
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.ledger import KeptRing
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.objects import CompiledObject, compiled
from ebph.kernel.loader.sources import fingerprint
from ebph.kernel.monitor.access_backups import TCP_HOOK, AccessBackups
from ebph.kernel.monitor.access_loader import AccessLoader, Hooks
from ebph.kernel.monitor.enforcers import Enforcers, Method, has_cgroup_hooks, working_hook
from ebph.kernel.monitor.lease import Lease
from ebph.kernel.monitor.programs import Monitor
from ebph.kernel.monitor.tables import layout_folder

SOURCE = "footprints/footprints.c"
_LAYOUTS: tuple[str, ...] = ("monitor/members.h", "footprints/footprints.h", "footprints/maps.c")
_LAYOUTS += ("monitor/preemption.h", "monitor/scratch.c", "monitor/shares.h")
_STAGES = {const.STAGE_ACCESS: "on_access_call", const.STAGE_EXEC: "on_member_exec"}
_COLD = {
    *("adopt_member", "adopt_file", "on_member_exec", "on_member_moved", "found_listener"),
    *("send_access", "next_file", "examine_socket_address", "on_uring_done", "on_symlink"),
    *("check_exec", "check_listen", "find_danger", "consider_refusal", "is_spared", "next_place"),
}
# In the order of attachment: no process becomes a member before its exit can be seen.
_HOOKS = {
    "on_member_exit": "sched_process_exit",
    "on_member_fork": "sched_wakeup_new",
    "on_member_moved": "cgroup_attach_task",
    "on_member_signalled": "signal_generate",
    TCP_HOOK: "inet_sock_set_state",
}


def compile_footprints(cache: Path) -> CompiledObject:
    return compiled("footprints", SOURCE, cache, cold=_COLD)


def pinned_folder(pins: Path) -> Path:
    """Returns a folder inside the monitor's, since these programs are bound to its maps."""
    return layout_folder(pins) / f"footprints-{fingerprint(*_LAYOUTS)}"


def remove_footprints(pins: Path, keep: Path | None = None) -> None:
    for folder in list(pins.glob("maps-*/footprints-*")):
        if folder != keep:
            shutil.rmtree(folder)


def were_saving(pins: Path) -> bool:
    """Returns whether footprints are pinned, and by a daemon that saved what it learned."""
    with (
        contextlib.suppress(FileNotFoundError),
        libbpf.opened(pinned_folder(pins) / "footprint_settings") as map,
    ):
        return bool(Map(map, c_uint32, struct.footprint_settings)[0].saving)
    return False


@contextlib.contextmanager
def _directory_of(pid: int) -> Iterator[int]:
    """Yields a descriptor of the process's main thread in /proc, or 0 if it is gone."""
    with contextlib.ExitStack() as cleanup:
        directory = 0
        with contextlib.suppress(OSError):
            directory = os.open(f"/proc/{pid}/task/{pid}", os.O_RDONLY)
            cleanup.callback(os.close, directory)
        yield directory


def _install_stages(stages: Map[c_uint32], load: Callable[[str], int]) -> None:
    for place, name in _STAGES.items():
        stages[place] = c_uint32(program := load(name))
        os.close(program)


def try_hooks(cache: Path) -> tuple[str, Method]:
    """Puts the programs through the verifier.

    Returns the kind of hook that would see accesses, and the best way to refuse one.
    """
    code = compile_footprints(cache)
    with contextlib.ExitStack() as cleanup:
        maps = {name: code.create_map(name) for name in code.map_names}
        for descriptor in maps.values():
            cleanup.callback(os.close, descriptor)
        loader, ids = AccessLoader(code, maps), code.description["functions"]
        for name in (*_HOOKS, *_STAGES.values(), "adopt_member", "adopt_file"):
            os.close(loader.load(name))
        fallback: Method = "cgroup" if has_cgroup_hooks(code, maps) else "kill"
        with contextlib.suppress(OSError):
            hook = libbpf.ATTACH_FEXIT, max(ids[name] for name in OPEN_FUNCTIONS)
            os.close(loader.load("on_file_opened", libbpf.PROGRAM_TRACING, hook))
            if all(ids[name] for name in ENTERED_FUNCTIONS):
                return "fentry", working_hook(code) or fallback
        os.close(loader.load("on_open_returned", libbpf.PROGRAM_TRACEPOINT))
        os.close(perf.open_tracepoint(open_tracepoints()[0]))
        return "tracepoints", fallback


class FootprintPrograms:
    """The maps and hooks of footprints. It takes over those that an earlier daemon left."""

    def __init__(self, code: CompiledObject, monitor: Monitor, saving: bool) -> None:
        self._code = code
        self._settings_lock = threading.Lock()
        self._monitor = monitor
        self._enforcers: Enforcers | None = None
        self._folder = pinned_folder(monitor.pins)
        self._links = self._folder / f"links-{code.build}"
        self._are_current = monitor.threads_are_current
        remove_footprints(monitor.pins, keep=self._folder)
        self.is_inherited = self._folder.exists()
        self._folder.mkdir(exist_ok=True)
        own = set(code.map_names) - monitor.maps.keys()
        self._maps = {name: code.pinned_map(name, self._folder / name) for name in own}
        self._loader = AccessLoader(code, monitor.maps | self._maps)
        self._backups = AccessBackups(self._loader, monitor.skips)
        self._attaching = threading.RLock()
        self._has_backups = False
        self._settings = Map(self._maps["footprint_settings"], c_uint32, struct.footprint_settings)
        self._counters = Map(
            self._maps["footprint_counters"], c_uint32, c_uint64 * libbpf.possible_cpus()
        )
        self.services = Map(self._maps["services"], c_uint64, struct.service)
        self.service_of_origin = Map(self._maps["service_of_origin"], c_uint64, c_uint64)
        self.entries = Map(self._maps["entries"], c_uint64, c_uint32)
        self.markers = Map(self._maps["markers"], c_uint64, c_uint32)
        self.guards = Map(self._maps["guards"], c_uint64, struct.guard)
        self.hints = Map(self._maps["hints"], c_uint64, c_uint32)
        self.patterns = Map(self._maps["patterns"], c_uint32, struct.pattern_row)
        self._recent = Map(self._maps["recent"], c_uint32, c_uint64)
        self.records = KeptRing(
            os.dup(self._maps["accesses"]), const.ACCESS_RING_BYTES, self._folder / "ledger"
        )
        self.seed = self._settings[0].seed or secrets.randbits(64)
        self._configure(seed=self.seed, saving=saving, enforcers=0, lease_until=0)
        self._adopter = self._loader.load("adopt_member")
        self._file_adopter = self._loader.load("adopt_file")
        libbpf.run(self._adopter)
        monitor.before_backups = self.attach_backups

    def _configure(self, **values: object) -> None:
        with self._settings_lock:
            settings = self._settings[0]
            for name, value in values.items():
                setattr(settings, name, value)
            self._settings[0] = settings

    @property
    def hooks(self) -> str | None:
        """Returns `fentry` or `tracepoints`, or None while nothing is attached."""
        if not self._links.exists():
            return None
        return "fentry" if self._settings[0].has_fentry else "tracepoints"

    def attach(self) -> None:
        with self._attaching:
            if not (self._links.exists() and self._are_current):
                self._attach_primaries()
            primaries = self._primaries()
            self._backups.drop(primaries.__contains__)
            for hook, pin in primaries.items():
                with libbpf.opened(pin) as link:
                    self._backups.follow(hook, link)
            if self._monitor.has_backups or (self._links / "backups").exists():
                self.attach_backups()

    def _primaries(self) -> dict[str, Path]:
        """Returns the pins of the hooks that see accesses, and that a kernel may skip."""
        return {pin.name: pin for pin in (*self._links.glob("files/*"), self._links / TCP_HOOK)}

    def _attach_primaries(self) -> None:
        self.detach()  # They must run after the monitor's, so they go behind those.
        draft = self._folder / "links-draft"
        try:
            self._pin_all(draft / "files", self._loader.fentry_hooks())
            has_fentry = True
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            self._pin_all(draft / "files", self._loader.tracepoint_hooks())
            has_fentry = False
        self._configure(has_fentry=has_fentry, calls=tuple(call_meanings(has_fentry)))
        attach = self._loader.on_raw_tracepoint
        self._pin_all(draft, ((name, partial(attach, name, at)) for name, at in _HOOKS.items()))
        _install_stages(self._monitor.access_stages, self._loader.load)
        draft.rename(self._links)
        self._are_current = True

    def attach_backups(self) -> None:
        """Adds whichever backups are missing, while the hooks are attached."""
        with self._attaching:
            if not self._links.exists():
                return
            self._has_backups, folder = True, self._links / "backups"
            if self._monitor.has_backups and not (folder / "on_member_exit").exists():
                loader = AccessLoader(self._code, self._monitor.backup_maps | self._maps)
                _install_stages(self._monitor.backup_access_stages, loader.load_backup)
                at_exit = partial(
                    loader.on_tracepoint, "on_member_exit", "sched/sched_process_exit"
                )
                self._pin_all(folder, [("on_member_exit", at_exit)])
            missing = [hook for hook in self._primaries() if not (folder / hook).exists()]
            self._pin_all(folder, ((each, partial(self._backups.attach, each)) for each in missing))
            if self._enforcers:
                self._enforcers.attach_backups()

    def needs_backups(self) -> bool:
        return not self._has_backups and bool(self._backups.lost_checks)

    @property
    def lost_checks(self) -> int:
        return self._backups.lost_checks + self._monitor.skips.lost_checks

    def _pin_all(self, folder: Path, hooks: Hooks) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, attach in hooks:
            if (link := attach()) is not None:
                libbpf.pin_and_close(link, folder / name)

    @property
    def refusal(self) -> Method:
        """Returns the best of the ways in which accesses are being refused."""
        return self._enforcers.best if self._enforcers else "report"

    def attach_enforcers(self, cgroup: Path | None) -> None:
        if self._enforcers or not self.hooks:
            return

        with self._attaching:
            self._enforcers = Enforcers(self._loader, self._backups, self.hooks == "fentry", cgroup)
            if self._has_backups:
                self._enforcers.attach_backups()
        self._configure(enforcers=self._enforcers.bits)
        self._lease = Lease(self._monitor, lambda until: self._configure(lease_until=until))

    def detach_enforcers(self) -> None:
        if enforcers := self._enforcers:
            self._enforcers = None
            self._lease.close()
            self._configure(enforcers=0, lease_until=0)
            enforcers.close()

    def detach(self) -> None:
        with self._attaching:
            self.detach_enforcers()
            self._backups.drop()
            for folder in list(self._folder.glob("links-*")):
                shutil.rmtree(folder)
            self._monitor.forget_members()

    def adopt(self, pid: int, anew: bool = False) -> int:
        """Places a running process in its service, and returns an enum placement."""
        with _directory_of(pid) as directory:
            return libbpf.run(self._adopter, directory, anew) if directory else const.PLACED_BEFORE

    def adopt_files(self, pid: int, descriptors: Iterable[int]) -> None:
        """Sends a record for each file and socket among these that no entry covers."""
        with _directory_of(pid) as directory:
            for descriptor in descriptors if directory else ():
                libbpf.run(self._file_adopter, directory, descriptor)

    def excuse(self, digest: int) -> None:
        """Keeps the kernel from sending this very access again, for a while."""
        self._recent[digest % const.RECENT_SLOTS] = c_uint64(digest)

    def forget_recent(self) -> None:
        self._configure(epoch=self._settings[0].epoch + 1)

    def counter(self, which: int) -> int:
        return sum(self._counters[which])

    def close(self) -> None:
        """Closes the descriptors, and leaves the pins."""
        self._monitor.before_backups = lambda: None
        self.detach_enforcers()
        self._backups.drop()
        self.records.close()
        for descriptor in (self._adopter, self._file_adopter, *self._maps.values()):
            os.close(descriptor)
