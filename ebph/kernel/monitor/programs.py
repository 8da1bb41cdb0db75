"""The system-call monitor in the kernel: its programs, its hooks and its commands."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader import libbpf, perf
from ebph.kernel.loader.calls import subject_table
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.ledger import KeptRing
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.objects import CompiledObject, compiled
from ebph.kernel.monitor.hooks import (
    BACKUP,
    CALL_HOOKS,
    EXEC_CHECK,
    PROCESS_BACKUPS,
    PROCESS_HOOKS,
    STAGE_MAPS,
    STOP_HOOKS,
    HookLinks,
    LoadedPrograms,
    detach_hooks,
)
from ebph.kernel.monitor.shares import Shares
from ebph.kernel.monitor.skips import Skips, expects_preemption
from ebph.kernel.monitor.steps import StepLogs
from ebph.kernel.monitor.tables import Tables, layout_folder, map_path, weighty_bits
from ebph.kernel.monitor.uprobes import CommandProbe

SOURCE = "monitor/monitor.c"
ANYONE = 2**64 - 1
COMMANDS = ("normalize", "tolerize", "sensitize", "reset", "trust")


def compile_monitor(cache: Path) -> CompiledObject:
    cold = {"on_exec", "on_loader_call", "adopt", "on_library", EXEC_CHECK}
    return compiled("monitor", SOURCE, cache, cold=cold)


def _each_map(code: CompiledObject) -> Iterator[tuple[str, str]]:
    """Yields each map's name, and that of its declaration."""
    yield from ((name, name) for name in code.map_names)
    yield from ((BACKUP + name, name) for name in STAGE_MAPS)


def try_loading(cache: Path) -> bool:
    """Puts every program through the verifier, and attaches none.

    Returns whether the LSM program passed too.
    """
    code = compile_monitor(cache)
    with contextlib.ExitStack() as cleanup:
        maps = {name: code.create_map(declared) for name, declared in _each_map(code)}
        for descriptor in maps.values():
            cleanup.callback(os.close, descriptor)
        programs = cleanup.enter_context(contextlib.closing(LoadedPrograms(code, maps)))
        hooks = (*PROCESS_HOOKS, *PROCESS_BACKUPS, *CALL_HOOKS, *STOP_HOOKS)
        for name in (*hooks, "adopt", "control", "on_unchecked_call"):
            programs.get(name)
        for prefix in ("", BACKUP):
            programs.install_stages(prefix)
        for name in COMMANDS:
            programs.get(f"on_{name}", libbpf.PROGRAM_UPROBE)
        try:
            return bool(programs.get(EXEC_CHECK))
        except OSError:
            return False


