"""Which host this is, as every event says."""

import contextlib
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from ebph._text import printable

_MACHINE_IDS = ("etc/machine-id", "var/lib/dbus/machine-id")


def system_name() -> str:
    return printable(socket.gethostname())


@dataclass
class HostIdentity:
    """The host's name, which the fleet's settings may change, and its machine id if it has one."""

    name: str
    machine_id: str | None

    @classmethod
    def read(cls, root: Path = Path("/")) -> "HostIdentity":
        for file in (top / name for top in (root, Path("/")) for name in _MACHINE_IDS):
            with contextlib.suppress(OSError):
                if found := re.fullmatch(rb"[0-9a-f]{32}", file.read_bytes().strip().lower()):
                    return cls(system_name(), found[0].decode())
        return cls(system_name(), None)
