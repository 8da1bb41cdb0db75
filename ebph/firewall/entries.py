"""The list entries that were added at run time, in an SQLite file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ebph._errors import Failure
from ebph.firewall.addresses import BITS, Span

VERSION = 1
LISTS = ("allow", "block")
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    list TEXT NOT NULL CHECK (list IN ('allow', 'block')),
    address BLOB NOT NULL CHECK (length(address) IN (4, 16)),
    length INTEGER NOT NULL CHECK (length BETWEEN 0 AND 8 * length(address)),
    reason TEXT,
    automatic INTEGER NOT NULL,
    added REAL NOT NULL,
    expires REAL,
    PRIMARY KEY (list, address, length)
) WITHOUT ROWID;
CREATE INDEX by_expiry ON entries (expires) WHERE expires IS NOT NULL;
PRAGMA user_version = {VERSION};
COMMIT;
"""
_KEY = "list = ? AND address = ? AND length = ?"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Entry(NamedTuple):
    list: str
    prefix: Span
    reason: str | None
    automatic: bool
    added: float  # like `expires`, in seconds since 1970
    expires: float | None

    def remaining(self, now: float) -> float | None:
        """A clock that was set back does not lengthen it past what was asked for."""
        return None if self.expires is None else self.expires - max(now, self.added)

    def is_in_force(self, now: float) -> bool:
        return self.expires is None or self.expires > now


def _from_row(row: tuple[Any, ...]) -> Entry:
    name, address, length, reason, automatic, added, expires = row
    prefix = Span.of_prefix(4 if len(address) == 4 else 6, int.from_bytes(address), length)
    return Entry(name, prefix, reason, bool(automatic), added, expires)


def _key(name: str, prefix: Span) -> tuple[str, bytes, int | None]:
    return name, prefix.packed, prefix.length


class EntryStore:
    """The file is made at the first change. For one thread."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._unusable: str | None = None
        try:
            if path.exists():
                self._open()
        except sqlite3.DatabaseError as error:
            self.close()
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
                path.rename(aside)
                warn(f"{path} is damaged: {error}. It is set aside as {aside}")
            else:
                self._unusable = f"cannot read {path}: {error}"
        if self._unusable:
            warn(f"{self._unusable}. It is left as it is, and its entries are not in force")

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(self._path, os.O_CREAT, 0o600))
        database = self._database = sqlite3.connect(self._path)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            self._unusable = f"{self._path} has format version {version}, from a newer ebpH"
            self.close()
        elif not version:
            database.executescript(_SCHEMA)
        elif (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        return database

    def _query(self, query: str, *values: object) -> Iterator[Any]:
        try:
            yield from self._database.execute(query, values) if self._database else ()
        except sqlite3.Error as error:
            raise Failure(f"cannot read {self._path}: {error}") from error

    def _select(self, condition: str, *values: object) -> Iterator[Entry]:
        return map(_from_row, self._query(f"SELECT * FROM entries WHERE {condition}", *values))

    def in_force(self, now: float) -> Iterator[Entry]:
        return self._select("expires IS NULL OR expires > ?", now)

    def newest(self, now: float, limit: int) -> Iterator[Entry]:
        in_force = "expires IS NULL OR expires > ?"
        return self._select(f"{in_force} ORDER BY added DESC LIMIT ?", now, limit)

    def expired(self, now: float, limit: int) -> list[Entry]:
        return list(self._select("expires <= ? LIMIT ?", now, limit))

    def get(self, name: str, prefix: Span) -> Entry | None:
        return next(self._select(_KEY, *_key(name, prefix)), None)

    def covering(self, span: Span, now: float) -> Iterator[Entry]:
        lengths = range(BITS[span.version] - (span.first ^ span.last).bit_length(), -1, -1)
        for name in LISTS:
            for length in lengths:
                entry = self.get(name, Span.of_prefix(span.version, span.first, length))
                if entry and entry.is_in_force(now):
                    yield entry

    def bans_inside(self, span: Span) -> Iterator[Entry]:
        first, last = span.packed, span._replace(first=span.last).packed
        where = "list = 'block' AND address BETWEEN ? AND ? AND length(address) = ? AND automatic"
        return self._select(where, first, last, len(first))

    def sizes(self, now: float) -> dict[str, int]:
        query = "SELECT list, count(*) FROM entries WHERE expires IS NULL OR expires > ? GROUP BY 1"
        return dict.fromkeys(LISTS, 0) | dict(self._query(query, now))

    def change(self, added: Iterable[Entry] = (), removed: Iterable[Entry] = ()) -> None:
        """All of it, or none."""
        if self._unusable:
            raise Failure(f"{self._unusable}; mend that or move it away, and restart ebphd")
        with self._transaction() as database:
            keys = (_key(entry.list, entry.prefix) for entry in removed)
            database.executemany(f"DELETE FROM entries WHERE {_KEY}", keys)
            rows = ((*_key(entry.list, entry.prefix), *entry[2:]) for entry in added)
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        is_new = not self._database
        try:
            with self._database or self._open() as database:
                yield database
        except sqlite3.Error as error:
            if is_new:  # it may lack its table
                self.close()
            raise Failure(f"cannot write {self._path}: {error}; nothing is changed") from error

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
