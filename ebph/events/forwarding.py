"""Passing events on to journald or syslog, with their fields."""

import json
import os
import queue
import socket
import syslog
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ebph._paths import socket_address
from ebph._text import printable
from ebph.events.types import LoggedEvent

SOCKETS = {"journald": "run/systemd/journal/socket", "syslog": "dev/log"}
_MOST_WAITING = 1024
_SEND_SECONDS = 1
_LONGEST_SYSLOG_LINE = 8000  # rsyslog cuts at 8 KiB, which would break the JSON
_BULKY = ("pairs", "touched", "command_line", "sequence", "parents", "lines", "params")


def _priority(event: LoggedEvent, level: str) -> int:
    if event.get("severity") == "high":
        return syslog.LOG_ERR
    return syslog.LOG_WARNING if level == "WARNING" else syslog.LOG_INFO


def _flattened(event: LoggedEvent) -> dict[str, str]:
    peer = {f"peer_{name}": value for name, value in (event.get("peer") or {}).items()}
    return {
        f"EBPH_{name.upper()}": printable(value) if isinstance(value, str) else json.dumps(value)
        for name, value in {**event, **peer}.items()
        if value is not None and name not in ("message", "peer", "pairs")
    }


def for_journald(event: LoggedEvent, level: str) -> bytes:
    """Returns the event in journald's plain protocol, which will do as no value holds a newline."""
    fields = {
        "MESSAGE": printable(event["message"]),
        "PRIORITY": _priority(event, level),
        "SYSLOG_IDENTIFIER": "ebphd",
        "SYSLOG_FACILITY": syslog.LOG_DAEMON >> 3,
    } | _flattened(event)
    return "".join(f"{name}={value}\n" for name, value in fields.items()).encode()


def for_syslog(event: LoggedEvent, level: str) -> bytes:
    """Returns the event as JSON behind the CEE cookie, as local readers do not take RFC 5424."""
    fields = {name: value for name, value in event.items() if name != _BULKY[0]}
    for bulky in _BULKY:
        if len(json.dumps(fields)) > _LONGEST_SYSLOG_LINE:
            fields.pop(bulky, None)
    priority = syslog.LOG_DAEMON | _priority(event, level)
    return f"<{priority}>ebphd[{os.getpid()}]: @cee:{json.dumps(fields)}".encode()


class Forwarder:
    """Passes each event on to journald or syslog.

    A thread does the sending, so a receiver that stalls costs only the events that overflow.
    """

    def __init__(self, root: Path, warn: Callable[[str, str], None]) -> None:
        self.target = "none"
        self.lost = 0
        self._root = root
        self._warn = warn
        self._queue: queue.Queue[tuple[str, LoggedEvent, str]] = queue.Queue(_MOST_WAITING)
        self._sender: threading.Thread | None = None

    def switch_to(self, target: str) -> None:
        self.target = target
        if target in SOCKETS and not self._sender:
            self._sender = threading.Thread(target=self._send_all, daemon=True)
            self._sender.start()

    def note(self, event: LoggedEvent, level: str) -> None:
        try:
            if self.target in SOCKETS:
                self._queue.put_nowait((self.target, event, level))
        except queue.Full:
            self.lost += 1

    def _send_all(self) -> None:
        while True:
            target, event, level = self._queue.get()
            path = self._root / SOCKETS[target]
            try:
                _send(path, (for_journald if target == "journald" else for_syslog)(event, level))
            except OSError as error:
                self.lost += 1
                self._warn("forward", f"Cannot pass events to {path}: {error.strerror or error}")
            self._queue.task_done()

    def drain(self) -> None:
        deadline = time.monotonic() + _SEND_SECONDS
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)


def _send(path: Path, datagram: bytes) -> None:
    """Sends one datagram over a new connection, so that a receiver may restart."""
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
        socket_address(path) as address,
    ):
        sender.settimeout(_SEND_SECONDS)
        sender.connect(address)
        sender.send(datagram)
