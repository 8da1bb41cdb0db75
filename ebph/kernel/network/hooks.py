"""The filter's hooks on network interfaces. They are pinned links, which outlive the daemon."""

import contextlib
import errno
import os
import shutil
from ctypes import byref, c_int, c_size_t, c_uint32
from pathlib import Path

from ebph._errors import Failure
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.libbpf import SizedOptions, checked, library
from ebph.kernel.network import netlink
from ebph.kernel.network.netlink import Link

_XDP_FLAGS = {"native": 4, "generic": 2}
_ATTACH_TCX = {"ingress": 46, "egress": 47}
_TCX_FIRST = 1 << 3
_CLSACT_SIDES = {"ingress": 1, "egress": 2}
_CLSACT_HANDLE = _CLSACT_PRIORITY = 0xEB
_CLSACT_REPLACE = 1


class _LinkOptions(SizedOptions):
    """The start of libbpf's struct bpf_link_create_opts."""

    _fields_ = (("size", c_size_t), ("flags", c_uint32))


class _ClsactHook(SizedOptions):
    """libbpf's struct bpf_tc_hook, which names one side of an interface."""

    _fields_ = (("size", c_size_t), ("index", c_int), ("side", c_int), ("parent", c_uint32))


class _ClsactFilter(SizedOptions):
    """libbpf's struct bpf_tc_opts, which names one tc filter."""

    _fields_ = (
        ("size", c_size_t),
        ("program", c_int),
        ("flags", c_uint32),
        ("program_id", c_uint32),
        ("handle", c_uint32),
        ("priority", c_uint32),
    )


def _create_link(pin: Path, program: int, index: int, attach_type: int, flags: int) -> None:
    options = _LinkOptions(flags=flags)
    link = checked(library().bpf_link_create(program, index, attach_type, byref(options)), "attach")
    try:
        libbpf.pin(link, pin)
    finally:
        os.close(link)


def _swap(pin: Path, program: int) -> None:
    with libbpf.opened(pin) as link:
        if libbpf.linked_program_id(link) != libbpf.program_id(program):
            checked(library().bpf_link_update(link, program, None), "replace the program")


def _remove_link(pin: Path) -> None:
    with contextlib.suppress(FileNotFoundError), libbpf.opened(pin) as link:
        library().bpf_link_detach(link)  # at once; a bare unlink only schedules it
        pin.unlink()


class TcHook:
    """A tc program on one side of an interface: a tcx link, or before Linux 6.6 a clsact filter."""

    def __init__(self, folder: Path, index: int, side: str, stand_in: str) -> None:
        self._index = index
        self._side = side
        self._tcx = folder / side
        self._hook = _ClsactHook(index=index, side=_CLSACT_SIDES[side])
        # A tc filter is no link and has no pin. This folder stands for it, in this namespace.
        self._clsact = folder / f"{stand_in}-{os.stat('/proc/thread-self/ns/net').st_ino}"

    def set(self, program: int) -> None:
        if self._tcx.exists():
            _swap(self._tcx, program)
            return
        self._tcx.parent.mkdir(exist_ok=True)
        try:
            _create_link(self._tcx, program, self._index, _ATTACH_TCX[self._side], _TCX_FIRST)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self._set_clsact(program)

    def _set_clsact(self, program: int) -> None:
        if (qdisc := netlink.ingress_qdisc(self._index)) is None:
            checked(library().bpf_tc_hook_create(byref(self._hook)), "add a clsact qdisc")
        elif qdisc != "clsact" and self._side == "egress":
            raise Failure(f"its {qdisc} qdisc leaves no egress hook; replace that with clsact")
        self._clsact.mkdir(exist_ok=True)
        options = _ClsactFilter(
            program=program, flags=_CLSACT_REPLACE, handle=_CLSACT_HANDLE, priority=_CLSACT_PRIORITY
        )
        checked(
            library().bpf_tc_attach(byref(self._hook), byref(options)), f"attach to {self._side}"
        )

    def remove(self) -> None:
        _remove_link(self._tcx)
        if self._clsact.exists():
            # The qdisc stays, since others may have come to use it.
            options = _ClsactFilter(handle=_CLSACT_HANDLE, priority=_CLSACT_PRIORITY)
            library().bpf_tc_detach(byref(self._hook), byref(options))
            self._clsact.rmdir()


class Hooks:
    """The packet filter's hooks on one interface: XDP, and the two sides of tc."""

    def __init__(self, pins: Path, index: int) -> None:
        self.index = index
        self._folder = pins / f"interface-{index}"
        self.egress = TcHook(self._folder, index, "egress", "clsact")
        self.marker = TcHook(self._folder, index, "ingress", "clsact-ingress")

    @classmethod
    def existing(cls, pins: Path) -> list["Hooks"]:
        return [cls(pins, int(path.name.partition("-")[2])) for path in pins.glob("interface-*")]

    @property
    def mode(self) -> str | None:
        return next((mode for mode in _XDP_FLAGS if (self._folder / mode).exists()), None)

    def are_on(self, link: Link) -> bool:
        """Returns whether the hooks are on this device, and not on a former one with its index."""
        if not self.mode:
            return False
        with libbpf.opened(self._folder / self.mode) as xdp:
            return libbpf.linked_program_id(xdp) == link.xdp_program

    def set_ingress(
        self, link: Link, program: int, modes: tuple[str, ...], may_detach: bool
    ) -> None:
        """Attaches the XDP program, trying each of `modes` and then the mode in use.

        A change of mode leaves a moment unfiltered.
        """
        earlier = self.mode
        if earlier and (earlier == modes[0] or not may_detach):
            _swap(self._folder / earlier, program)
            return
        if earlier:
            _remove_link(self._folder / earlier)
        self._folder.mkdir(exist_ok=True)
        for mode in (*modes, *filter(None, [earlier])):
            try:
                pin = self._folder / mode
                _create_link(pin, program, link.index, libbpf.ATTACH_XDP, _XDP_FLAGS[mode])
                return
            except OSError as error:
                problem = _explain_refusal(link, mode, error)
        raise Failure(problem)

    def remove(self) -> None:
        for mode in _XDP_FLAGS:
            _remove_link(self._folder / mode)
        self.egress.remove()
        self.marker.remove()
        shutil.rmtree(self._folder, ignore_errors=True)


def _explain_refusal(link: Link, mode: str, error: OSError) -> str:
    if error.errno in (errno.EBUSY, errno.EEXIST):
        which = f" (id {link.xdp_program})" if link.xdp_program else ""
        return f"another XDP program{which} is attached, and is left alone; remove it first"
    return f"it refuses XDP in {mode} mode: {os.strerror(error.errno or 0)}"


def filter_pins(pins: Path) -> Path:
    return pins / "firewall"


def remove_filter(pins: Path) -> None:
    for hooks in Hooks.existing(filter_pins(pins)):
        hooks.remove()
    shutil.rmtree(filter_pins(pins), ignore_errors=True)
