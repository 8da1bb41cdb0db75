"""How the kernel names a program, as Python values."""

import hashlib
from typing import NamedTuple

from ebph import _lookups
from ebph._text import decode
from ebph.kernel.loader.headers import c_string, set_bytes
from ebph.kernel.loader.layout import const, struct

_COMM_LENGTH = 15
# bpf/monitor/applets.c has the same list.
MULTI_CALL_NAMES = (b"busybox", b"toybox", b"coreutil", b"uu-coreu", b"uutils")


def comm_of(path: bytes) -> str:
    return decode(path.rpartition(b"/")[2])[:_COMM_LENGTH]


class Stamp(NamedTuple):
    """What tells one version of a file from another, such as its inode, size and mtime."""

    inode: int = 0
    size: int = 0
    mtime: int = 0
    generation: int = 0
    filesystem: int = 0

    @classmethod
    def from_kernel(cls, raw: struct.stamp) -> "Stamp":
        return cls(raw.inode, raw.size, raw.mtime, raw.generation, raw.filesystem)

    @classmethod
    def of_file(cls, path: bytes) -> "Stamp | None":
        """Returns None if the file is missing, or its mount does not answer."""
        try:
            return cls.read(path)
        except OSError:
            return None

    @classmethod
    def read(cls, path: bytes) -> "Stamp":
        status = _lookups.find(path, _lookups.status_of)
        return cls(status.inode, status.size, status.mtime % 2**64)

    def as_stat_sees_it(self) -> "Stamp":
        return Stamp(self.inode, self.size, self.mtime)

    def to_kernel(self) -> struct.stamp:
        return struct.stamp(*self)


class Name(NamedTuple):
    """One way in which the kernel knows a program: a path under some root, or the file itself."""

    root: int
    domain: int
    flags: int
    stamp: Stamp
    path: bytes
    applet: bytes = b""  # of a multi-call binary

    @classmethod
    def of_joined(cls, root: int, domain: int, flags: int, stamp: Stamp, path: bytes) -> "Name":
        """Takes the form of the kernel and of saved profiles, where an applet ends the path."""
        if not flags & const.NAME_APPLET:
            return cls(root, domain, flags, stamp, path)
        file, _, applet = path.rpartition(b"/")
        return cls(root, domain, flags & ~const.NAME_APPLET, stamp, file, applet)

    @classmethod
    def from_kernel(cls, raw: struct.name) -> "Name":
        stamp = Stamp.from_kernel(raw.stamp)
        return cls.of_joined(raw.root, raw.domain, raw.flags, stamp, c_string(raw.path))

    @classmethod
    def on_host(cls, path: bytes, domain: int = 0) -> "Name":
        return cls(const.ROOT_HOST, domain, 0, Stamp(), path)

    def joined(self) -> tuple[int, bytes]:
        """Returns the flags and the path that `of_joined` takes."""
        if not self.applet:
            return self.flags, self.path
        return self.flags | const.NAME_APPLET, b"/".join(filter(None, (self.path, self.applet)))

    def to_kernel(self) -> struct.name:
        flags, path = self.joined()
        raw = struct.name(self.root, self.domain, flags, self.stamp.to_kernel())
        set_bytes(raw.path, path)
        return raw

    @property
    def program(self) -> bytes:
        """Returns the path, and then the applet unless the file has its name: /bin/busybox/sh."""
        is_named = self.path.endswith(b"/" + self.applet)
        return self.path if is_named or not self.applet else self.joined()[1]

    @property
    def is_transient(self) -> bool:
        return bool(self.root & const.ROOT_TRANSIENT)

    @property
    def is_by_file(self) -> bool:
        return bool(self.flags & const.NAME_BY_FILE)

    @property
    def is_script(self) -> bool:
        return bool(self.flags & const.NAME_SCRIPT)

    @property
    def is_host_file(self) -> bool:
        """Returns whether the daemon can find the file at this path."""
        return bool(self.root == const.ROOT_HOST and not self.flags & ~const.NAME_SCRIPT)

    @property
    def root_kind(self) -> str:
        if self.root == const.ROOT_HOST:
            return "host"
        return "container" if self.is_transient else "chroot"

    @property
    def exe(self) -> str:
        start = "..." if self.flags & const.NAME_TRUNCATED else ""
        end = " (deleted)" if self.flags & const.NAME_DELETED else ""
        return start + decode(self.program) + end

    @property
    def comm(self) -> str:
        return comm_of(self.program)

    def key(self) -> str:
        """Returns the key of the program's profile.

        It is the same for the same program after a reboot, and for a host's program on any host.
        """
        by_stamp = self.is_transient or self.flags & const.NAME_TRUNCATED
        numbers = (*self.stamp,) if by_stamp else (self.root, self.flags & const.NAME_DELETED)
        text = ",".join(map(str, (self.domain, *numbers))).encode() + b"," + self.joined()[1]
        return hashlib.sha256(text).hexdigest()[:12]


def domain_of(unit: str) -> int:
    return int.from_bytes(hashlib.sha256(unit.encode()).digest()[:8]) | 1