class Monitor:
    """The system-call monitor's loaded programs, with their maps and hooks.

    It takes over whatever an earlier daemon left under `pins`, where that is safe.
    """

    def __init__(self, code: CompiledObject, pins: Path) -> None:
        self.pins = pins
        # Footprints set this, to have their stages in place before the backups run.
        self.before_backups: Callable[[], None] = lambda: None
        self._code = code
        self._settings_lock = threading.Lock()
        self.discarded_other_layout = self._discard_other_layouts(pins)
        self.maps = {
            name: code.pinned_map(declared, map_path(pins, declared, name))
            for name, declared in _each_map(code)
        }
        self._programs = LoadedPrograms(code, self.maps)
        self.backup_maps = self._programs.backup_maps
        self.skips = Skips(self.maps, self.control)
        self._links = HookLinks(self._take_over_hooks(), self._programs, self.skips)
        self.threads_are_current = self._links.has("on_exec")
        self.tables = Tables(pins)
        self.shares = Shares(self.maps)
        self.events = KeptRing(
            os.dup(self.maps["events"]), const.EVENT_RING_BYTES, layout_folder(pins) / "ledger"
        )
        self.settings = self.tables.settings[0]
        self.settings.weighty[:] = [*weighty_bits()]
        self.settings.subjects[:] = [*subject_table()]
        self.configure(lease_until=0, probing_refusal=0)
        self._member_slots = Map(self.maps["member_slots"], ctypes.c_uint32, struct.member)
        self._more_members = Map(self.maps["more_members"], ctypes.c_uint32, struct.member)
        self._conditions = Map(self.maps["conditions"], struct.condition_key, ctypes.c_uint64)
        self.first_runs = Map(self.maps["first_runs"], ctypes.c_uint32, struct.first_run)
        self.multi_call_files = Map(self.maps["multi_call_files"], struct.stamp, ctypes.c_uint8)
        self.reloads = Map(self.maps["reloads"], ctypes.c_uint32, ctypes.c_uint64)
        self.command_slots = Map(self.maps["command_slots"], ctypes.c_uint32, struct.command_slot)
        self.access_stages, self.backup_access_stages = (
            Map(self.maps[prefix + "access_stages"], ctypes.c_uint32, ctypes.c_uint32)
            for prefix in ("", BACKUP)
        )
        self.step_logs = StepLogs(self.maps)
        self._programs.install_stages()
        if self.has_backups or expects_preemption():
            with contextlib.suppress(OSError):  # Without them, skipped calls are only counted.
                self._prepare_backups()
        self._links.replace_stale()
        self.control(const.CONTROL_SETUP)
        self._probes = {
            name: CommandProbe(name, self._programs.get(f"on_{name}", libbpf.PROGRAM_UPROBE))
            for name in COMMANDS
        }

    @staticmethod
    def _discard_other_layouts(pins: Path) -> bool:
        others = [folder for folder in pins.glob("maps-*") if folder != layout_folder(pins)]
        for folder in others:
            shutil.rmtree(folder)
        layout_folder(pins).mkdir(exist_ok=True)
        return bool(others)

    def _take_over_hooks(self) -> Path:
        """Keeps the hooks of another build on the same maps, so that threads keep their state."""
        ours = self.pins / f"links-{self._code.build}"
        for folder in self.pins.glob("links-*"):
            if not ours.exists() and not self.discarded_other_layout:
                folder.rename(ours)
        detach_hooks(self.pins, keep=ours)
        ours.mkdir(exist_ok=True)
        return ours

    @property
    def has_backups(self) -> bool:
        return self._links.has_backups

    def _prepare_backups(self) -> None:
        os.close(perf.open_tracepoint(CALL_HOOKS["backup_on_call"][0]))
        self._programs.install_stages(BACKUP)
        self._links.has_backups = True

    def attach_backups(self) -> None:
        """Adds the backups, on a kernel that has turned out to skip hooks."""
        self._prepare_backups()
        self.before_backups()
        self.attach_process_hooks()
        if self.has_call_hooks():
            self.attach_call_hooks()

    def needs_backups(self) -> bool:
        is_skipped = self.skips.lost_calls or any(map(self._links.skipped_runs, PROCESS_HOOKS))
        return bool(is_skipped) and not self.has_backups

    def unsure_exits(self) -> int:
        """Returns a count that grows whenever an exit or an exec may have gone unseen."""
        return sum(
            map(self._links.skipped_runs, PROCESS_BACKUPS if self.has_backups else PROCESS_HOOKS)
        )

    def attach_process_hooks(self) -> None:
        self._links.attach_all(PROCESS_HOOKS | PROCESS_BACKUPS)

    def attach_stop_hooks(self) -> None:
        """Attaches the hooks that only delays need.

        They stay, as a hold may outlast the setting.
        """
        self._links.attach_all(STOP_HOOKS)

    def attach_call_hooks(self) -> None:
        self._links.attach_call_hooks()

    @property
    def is_monitoring(self) -> bool:
        return bool(self.settings.monitoring)

    def has_call_hooks(self) -> bool:
        return self._links.has("on_call")

    def detach_call_hooks(self) -> None:
        self._links.detach(*reversed(CALL_HOOKS))

    def reattach_call_hook(self) -> None:
        """Moves the system-call hook behind any others, as hooks run in the order of attachment.

        Calls in the gap are missed, so windows restart.
        """
        self._links.detach("on_call", "backup_on_call")
        self.configure(generation=self.settings.generation + 1)
        self.attach_call_hooks()

    def attach_exec_check(self) -> bool:
        """Attaches the exec check, and returns whether the BPF LSM really refuses an exec.

        The program may well load and never be called.
        """
        if not self._code.description["exec_hook"]:
            return False
        try:
            self._links.attach(EXEC_CHECK, None)
        except OSError:
            return False
        self.configure(probing_refusal=1)
        try:
            subprocess.run(["/bin/sh", "-c", ":"], check=False)
        except PermissionError:
            return True
        finally:
            self.configure(probing_refusal=0)
        self._links.detach(EXEC_CHECK)
        return False

    def configure(self, **values: int) -> None:
        with self._settings_lock:
            for name, value in values.items():
                setattr(self.settings, name, value)
            self.tables.settings[0] = self.settings

    def control(self, request: int, profile: int = 0, *arguments: int) -> None:
        libbpf.run(self._programs.get("control"), request, profile, *arguments)

    def adopt(
        self, directory: int, own: bool, arguments: bytes = b"", script: bytes = b"", file: int = 0
    ) -> int:
        """Gives a running thread its state in the kernel, or refreshes that.

        `directory` is a descriptor of the thread's in /proc. `file` is one of the script's
        interpreter, or of the program that the dynamic loader runs.
        """
        path, line = map(ctypes.create_string_buffer, (script, arguments))
        address, start = ctypes.addressof(path) if script else 0, ctypes.addressof(line)
        program = self._programs.get("adopt")
        return libbpf.run(program, directory, own, address, file, start, start + len(arguments))

    def set_condition(self, kind: int, id: int, rules: int) -> None:
        """Says which `programs` rules a user or service satisfies. ANYONE has all that name one."""
        key = struct.condition_key(kind, id)
        if rules:
            self._conditions[key] = ctypes.c_uint64(rules)
        else:
            self._conditions.discard(key)

    def ids_with_conditions(self, kind: int) -> set[int]:
        return {key.id for key, _ in self._conditions.items() if key.kind == kind}

    def members(self) -> dict[int, struct.member]:
        """Returns every process's place, by its tgid in the kernel."""
        entries = (*self._member_slots.occupied_slots(), *self._more_members.items())
        return {member.owner: member for _, member in entries}

    def forget_members(self) -> None:
        """Hands no more calls to footprints, and charges no process to a service."""
        for stages in (self.access_stages, self.backup_access_stages):
            stages.discard(const.STAGE_ACCESS)
            stages.discard(const.STAGE_EXEC)
        for slot, _ in self._member_slots.occupied_slots():
            self._member_slots[slot] = struct.member()
        self._more_members.clear()

    def forget_threads(self) -> None:
        self._links.detach("on_fork")  # or a parent could hand its state on just before it lost it
        self.tables.forget_threads()

    def command(self, name: str, profile: int) -> None:
        """Runs one of COMMANDS on a profile.

        Only the thread that made the monitor may call this.
        """
        before = self.tables.host[0].commands_done
        for _ in range(200):  # A thread may be turning it normal, and be preempted there.
            self._probes[name].fire(profile)
            if self.tables.host[0].commands_done != before:
                return
            time.sleep(0.001)
        raise Failure(f"the kernel did not carry out {name}; the profile may have been removed")

    def close(self) -> None:
        """Closes the descriptors and the probes, and leaves the pins."""
        # Each probe takes the kernel a few grace periods to remove, which can overlap.
        with ThreadPoolExecutor(len(self._probes)) as pool:
            pool.map(CommandProbe.close, self._probes.values())
        self.events.close()
        self.step_logs.close()
        self.tables.close()
        self._programs.close()
        for descriptor in self.maps.values():
            os.close(descriptor)
