"""Keeping the live copies of footprints up to date, off the event loop."""

import asyncio
import math
import threading
from collections.abc import Mapping

from ebph._errors import explain_os_error
from ebph.events.log import EventLog
from ebph.events.writer import LineWriter
from ebph.footprints.store import FootprintStore

_PATIENCE = 0.5  # seconds


class LiveCopies:
    """Writes the latest document of each service that has changed."""

    def __init__(self, store: FootprintStore, events: EventLog) -> None:
        self.store = store
        self._events = events
        self._writer = LineWriter("live-footprints")
        self._lock = threading.Lock()
        self._unwritten: dict[int, object] = {}
        self._is_queued = False

    def update(self, documents: Mapping[int, object]) -> None:
        with self._lock:
            self._unwritten.update(documents)
            is_needed = bool(self._unwritten) and not self._is_queued
            self._is_queued |= is_needed
        if is_needed:
            self._writer.put((self._write, b""))

    def _write(self, _line: bytes) -> None:
        with self._lock:
            documents, self._unwritten, self._is_queued = self._unwritten, {}, False
        # After a crash, an access that a copy covers would never have its event.
        self._events.writer.drain(math.inf)
        try:
            self.store.write(documents)
        except OSError as error:
            with self._lock:
                self._unwritten = documents | self._unwritten
            message = (
                f"A crash would lose what footprints learned lately: {explain_os_error(error)}"
            )
            self._events.repeated_warning("live", message)

    async def written(self) -> None:
        if self._writer.is_busy:
            await asyncio.to_thread(self._writer.drain, _PATIENCE)
