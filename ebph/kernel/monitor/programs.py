"""The system-call monitor in the kernel: its programs, its hooks and its commands."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.calls import subject_table
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.linker import load_linked
from ebph.kernel.loader.maps import Map, RingBuffer
from ebph.kernel.loader.objects import CompiledObject, compiled
from ebph.kernel.monitor.steps import StepLogs
from ebph.kernel.monitor.tables import Tables, layout_folder, map_path, weighty_bits
from ebph.kernel.monitor.uprobes import CommandProbe

SOURCE = "monitor/monitor.c"
ANYONE = 2**64 - 1
COMMANDS = ("normalize", "tolerize", "sensitize", "reset", "trust")

# In the order of attachment: no thread gets state before its exit can be seen.
_PROCESS_HOOKS = {
    "on_exit": ("sched_process_exit",),
    "on_cgroup_move": ("cgroup_attach_task",),
    "on_fork": ("task_newtask",),
    "on_exec": ("sched_process_exec",),
}
_CALL_HOOKS = {
    "on_signal_delivered": ("signal_deliver",),
    "on_reload_signal": ("signal_generate",),
    "on_switch": ("sched_switch",),
    "on_uring_operation": ("io_uring_submit_req", "io_uring_submit_sqe"),  # renamed in 6.4
    "on_call": ("sys_enter",),
}
_STOP_HOOKS = {"on_signal_sent": ("signal_generate",)}
_STAGES = ("judge", "on_library", "on_anomaly", "find_peer")
_EXEC_CHECK = "on_exec_check"


def compile_monitor(cache: Path) -> CompiledObject:
    return compiled("monitor", SOURCE, cache, cold={"on_exec", "adopt", "on_library", _EXEC_CHECK})


def _load_tracer(code: CompiledObject, maps: Mapping[str, int]) -> int:
    name = "on_traced_call"
    return load_linked(name, code.instructions(name, maps), {}, kind=libbpf.PROGRAM_RAW_TRACEPOINT)


def try_loading(cache: Path) -> bool:
    """Puts every program through the verifier, and attaches none.

    Returns whether the LSM program passed too.
    """
    code = compile_monitor(cache)
    with contextlib.ExitStack() as cleanup:

        def closing(descriptor: int) -> int:
            cleanup.callback(os.close, descriptor)
            return descriptor

        maps = {name: closing(code.create_map(name)) for name in code.map_names}
        others = ("adopt", "control", "resume_call", "on_unchecked_call")
        for name in (*_PROCESS_HOOKS, *_CALL_HOOKS, *_STOP_HOOKS, *_STAGES, *others):
            closing(code.load(name, libbpf.PROGRAM_RAW_TRACEPOINT, maps))
        closing(_load_tracer(code, maps))
        for name in COMMANDS:
            closing(code.load(f"on_{name}", libbpf.PROGRAM_UPROBE, maps))
        try:
            return bool(closing(code.load(_EXEC_CHECK, libbpf.PROGRAM_LSM, maps)))
        except OSError:
            return False


def detach_hooks(pins: Path, keep: Path | None = None) -> None:
    for folder in list(pins.glob("links-*")):
        if folder != keep:
            shutil.rmtree(folder)


class Monitor:
    """The system-call monitor's loaded programs, with their maps and hooks.

    It takes over whatever an earlier daemon left under `pins`, where that is safe.
    """

    def __init__(self, code: CompiledObject, pins: Path) -> None:
        self.pins = pins
        self._code = code
        self._links = pins / f"links-{code.build}"
        self._programs: dict[str, int] = {}
        self._settings_lock = threading.Lock()
        self.discarded_other_layout = self._discard_other_layouts(pins)
        self.maps = {name: code.pinned_map(name, map_path(pins, name)) for name in code.map_names}
        self._take_over_hooks()
        self.threads_are_current = (self._links / "on_exec").exists()
        self.tables = Tables(pins)
        self.events = RingBuffer(os.dup(self.maps["events"]))
        self.settings = self.tables.settings[0]
        self.settings.weighty[:] = [*weighty_bits()]
        self.settings.subjects[:] = [*subject_table()]
        self.configure(lease_until=0, probing_refusal=0)
        for index, stage in enumerate(_STAGES):
            self.tables.stages[index] = ctypes.c_uint32(self._program(stage))
        self._member_slots = Map(self.maps["member_slots"], ctypes.c_uint32, struct.member)
        self._more_members = Map(self.maps["more_members"], ctypes.c_uint32, struct.member)
        self._conditions = Map(self.maps["conditions"], struct.condition_key, ctypes.c_uint64)
        self.reloads = Map(self.maps["reloads"], ctypes.c_uint32, ctypes.c_uint64)
        self.command_slots = Map(self.maps["command_slots"], ctypes.c_uint32, struct.command_slot)
        self.access_stages = Map(self.maps["access_stages"], ctypes.c_uint32, ctypes.c_uint32)
        self.access_stages[const.STAGE_RESUME] = ctypes.c_uint32(self._program("resume_call"))
        self._programs["tracer"] = tracer = _load_tracer(code, self.maps)
        Map(self.maps["tracer"], ctypes.c_uint32, ctypes.c_uint32)[0] = ctypes.c_uint32(tracer)
        self.step_logs = StepLogs(self.maps)
        self._replace_hooks()
        self.control(const.CONTROL_SETUP)
        self._probes = {
            name: CommandProbe(name, self._program(f"on_{name}", libbpf.PROGRAM_UPROBE))
            for name in COMMANDS
        }

    @staticmethod
    def _discard_other_layouts(pins: Path) -> bool:
        others = [folder for folder in pins.glob("maps-*") if folder != layout_folder(pins)]
        for folder in others:
            shutil.rmtree(folder)
        layout_folder(pins).mkdir(exist_ok=True)
        return bool(others)

    def _take_over_hooks(self) -> None:
        """Keeps the hooks of another build on the same maps, so that threads keep their state."""
        for folder in self.pins.glob("links-*"):
            if not self._links.exists() and not self.discarded_other_layout:
                folder.rename(self._links)
        detach_hooks(self.pins, keep=self._links)
        self._links.mkdir(exist_ok=True)

    def _replace_hooks(self) -> None:
        """Replaces another build's. Only a thread that makes a call meanwhile loses its window."""
        stale = [link.name for link in self._links.iterdir() if not self._is_ours(link)]
        if not stale:
            return
        stand_in = libbpf.attach(self._program("on_unchecked_call"), "sys_enter")
        try:
            had_call_hooks = self.has_call_hooks()
            for name in stale:
                if tracepoints := (_PROCESS_HOOKS | _STOP_HOOKS).get(name):
                    self._overlap(name, tracepoints)
                else:
                    self._detach(name)
            if had_call_hooks:
                self.attach_call_hooks()
        finally:
            os.close(stand_in)

    def _overlap(self, name: str, tracepoints: tuple[str, ...]) -> None:
        """Attaches before it detaches, since a fork or an exit that is missed is never made up."""
        old = libbpf.open_pinned(self._links / name)
        try:
            (self._links / name).unlink()
            self._attach_all({name: tracepoints})
        finally:
            os.close(old)

    def _is_ours(self, link: Path) -> bool:
        if link.name not in (*_PROCESS_HOOKS, *_CALL_HOOKS, *_STOP_HOOKS, _EXEC_CHECK):
            return False
        kind = libbpf.PROGRAM_LSM if link.name == _EXEC_CHECK else libbpf.PROGRAM_RAW_TRACEPOINT
        try:
            return libbpf.link_runs_the_same(link, self._program(link.name, kind))
        except OSError:
            return False

    def _program(self, name: str, kind: int = libbpf.PROGRAM_RAW_TRACEPOINT) -> int:
        if name not in self._programs:
            self._programs[name] = self._code.load(name, kind, self.maps)
        return self._programs[name]

    def _attach(self, name: str, tracepoint: str | None, kind: int) -> None:
        if not (self._links / name).exists():
            link = libbpf.attach(self._program(name, kind), tracepoint)
            try:
                libbpf.pin(link, self._links / name)
            finally:
                os.close(link)

    def _attach_all(self, hooks: Mapping[str, tuple[str, ...]]) -> None:
        for name, tracepoints in hooks.items():
            for tracepoint in tracepoints:
                try:
                    self._attach(name, tracepoint, libbpf.PROGRAM_RAW_TRACEPOINT)
                except FileNotFoundError:
                    if name != "on_uring_operation":
                        raise

    def attach_process_hooks(self) -> None:
        self._attach_all(_PROCESS_HOOKS)

    def attach_stop_hooks(self) -> None:
        """Attaches the hooks that only delays need.

        They stay, as a hold may outlast the setting.
        """
        self._attach_all(_STOP_HOOKS)

    def attach_call_hooks(self) -> None:
        self._attach_all(_CALL_HOOKS)

    @property
    def is_monitoring(self) -> bool:
        return bool(self.settings.monitoring)

    def has_call_hooks(self) -> bool:
        return (self._links / "on_call").exists()

    def detach_call_hooks(self) -> None:
        for name in reversed(_CALL_HOOKS):
            self._detach(name)

    def reattach_call_hook(self) -> None:
        """Moves the system-call hook behind any others, as hooks run in the order of attachment.

        Calls in the gap are missed, so windows restart.
        """
        self._detach("on_call")
        self.configure(generation=self.settings.generation + 1)
        self.attach_call_hooks()

    def _detach(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            # Closing the last descriptor detaches at once; a bare unlink only schedules it.
            link = libbpf.open_pinned(self._links / name)
            (self._links / name).unlink()
            os.close(link)

    def attach_exec_check(self) -> bool:
        """Attaches the exec check, and returns whether the BPF LSM really refuses an exec.

        The program may well load and never be called.
        """
        if not self._code.description["exec_hook"]:
            return False
        try:
            self._attach(_EXEC_CHECK, None, libbpf.PROGRAM_LSM)
        except OSError:
            return False
        self.configure(probing_refusal=1)
        try:
            subprocess.run(["/bin/sh", "-c", ":"], check=False)
        except PermissionError:
            return True
        finally:
            self.configure(probing_refusal=0)
        self._detach(_EXEC_CHECK)
        return False

    def configure(self, **values: int) -> None:
        with self._settings_lock:
            for name, value in values.items():
                setattr(self.settings, name, value)
            self.tables.settings[0] = self.settings

    def control(self, request: int, profile: int = 0, *arguments: int) -> None:
        libbpf.run(self._program("control"), request, profile, *arguments)

    def adopt(self, directory: int, own: bool, script: bytes = b"", interpreter: int = 0) -> int:
        """Gives a running thread its state in the kernel, or refreshes that.

        `directory` is the thread's in /proc; it and `interpreter` are descriptors.
        """
        path = ctypes.create_string_buffer(script)
        address = ctypes.addressof(path) if script else 0
        return libbpf.run(self._program("adopt"), directory, own, address, interpreter)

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
        self.access_stages.discard(const.STAGE_ACCESS)
        for slot, _ in self._member_slots.occupied_slots():
            self._member_slots[slot] = struct.member()
        self._more_members.clear()

    def forget_threads(self) -> None:
        self._detach("on_fork")  # or a parent could hand its state on just before it lost it
        self.tables.forget_threads()

    def command(self, name: str, profile: int) -> None:
        """Runs one of COMMANDS on a profile.

        Only the thread that made the monitor may call this.
        """
        before = self.tables.host[0].commands_done
        for _ in range(20):  # a thread may be turning the profile normal just now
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
        for descriptor in (*self._programs.values(), *self.maps.values()):
            os.close(descriptor)
