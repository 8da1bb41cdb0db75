"""An access, read from the kernel's record of it."""

import ipaddress
import os
import re
from ctypes import sizeof
from typing import NamedTuple

from ebph import _lookups, _procfs
from ebph._stalls import Stalled
from ebph.footprints.entries import ACTIONS, PRIVILEGES, PROTOCOLS, AccessEntry, NetworkTarget
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.family import YOUNG

_PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}
_PROCESS_FOLDER = re.compile(r"^/proc/(\d+|self|thread-self)(?=/|$)(/task/\d+)?")


class Access(NamedTuple):
    """One access. If it was made by a path that leads elsewhere, `as_named` has that path."""

    exact: AccessEntry
    record: struct.access
    as_named: AccessEntry | None = None
    siblings: list[str] | None = None  # the names in its folder, if they had to be waited for

    def has(self, flag: int) -> bool:
        return bool(self.record.flags & flag)

    @property
    def traits(self) -> int:
        return int(self.record.flags & const.TRAITS)

    @property
    def serves(self) -> bool:
        """Returns whether a client may be behind it. A worker may be handed clients by another."""
        # systemd hands its helpers their old connections before they have started.
        if self.record.context.own.role == const.ROLE_SYSTEM and self.since_start < YOUNG:
            return False
        return self.has(const.TRAIT_SERVING) or self.has_client

    @property
    def has_client(self) -> bool:
        return self.record.peer.kind not in (const.PEER_NONE, const.PEER_TOO_MANY_FILES)

    @property
    def clients(self) -> list[bytes]:
        """Returns the addresses of the process's TCP clients."""
        packed = bytes(self.record.clients)
        return [packed[16 * each :][:16] for each in range(self.record.client_count)]

    @property
    def command_line(self) -> list[str]:
        context = self.record.context
        return os.fsdecode(bytes(context.command_line)[: context.event.command_line_length]).split(
            "\0"
        )

    @property
    def given(self) -> str:
        return os.fsdecode(c_string(self.record.given))

    @property
    def time(self) -> int:
        return int(self.record.context.event.time)

    @property
    def since_start(self) -> int:
        return int(self.time - self.record.member.started_at)

    @property
    def since_signal(self) -> int:
        return int(self.time - self.record.member.signalled_at)


def parse_record(raw: bytes) -> struct.access:
    return struct.access.from_buffer_copy(raw.ljust(sizeof(struct.access), b"\0"))


def names_in(record: struct.access) -> list[str]:
    return os.fsdecode(bytes(record.names)[: record.size]).split("\0")[-2::-1]


def read_access(record: struct.access) -> Access | None:
    """Returns None for an interpreter's argument that is no file."""
    action = ACTIONS[record.action]
    if action == "privilege":
        return Access(AccessEntry(action, list(PRIVILEGES)[record.privilege]), record)
    if record.protocol:
        address = ipaddress.IPv6Address(bytes(record.address))
        protocol = _PROTOCOL_NAMES[record.protocol]
        endpoint = NetworkTarget(protocol, str(address.ipv4_mapped or address), str(record.port))
        return Access(AccessEntry(action, str(endpoint)), record)
    path = "/" + "/".join(["..."] * bool(record.flags & const.IS_CUT) + names_in(record))
    if not record.flags & const.BY_NAME:
        return Access(AccessEntry(action, path), record)
    real, exists = _resolve(record, path)
    if record.flags & const.IS_ARGUMENT and exists is False and not record.flags & const.IS_STOPPED:
        return None
    is_alias = real != path and not record.flags & const.HAS_DOTS
    return Access(
        AccessEntry(action, real), record, AccessEntry(action, path) if is_alias else None
    )


def _resolve(record: struct.access, path: str) -> tuple[str, bool | None]:
    """Returns where the path leads, and whether that is a file. None means that nobody can tell."""
    context = record.context
    follows = record.action != const.ACTION_WRITE or record.flags & (
        const.IS_LINK_TARGET | const.TRAIT_REFUSED
    )
    may_wait = bool(record.flags & const.IS_ARGUMENT)

    def follow(root: int) -> tuple[str | None, bool]:
        whole = _real_path(root, path, may_wait) if follows else None
        folder = None if whole else _real_path(root, os.path.dirname(path))
        found = whole or (folder and os.path.join(folder, os.path.basename(path)))
        top = os.fsdecode(_lookups.path_of(root)).rstrip("/")
        return found and os.path.normpath(found.removeprefix(top) or "/"), bool(whole)

    real, exists = os.path.normpath(path), None
    # A process that is gone has most likely left its root to a parent.
    for pid in (context.event.pid, *(parent.pid for parent in context.parents if parent.pid)):
        if real.startswith("/proc/") or record.flags & const.IS_CUT:
            break
        try:
            found, exists = _procfs.in_root(pid, follow)
            real = found or real
        except Stalled:
            pass
        except OSError:
            continue
        break
    return _PROCESS_FOLDER.sub(lambda found: "/proc/N" + "/task/N" * bool(found[2]), real), exists


def _real_path(root: int, path: str, may_wait: bool = False) -> str | None:
    """Raises Stalled rather than call a file missing that only does not answer."""
    find = _lookups.find if may_wait else _lookups.find_cached
    try:
        return os.fsdecode(find(os.fsencode(path), _lookups.path_of, root))
    except Stalled:
        raise
    except OSError:
        return None


def real_path(pid: int, path: str) -> str | None:
    """Returns where the path leads for this process, if the kernel has that at hand."""
    return _procfs.in_root(pid, lambda root: _real_path(root, path))
