"""A network namespace for a test or a benchmark. None has a link to the outside."""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from socket import SOCK_DGRAM, SOCK_STREAM, SocketKind
from socket import socket as Socket
from typing import Any

_NETWORK = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _enter(descriptor: int) -> None:
    if _libc.setns(descriptor, _NETWORK):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as original:
        try:
            yield
        finally:
            _enter(original.fileno())


class Namespace:
    """It starts with only loopback, which is up. Its sockets wait for `timeout` seconds at most."""

    def __init__(self, timeout: float | None = None) -> None:
        with _returning():
            if _libc.unshare(_NETWORK):
                raise OSError(ctypes.get_errno(), "cannot make a network namespace")
            self._descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.sockets: list[Socket] = []
        self._timeout = timeout
        self.ip("link set lo up")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """What this thread opens or starts meanwhile belongs to the namespace."""
        with _returning():
            _enter(self._descriptor)
            yield

    def run(self, *command: str, **options: Any) -> str:
        with self.entered():
            return str(subprocess.check_output(command, text=True, **options))

    def ip(self, *commands: str) -> str:
        return self.run("ip", "-batch", "-", input="\n".join(commands))

    def link(self, name: str) -> Any:
        return json.loads(self.run("ip", "-json", "link", "show", name))[0]

    def socket(self, address: str, kind: SocketKind = SOCK_DGRAM, port: int = 0) -> Socket:
        with self.entered():
            made = Socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        self.sockets.append(made)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.settimeout(self._timeout)
        made.bind((address, port))
        return made

    def listen(self, address: str, port: int = 0) -> Socket:
        listener = self.socket(address, SOCK_STREAM, port)
        listener.listen()
        return listener

    def send_frames(self, interface: str, *frames: bytes) -> None:
        with self.entered(), Socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind((interface, 0))
            for frame in frames:
                raw.send(frame)

    def close_sockets(self) -> None:
        while self.sockets:
            self.sockets.pop().close()

    def close(self) -> None:
        self.close_sockets()
        os.close(self._descriptor)
