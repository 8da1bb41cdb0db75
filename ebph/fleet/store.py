"""What a host keeps of the fleet, in an SQLite file: bans, orders, its backlog and its place."""

import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ebph._background import Background
from ebph._database import Database

_T = TypeVar("_T")
VERSION = 1
# Each `stamp` is when that was decided. `ordered` has what an administrator has blocked for the
# fleet from this host.
_SCHEMA = """
CREATE TABLE bans (
    key BLOB NOT NULL CHECK (length(key) = 17),
    origin TEXT NOT NULL,
    is_order INTEGER NOT NULL,
    jail TEXT NOT NULL,
    scope TEXT NOT NULL,
    reason TEXT NOT NULL,
    added REAL NOT NULL,
    expires REAL NOT NULL,
    PRIMARY KEY (key, origin, is_order, jail)
) WITHOUT ROWID;
CREATE INDEX by_expiry ON bans (expires);
CREATE TABLE unbans (key BLOB PRIMARY KEY, stamp REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE backlog (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    is_unban INTEGER NOT NULL,
    expires REAL NOT NULL,
    item BLOB NOT NULL
);
CREATE TABLE ordered (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE orders (name TEXT PRIMARY KEY, stamp REAL NOT NULL, message BLOB NOT NULL);
CREATE TABLE applied (name TEXT NOT NULL, target TEXT NOT NULL, PRIMARY KEY (name, target));
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""


class FleetStore:
    """The file, and the one thread that may use it. Everything but `run` is for that thread."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.sender = secrets.token_hex(6)  # outlasts a restart, and is in this host's messages
        self._path = path
        self._warn = warn
        self._background = Background("fleet")
        self.run = self._background.run

    def open(self) -> None:
        self._database = Database(self._path, _SCHEMA, VERSION, self._warn, is_quick=True)
        self.query, self.transaction = self._database.query, self._database.transaction
        self.sender = self.fact("sender", str, self.sender)

    def fact(self, name: str, type: type[_T], default: _T) -> _T:
        for (text,) in list(self.query("SELECT value FROM facts WHERE name = ?", name)):
            try:
                return msgspec.json.decode(text, type=type)
            except ValueError:
                break
        return default

    def note(self, name: str, value: Any) -> None:
        with self.transaction() as database:
            text = msgspec.json.encode(value).decode()
            database.execute("REPLACE INTO facts VALUES (?, ?)", (name, text))

    def note_ordered(self, blocked: Iterable[bytes], is_blocked: bool) -> None:
        change = (
            "REPLACE INTO ordered VALUES (?)" if is_blocked else "DELETE FROM ordered WHERE key = ?"
        )
        with self.transaction() as database:
            database.executemany(change, ((key,) for key in blocked))

    def ordered_among(self, unblocked: Iterable[bytes]) -> list[bytes]:
        return [k for k in unblocked if list(self.query("SELECT 1 FROM ordered WHERE key = ?", k))]

    async def close(self) -> None:
        await self.run(self._database.close)
        self._background.close()
