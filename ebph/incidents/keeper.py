"""Keeping the book of incidents and its file in step."""

import asyncio
import threading
from pathlib import Path

from ebph._background import Background
from ebph._errors import Failure, explain_os_error
from ebph.events.log import EventLog, Level
from ebph.events.provenance import Provenance
from ebph.events.types import LoggedEvent
from ebph.incidents.book import Book, Changes
from ebph.incidents.case import Case
from ebph.incidents.events import IncidentOpened
from ebph.incidents.store import IncidentStore, to_text

_SAVE_SECONDS = 2
_MOST_UNSAVED_ALERTS = 2000


class Keeper:
    """Files every alert that the log writes, and saves what has changed every few seconds."""

    def __init__(self, events: EventLog) -> None:
        self.book = Book(self._announce)
        self._events = events
        self._lock = threading.RLock()
        self._background = Background("incidents")
        self._saving = asyncio.Lock()
        self._store: IncidentStore | None = None

    async def open(self, path: Path) -> None:
        run, events = self._background.run, self._events
        self._store = await run(IncidentStore, path, events.warning)
        try:
            self.book.restore(await run(self._store.load))
        except Failure as error:
            events.warning(f"Earlier incidents are not shown: {error}")
        events.file_alert = self._file
        events.listeners.append(self._on_event)
        self._background.repeat(lambda: _SAVE_SECONDS, self.save, self._warn)

    def _file(self, alert: LoggedEvent, provenance: Provenance) -> bool:
        with self._lock:
            return self.book.file(alert, provenance)

    def _on_event(self, event: LoggedEvent, _level: str) -> None:
        with self._lock:
            self.book.note_response(event)

    def _announce(self, news: IncidentOpened) -> None:
        what = "is now high" if news.raised else f"({news.severity})"
        level: Level = "WARNING" if news.severity == "high" else "INFO"
        self._events.write(news, f"Incident {news.incident} {what}: {news.title}", level)

    def _warn(self, error: Failure | OSError) -> None:
        reason = explain_os_error(error) if isinstance(error, OSError) else error
        self._events.repeated_warning("incidents", f"A restart would lose new incidents: {reason}")

    async def save(self) -> None:
        async with self._saving:
            with self._lock:
                changes, self.book.changes = self.book.changes, Changes({}, [], [])
                documents = {id: to_text(case) for id, case in changes.cases.items()}
            if not self._store or not any(changes):
                return
            try:
                await self._background.run(self._store.write, documents, *changes[1:])
            except (Failure, OSError):
                with self._lock:
                    for case in changes.cases.values():
                        self.book.note_change(case)
                    self.book.changes.alerts[:0] = changes.alerts[:_MOST_UNSAVED_ALERTS]
                    self.book.changes.removed[:0] = changes.removed
                raise

    async def alerts_of(self, case: Case) -> list[LoggedEvent]:
        """Returns the alerts that are kept with the incident, oldest first."""
        assert self._store
        id = case.incident.id
        async with self._saving:
            stored = await self._background.run(self._store.alerts_of, id)
            return [*stored, *(alert for each, alert in self.book.changes.alerts if each == id)]

    async def case_with_alert(self, alert: str) -> Case | None:
        assert self._store
        id = await self._background.run(self._store.incident_of, alert)
        return self.book.get(id or "")

    async def close(self) -> None:
        if not self._store:
            return
        try:
            await self.save()
        except (Failure, OSError) as error:
            self._warn(error)
        await self._background.run(self._store.close)
        self._background.close()
