"""The bpffs directory that keeps maps and links alive while no daemon runs."""

import contextlib
import ctypes
import os
import shutil
from pathlib import Path

from ebph._errors import Failure
from ebph._paths import Paths

_SYSTEM_BPFFS = Path("/sys/fs/bpf")
_BPFFS_MAGIC = 0xCAFE4A11
_NOSUID_NODEV_NOEXEC = 0xE
_MNT_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


def _is_bpffs(path: Path) -> bool:
    statfs = (ctypes.c_long * 32)()
    return _libc.statfs(os.fsencode(path), statfs) == 0 and statfs[0] & 0xFFFFFFFF == _BPFFS_MAGIC


class Pins:
    """The folder that holds one daemon's pinned maps and links.

    The system's daemon has it under the system's bpffs, and any other on a mount of its own.
    """

    def __init__(self, paths: Paths) -> None:
        shared = paths.root == Path("/") and _is_bpffs(_SYSTEM_BPFFS) and not _is_bpffs(paths.bpffs)
        self._mount = _SYSTEM_BPFFS if shared else paths.bpffs
        self.folder = self._mount / "ebph"

    def exist(self) -> bool:
        return _is_bpffs(self._mount) and self.folder.is_dir()

    def create(self) -> None:
        if not _is_bpffs(self._mount):
            self._mount.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = ctypes.c_ulong(_NOSUID_NODEV_NOEXEC)
            if _libc.mount(b"bpf", os.fsencode(self._mount), b"bpf", flags, b"mode=700"):
                reason = os.strerror(ctypes.get_errno())
                raise Failure(f"cannot mount bpffs on {self._mount}: {reason}; run as root")
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def remove(self) -> None:
        if self.exist():
            shutil.rmtree(self.folder)
        if self._mount != _SYSTEM_BPFFS:
            if _is_bpffs(self._mount):
                _libc.umount2(os.fsencode(self._mount), _MNT_DETACH)
            with contextlib.suppress(OSError):
                self._mount.rmdir()
