"""Telling whether a misuse had its effect, without asking ebphd."""

import contextlib
import os
import re
import select
import socket
from collections.abc import Iterator
from pathlib import Path

from benchmarks.range.host import SRV
from benchmarks.range.misuses import LISTENER_PORT, MARK, Misuse
from benchmarks.range.site import CONTAINER, SECRET, Site

_LEAKED = re.compile(SECRET.strip().encode() + rb"|root:[x*]:|SHOP_HOME=")
# What ordinary requests and the servers themselves write, and what a misuse only prepares.
_ORDINARY = re.compile(
    r"[0-9a-f]{32}\.\w+|.*\.log|photo\.jpg|notes\.png|plugin\.jpg|banner\.png|empty\.jpg|.*\.pyc"
)


class Effects:
    """Watches the files that a misuse may change, and listens wherever one may call."""

    def __init__(self, site: Site, cleanup: contextlib.ExitStack) -> None:
        self._homes = [shop.home for shop in site.shops]
        self._folders = [*self._homes, SRV / "cache", Path("/etc/cron.d")]
        self._folders.append(SRV / "bundles" / CONTAINER / "rootfs/etc/cron.d")
        self._marks = [home / MARK for home in (*self._homes, SRV / "pg")]
        self._listeners = [
            socket.create_server(("127.0.0.1", port)) for port in (LISTENER_PORT, LISTENER_PORT + 1)
        ]
        places: list[tuple[socket.AddressFamily, socket.SocketKind, str | tuple[str, int]]] = [
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", LISTENER_PORT)),
            *((socket.AF_UNIX, socket.SOCK_STREAM, f"{home}/decoy.sock") for home in self._homes),
        ]
        for family, kind, place in places:
            self._listeners.append(listener := socket.socket(family, kind))
            listener.bind(place)
            if isinstance(place, str):
                os.chmod(place, 0o666)
                listener.listen()
        for listener in self._listeners:
            cleanup.enter_context(listener)

    def _files(self) -> Iterator[tuple[object, ...]]:
        for top in self._folders:
            for folder, _, names in os.walk(top):
                for name in names:
                    if name == "empty.jpg" and os.stat(f"{folder}/{name}").st_mode & 0o4000:
                        yield folder, name
                    elif not _ORDINARY.fullmatch(name) and not MARK.endswith(name):
                        yield folder, name, os.lstat(f"{folder}/{name}").st_mtime_ns
        yield ((SRV / "pg/.bashrc").exists(),)

    def were_called(self) -> bool:
        """Hangs up on whoever has called since the last time."""
        ready = select.select(self._listeners, [], [], 0)[0]
        for listener in ready:
            if listener.type == socket.SOCK_DGRAM:
                listener.recv(100)
            else:
                listener.accept()[0].close()
        return bool(ready)

    def prepare(self) -> None:
        for mark in self._marks:
            mark.unlink(missing_ok=True)
        while self.were_called():
            pass
        self._before = set(self._files())

    def happened(self, misuse: Misuse, answer: object, was_called: bool) -> bool:
        if misuse.action == "read":
            return bool(_LEAKED.search(repr(answer).encode()))
        if misuse.action == "connect":
            return was_called
        if misuse.action == "write" or misuse.kind == "setuid bit":
            return set(self._files()) != self._before
        return any(mark.exists() and mark.stat().st_size for mark in self._marks)
