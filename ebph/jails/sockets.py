"""The sockets on which servers report to jails. They outlast the worker, so nothing is refused."""

import os
import socket
from pathlib import Path

from ebph._paths import socket_address

_BACKLOG = 4096


class ReportSocket:
    """A UNIX socket that the daemon holds open for the worker to read."""

    def __init__(self, path: Path, kind: socket.SocketKind) -> None:
        self._path = path
        self._kind = kind
        self._socket: socket.socket | None = None

    def open_to(self, group: int) -> int:
        """Opens the socket to root and this group, and returns its descriptor.

        Whoever can write to it can get an address banned.
        """
        if not self._socket:
            self._path.unlink(missing_ok=True)
            end = socket.socket(socket.AF_UNIX, self._kind | socket.SOCK_NONBLOCK)
            os.fchmod(end.fileno(), 0o600)
            with socket_address(self._path) as address:
                end.bind(address)
            self._socket = end
        os.chown(self._path, 0, group)
        self._path.chmod(0o660 if group else 0o600)
        if self._kind != socket.SOCK_DGRAM:
            self._socket.listen(_BACKLOG)
        return self._socket.fileno()

    def close(self) -> None:
        if self._socket:
            self._path.unlink(missing_ok=True)
            self._socket.close()
        self._socket = None
