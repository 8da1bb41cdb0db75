"""Passing events on to journald or syslog, with their fields."""

import json
import os
import queue
import socket
import syslog
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from ebph._paths import socket_address
from ebph._text import printable
from ebph.events.formats import formatted
from ebph.events.settings import EventFormat, LogSettings
from ebph.events.types import LoggedEvent, is_severe_enough

SOCKETS = {"journald": "run/systemd/journal/socket", "syslog": "dev/log"}
_MOST_WAITING = 1024
_SEND_SECONDS = 1
_LONGEST_SYSLOG_LINE = 8000  # rsyslog cuts at 8 KiB, which would break the JSON
_BULKY = ("pairs", "touched", "command_line", "sequence", "parents", "lines", "params")
_TEXT_LENGTHS = (1024, 256, 64)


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


def for_journald(event: LoggedEvent, level: str, format: EventFormat = "ebph") -> bytes:
    """Returns the event in journald's plain protocol, which will do as no value holds a newline."""
    is_own = format == "ebph"
    fields = {
        "MESSAGE": printable(event["message"]) if is_own else json.dumps(formatted(event, format)),
        "PRIORITY": _priority(event, level),
        "SYSLOG_IDENTIFIER": "ebphd",
        "SYSLOG_FACILITY": syslog.LOG_DAEMON >> 3,
    } | _flattened(event)
    return "".join(f"{name}={value}\n" for name, value in fields.items()).encode()


def _shorter_forms(event: LoggedEvent) -> Iterator[LoggedEvent]:
    fields: dict[str, Any] = dict(event)
    for bulky in _BULKY:
        fields.pop(bulky, None)
        yield cast(LoggedEvent, fields)
    # Whoever chooses a path must not be able to push its alert over the limit.
    for longest in _TEXT_LENGTHS:
        fields = {k: v[:longest] if isinstance(v, str) else v for k, v in fields.items()}
        yield cast(LoggedEvent, fields)


def for_syslog(event: LoggedEvent, level: str, format: EventFormat = "ebph") -> bytes:
    """Returns the event as JSON behind the CEE cookie, as local readers do not take RFC 5424."""
    for form in _shorter_forms(event):
        if len(body := json.dumps(formatted(form, format))) <= _LONGEST_SYSLOG_LINE:
            break
    priority = syslog.LOG_DAEMON | _priority(event, level)
    return f"<{priority}>ebphd[{os.getpid()}]: @cee:{body}".encode()


class Forwarder:
    """Passes each event on to journald or syslog.

    A thread does the sending, so a receiver that stalls costs only the events that overflow.
    """

    def __init__(self, root: Path, warn: Callable[[str, str], None]) -> None:
        self.lost = 0
        self._settings = LogSettings()
        self._root = root
        self._warn = warn
        self._queue: queue.Queue[tuple[LogSettings, LoggedEvent, str]] = queue.Queue(_MOST_WAITING)
        self._sender: threading.Thread | None = None

    def switch_to(self, settings: LogSettings) -> None:
        self._settings = settings
        if settings.forward in SOCKETS and not self._sender:
            self._sender = threading.Thread(target=self._send_all, daemon=True)
            self._sender.start()

    def note(self, event: LoggedEvent, level: str) -> None:
        settings, least = self._settings, self._settings.forward_severity
        try:
            if settings.forward in SOCKETS and (least == "all" or is_severe_enough(event, least)):
                self._queue.put_nowait((settings, event, level))
        except queue.Full:
            self.lost += 1

    def _send_all(self) -> None:
        while True:
            settings, event, level = self._queue.get()
            path = self._root / SOCKETS[settings.forward]
            encode = for_journald if settings.forward == "journald" else for_syslog
            try:
                _send(path, encode(event, level, settings.format))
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
