"""Writing the two logs: ebph.log for people and events.jsonl for programs."""

import contextlib
import grp
import json
import os
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Literal, cast

import msgspec
from ratelimit import limits

from ebph._paths import Paths
from ebph._text import printable
from ebph._times import rfc3339
from ebph.events.provenance import Provenance
from ebph.events.schema import name_of
from ebph.events.types import Event, LoggedEvent, Severity, Warned, is_alert

Level = Literal["DEBUG", "INFO", "WARNING", "ERROR"]
_UNKNOWN = Provenance()


def _as_logged(event: Event, message: str) -> LoggedEvent:
    start = {"id": secrets.token_hex(6), "time": rfc3339(time.time())}
    return cast(LoggedEvent, start | msgspec.to_builtins(event) | {"message": message})


def _share_with_group(target: int | Path) -> None:
    with contextlib.suppress(KeyError, PermissionError):
        os.chown(target, -1, grp.getgrnam("ebph").gr_gid)


class _RotatingFile:
    """A log that, unlike logging's handler, never leaves half a line behind on a full disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        _share_with_group(path.parent)
        self._descriptor = self._open()

    def _open(self) -> int:
        descriptor = os.open(
            self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o640
        )
        os.fchmod(descriptor, 0o640)
        _share_with_group(descriptor)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            with contextlib.suppress(OSError):
                os.write(descriptor, b"\n")
        return descriptor

    def _reopen(self) -> None:
        self._descriptor, old = self._open(), self._descriptor
        os.close(old)

    def _rotate(self, keep: int) -> None:
        names = [self._path, *(Path(f"{self._path}.{age}") for age in range(1, keep + 1))]
        for newer, older in reversed(list(pairwise(names))):
            with contextlib.suppress(FileNotFoundError):
                newer.replace(older)
        self._reopen()

    def _was_moved(self) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(self._descriptor))
        except FileNotFoundError:
            return True

    def append(self, line: str, max_bytes: int, keep: int) -> None:
        data = line.encode(errors="backslashreplace") + b"\n"
        if self._was_moved():  # by logrotate, say
            self._reopen()
        size = os.fstat(self._descriptor).st_size
        if size and size + len(data) > max_bytes:
            self._rotate(keep)
            size = 0
        if os.write(self._descriptor, data) < len(data):
            os.ftruncate(self._descriptor, size)
            raise OSError("short write")


class EventLog:
    """Writes each event to both logs, and hands it to the listeners. Any thread may use it."""

    def __init__(self, paths: Paths | None, echo: bool, debug: bool = False) -> None:
        """Writes no files without `paths`. `echo` copies the log to stderr."""
        self._files = (_RotatingFile(paths.log), _RotatingFile(paths.events)) if paths else None
        self.echo = echo
        self._debug = debug
        self._lock = threading.Lock()
        self._throttled: dict[str, Callable[[str], None]] = {}
        self.max_bytes = 16 << 20
        self.keep = 5
        self.lost_lines = 0
        self.echo_events = True
        self.counts: Counter[tuple[str, str]] = Counter()  # by type and severity
        self.listeners: list[Callable[[LoggedEvent, str], None]] = []  # called from any thread
        # This gives an alert its `incident`, and returns whether the alert opens or raises that.
        self.file_alert: Callable[[LoggedEvent, Provenance], bool] = lambda *_: False
        if echo:
            _never_block_on_stderr()

    def write(
        self, event: Event, message: str, level: Level = "INFO", provenance: Provenance = _UNKNOWN
    ) -> LoggedEvent:
        """Writes the event to both logs, hands it to the listeners, and returns it as logged."""
        logged = _as_logged(event, message)
        if is_alert(logged):
            self.file_alert(logged, provenance)
        return self._publish(logged, level)

    def write_if_news(
        self, alert: Event, message: str, level: Level, known: Provenance
    ) -> LoggedEvent | None:
        """Counts the alert in its incident, and writes it only if it opens or raises that."""
        logged = _as_logged(alert, message)
        return self._publish(logged, level) if self.file_alert(logged, known) else None

    def _publish(self, logged: LoggedEvent, level: Level) -> LoggedEvent:
        now = time.time()
        logged["time"] = rfc3339(now)  # Its incident's event may have come in between.
        self._write(now, level, logged["message"], json.dumps(logged))
        with self._lock:
            self.counts[logged["type"], logged.get("severity", "")] += 1
        for listener in self.listeners:
            listener(logged, level)
        return logged

    def count_from_zero(self, type: type[Event], *severities: Severity) -> None:
        """Shows these in the metrics before there is one, so that a monitor sees the first."""
        for severity in severities or ("",):
            self.counts[name_of(type), severity] += 0

    def warning(self, message: str) -> None:
        self.write(Warned(), message, "WARNING")

    def repeated_warning(self, topic: str, message: str) -> None:
        """Writes a warning, but at most one a minute on each topic."""
        if topic not in self._throttled:
            self._throttled[topic] = limits(calls=1, period=60, raise_on_limit=False)(self.warning)
        self._throttled[topic](message)

    def note(self, level: Level, message: str) -> None:
        """Writes a line to ebph.log that is no event."""
        if level != "DEBUG" or self._debug:
            self._write(time.time(), level, message, None)

    def _write(self, now: float, level: Level, message: str, event: str | None) -> None:
        text = f"{level}: {printable(message)}"
        lines = (f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(now))} {text}", event)
        with self._lock:
            for file, line in zip(self._files or (), lines, strict=False):
                try:
                    if line:
                        file.append(line, self.max_bytes, self.keep)
                except OSError:
                    self.lost_lines += 1
            if self.echo and (self.echo_events or not event):
                with contextlib.suppress(OSError):
                    os.write(sys.stderr.fileno(), text.encode(errors="backslashreplace") + b"\n")


def _never_block_on_stderr() -> None:
    """Makes stderr non-blocking, since a reader that stops reading must not stop the daemon."""
    if Path("/proc/self/fd/2").is_fifo() or os.isatty(2):
        # Opened afresh, since the flag would otherwise reach whoever shares the descriptor.
        with contextlib.suppress(OSError):
            private = os.open("/proc/self/fd/2", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            os.dup2(private, 2)
            os.close(private)
