"""incidents.sqlite, which holds each incident and the alerts that are kept with it."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec

from ebph._database import Database
from ebph.events.types import LoggedEvent
from ebph.incidents.case import Case

VERSION = 1
_SCHEMA = """
    CREATE TABLE incidents (id TEXT PRIMARY KEY, document TEXT NOT NULL);
    CREATE TABLE alerts (incident TEXT NOT NULL, id TEXT NOT NULL, event TEXT NOT NULL);
    CREATE INDEX alerts_by_incident ON alerts (incident);
    CREATE INDEX alerts_by_id ON alerts (id);
"""


def to_text(case: Case) -> str:
    """Returns ASCII, since a name that a client chose need not be valid Unicode."""
    return json.dumps(msgspec.to_builtins(case))


class IncidentStore:
    """Reads and writes the file. Only one thread may use it."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._database = Database(path, _SCHEMA, VERSION, warn)
        self._path = path
        self._warn = warn

    def load(self) -> list[Case]:
        cases = []
        for id, document in self._database.query("SELECT id, document FROM incidents"):
            try:
                cases.append(msgspec.convert(json.loads(document), Case))
            except (TypeError, ValueError, msgspec.ValidationError) as error:
                self._warn(f"the incident {id} in {self._path} cannot be read: {error}")
        return cases

    def write(
        self,
        documents: Mapping[str, str],
        alerts: Iterable[tuple[str, LoggedEvent]],
        removed: Iterable[str],
    ) -> None:
        rows = [(incident, alert["id"], json.dumps(alert)) for incident, alert in alerts]
        with self._database.transaction() as database:
            database.executemany("REPLACE INTO incidents VALUES (?, ?)", documents.items())
            database.executemany("INSERT INTO alerts VALUES (?, ?, ?)", rows)
            for id in removed:
                database.execute("DELETE FROM incidents WHERE id = ?", (id,))
                database.execute("DELETE FROM alerts WHERE incident = ?", (id,))

    def alerts_of(self, incident: str) -> list[LoggedEvent]:
        query = "SELECT event FROM alerts WHERE incident = ? ORDER BY rowid"
        return [json.loads(event) for (event,) in self._database.query(query, incident)]

    def incident_of(self, alert: str) -> str | None:
        rows = self._database.query("SELECT incident FROM alerts WHERE id = ?", alert)
        return next((str(incident) for (incident,) in rows), None)

    def close(self) -> None:
        self._database.close()
