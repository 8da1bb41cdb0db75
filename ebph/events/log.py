"""Writing the logs: ebph.log for people, events.jsonl for programs, and high.jsonl to last."""

import asyncio
import json
import os
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Literal, cast

import msgspec
from ratelimit import limits

from ebph._paths import Paths
from ebph._text import printable
from ebph._times import rfc3339
from ebph.events.crowding import Crowding
from ebph.events.files import RotatingFile
from ebph.events.host import HostIdentity
from ebph.events.provenance import Provenance
from ebph.events.schema import name_of
from ebph.events.shares import LogShares, source_of
from ebph.events.techniques import technique_of
from ebph.events.types import Event, LoggedEvent, Severity, Warned, is_alert
from ebph.events.writer import LineWriter

Level = Literal["DEBUG", "INFO", "WARNING", "ERROR"]
_UNKNOWN = Provenance()
_LAST_PATIENCE = 2  # seconds


def _to_stderr(line: bytes) -> None:
    os.write(sys.stderr.fileno(), line)


def _encoded(line: str) -> bytes:
    return line.encode(errors="backslashreplace") + b"\n"


class EventLog:
    """Has each event written to the logs, and hands it to the listeners. Any thread may use it."""

    def __init__(self, paths: Paths | None, echo: bool, debug: bool = False) -> None:
        """Writes no files without `paths`. `echo` copies the log to stderr."""
        names = (paths.log, paths.events, paths.high_alerts) if paths else ()
        self.files = list(map(RotatingFile, names))
        self.writer, self._echoer = LineWriter("log"), LineWriter("echo")
        self.host = HostIdentity.read(paths.root) if paths else HostIdentity.read()
        self.crowding = Crowding()
        self.left_out = 0
        self.shares = LogShares()
        self.echo = echo
        self._debug = debug
        self._lock = threading.Lock()
        self._throttled: dict[str, Callable[[str], None]] = {}
        self.echo_events = True
        self.counts: Counter[tuple[str, str]] = Counter()  # by type and severity
        self.listeners: list[Callable[[LoggedEvent, str], None]] = []  # called from any thread
        # This gives an alert its `incident`, and returns whether the alert opens or raises that.
        self.file_alert: Callable[[LoggedEvent, Provenance], bool] = lambda *_: False
        self.digest_of: Callable[[LoggedEvent], str | None] = lambda _: None  # of its program

    def _as_logged(self, event: Event, message: str) -> LoggedEvent:
        start = {"id": secrets.token_hex(6), "time": rfc3339(time.time())}
        end = {"message": message, "host": self.host.name, "machine_id": self.host.machine_id}
        return cast(LoggedEvent, start | msgspec.to_builtins(event) | end)

    def write(
        self, event: Event, message: str, level: Level = "INFO", provenance: Provenance = _UNKNOWN
    ) -> LoggedEvent:
        """Writes the event, unless its source is over its share, and returns it as logged."""
        logged = self._as_logged(event, message)
        with self._lock:
            has_room = self.shares.admits(logged, len(json.dumps(logged)))
        # A high alert counts in its incident all the same, and is written if it opens that.
        is_filed = is_alert(logged) and (has_room or logged["severity"] == "high")
        if (is_filed and self._file(logged, provenance)) or has_room:
            return self._publish(logged, level)
        with self._lock:
            self.left_out += 1
        self.crowding.note("log", source_of(logged), self.shares.user_of(logged))
        return logged

    def write_if_news(
        self, alert: Event, message: str, level: Level, known: Provenance
    ) -> LoggedEvent | None:
        """Counts the alert in its incident, and writes it only if it opens or raises that."""
        logged = self._as_logged(alert, message)
        return self._publish(logged, level) if self._file(logged, known) else None

    def _file(self, alert: LoggedEvent, provenance: Provenance) -> bool:
        if "key" in alert:
            alert["sha256"] = self.digest_of(alert)
        alert["technique"] = technique_of(alert)
        return self.file_alert(alert, provenance)

    def _publish(self, logged: LoggedEvent, level: Level) -> LoggedEvent:
        now = time.time()
        logged["time"] = rfc3339(now)  # Its incident's event may have come in between.
        self._write(now, level, logged["message"], logged)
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

    def _write(self, now: float, level: Level, message: str, event: LoggedEvent | None) -> None:
        text = f"{level}: {printable(message)}"
        lines = [_encoded(f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(now))} {text}")]
        with self._lock:
            if event:
                line = _encoded(json.dumps(event))
                lines += [line] * (1 + self.shares.keeps(event, len(line)))
            # The event comes last, so that whoever sees it finds the other lines there too.
            in_order = sorted(zip(self.files, lines, strict=False), key=self._is_events)
            if in_order:
                self.writer.put(
                    *((file.append, line) for file, line in in_order),
                    owner=event and self.shares.key_of(event),
                    is_urgent=len(lines) == len(self.files),
                )
            if self.echo and (self.echo_events or not event):
                self._echoer.put((_to_stderr, _encoded(text)))

    def _is_events(self, line: tuple[RotatingFile, bytes]) -> bool:
        return line[0] is self.files[1]

    def drain(self) -> None:
        """Waits until what has been logged is in the files, unless their disk is stuck."""
        self.writer.drain()

    async def written(self) -> None:
        """Does as `drain` does, for the event loop."""
        if self.writer.is_busy and not self.writer.stalled_for():
            await asyncio.to_thread(self.drain)

    def close(self) -> None:
        for writer in (self.writer, self._echoer):
            writer.drain(_LAST_PATIENCE)
