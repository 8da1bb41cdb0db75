"""Perf events, to which a program attaches to run at a uprobe or at a tracepoint."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.libbpf import attach_to_event, checked

_TRACEFS = Path("/sys/kernel/tracing")
_ATTRIBUTES = struct.Struct("IIQ24xQ8xQQ")
_TRACEPOINT, _DISABLED = 2, 1
_EVENT_CLOEXEC, _MOUNT_CLOEXEC, _CREATE_FILESYSTEM = 8, 1, 6
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, action: str, *arguments: object) -> int:
    result = int(_libc.syscall(call_names().index(name), *arguments))
    return checked(result if result >= 0 else -ctypes.get_errno(), action)


def _open_event(action: str, attributes: bytes, thread: int, cpu: int) -> int:
    buffer, no_group = ctypes.create_string_buffer(attributes), -1
    return _call(
        "perf_event_open", action, buffer, thread, cpu, no_group, ctypes.c_ulong(_EVENT_CLOEXEC)
    )


def open_uprobe(source: int, library: Path, offset: int) -> int:
    """Opens a uprobe that fires only in the calling thread."""
    path = ctypes.create_string_buffer(os.fsencode(library))
    attributes = _ATTRIBUTES.pack(source, _ATTRIBUTES.size, 0, 0, ctypes.addressof(path), offset)
    return _open_event(f"put a uprobe on {library}", attributes, thread=0, cpu=-1)


def open_tracepoint(name: str) -> int:
    """Opens a tracepoint such as syscalls/sys_exit_openat.

    Its programs run on every CPU, although the event is one CPU's and counts nothing.
    """
    with _tracefs() as folder:
        id = int((folder / "events" / name / "id").read_bytes())
    attributes = _ATTRIBUTES.pack(_TRACEPOINT, _ATTRIBUTES.size, id, _DISABLED, 0, 0)
    return _open_event(f"open {name}", attributes, thread=-1, cpu=min(os.sched_getaffinity(0)))


def attach_to_tracepoint(name: str, program: int) -> int:
    event = open_tracepoint(name)
    try:
        return attach_to_event(program, event)
    finally:
        os.close(event)


@contextlib.contextmanager
def _tracefs() -> Iterator[Path]:
    """Yields the host's tracefs, or else a mount that is in no namespace's tree."""
    if (_TRACEFS / "events").is_dir():
        yield _TRACEFS
        return
    with contextlib.ExitStack() as cleanup:
        action = "mount tracefs"
        cleanup.callback(os.close, setup := _call("fsopen", action, b"tracefs", _MOUNT_CLOEXEC))
        _call("fsconfig", action, setup, _CREATE_FILESYSTEM, None, None, 0)
        cleanup.callback(os.close, mount := _call("fsmount", action, setup, _MOUNT_CLOEXEC, 0))
        yield Path(f"/proc/self/fd/{mount}")
