"""Commands to the kernel: calls of libebph.so's functions, each with a uprobe on it."""

import ctypes
import fcntl
import os
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader.perf import open_uprobe

LIBEBPH = Path(__file__).parents[2] / "libebph.so"
UPROBE_SOURCE = Path("/sys/bus/event_source/devices/uprobe/type")
_SET_BPF = 0x40042408


class CommandProbe:
    """A uprobe that runs one command's BPF program. It fires only in the thread that made it."""

    def __init__(self, command: str, program: int) -> None:
        try:
            self._function = getattr(ctypes.CDLL(str(LIBEBPH)), f"ebph_{command}")
        except OSError as error:
            raise Failure(f"cannot load {error}; reinstall ebpH") from error
        self._function.argtypes = [ctypes.c_uint64]
        address = ctypes.cast(self._function, ctypes.c_void_p).value
        assert address
        self._event = _open_uprobe(_file_offset(address))
        fcntl.ioctl(self._event, _SET_BPF, program)

    def fire(self, profile: int) -> None:
        self._function(profile)

    def close(self) -> None:
        os.close(self._event)


def _file_offset(address: int) -> int:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, _, offset = line.split()[:3]
        start, end = (int(edge, 16) for edge in span.split(b"-"))
        if start <= address < end:
            return address - start + int(offset, 16)
    raise Failure(f"{LIBEBPH} is not mapped")


def _open_uprobe(offset: int) -> int:
    """Opens a uprobe by perf_event_open, which needs no tracefs and leaves nothing behind."""
    if not UPROBE_SOURCE.exists():
        raise Failure("this kernel has no uprobes; boot one with CONFIG_UPROBE_EVENTS")
    return open_uprobe(int(UPROBE_SOURCE.read_text()), LIBEBPH, offset)
