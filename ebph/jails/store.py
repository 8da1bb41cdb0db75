"""Bans, their history and the jails' checkpoints, in an SQLite file."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from ebph._database import Database
from ebph.jails.messages import Checkpoint, Positions

VERSION = 1
MOST_REMEMBERED = 1_000_000
_REMEMBERED_SECONDS = 7 * 86400  # after a ban's end, and at least as long again as it lasted
_SCHEMA = """
CREATE TABLE bans (
    key BLOB NOT NULL CHECK (length(key) = 17),
    jail TEXT NOT NULL,
    failures INTEGER NOT NULL,
    lines BLOB NOT NULL,
    added REAL NOT NULL,
    expires REAL NOT NULL,
    times INTEGER NOT NULL,
    UNIQUE (key, jail)
);
CREATE INDEX by_expiry ON bans (expires);
CREATE TABLE checkpoints (jail TEXT PRIMARY KEY, positions TEXT NOT NULL, tallies BLOB NOT NULL);
"""
_ADD = """
INSERT INTO bans VALUES (?, ?, ?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET times = times + 1,
failures = excluded.failures, lines = excluded.lines,
added = excluded.added, expires = excluded.expires
"""
_CHECKPOINT = """
INSERT INTO checkpoints VALUES (?1, ?2, coalesce(?3, x''))
ON CONFLICT DO UPDATE SET positions = ?2, tallies = coalesce(?3, tallies)
"""
_COLUMNS = "key, jail, failures, lines, added, expires"


class Ban(NamedTuple):
    """One jail's ban of one prefix, with the log lines that led to it."""

    key: bytes
    jail: str
    failures: int
    lines: bytes
    added: float  # like `expires`, in seconds since 1970
    expires: float  # infinite for ever


class Past(NamedTuple):
    """How often a prefix has been banned before, and when this jail last banned it."""

    times: int
    last_added: float


class JailStore:
    """The database of the jails' bans and checkpoints. Only one thread may use it."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._database = Database(path, _SCHEMA, VERSION, warn)
        self.close = self._database.close

    def save(self, bans: Iterable[Ban], checkpoints: Mapping[str, Checkpoint]) -> None:
        with self._database.transaction() as database:
            database.executemany(_ADD, bans)
            rows = ((jail, json.dumps(c.positions), c.tallies) for jail, c in checkpoints.items())
            database.executemany(_CHECKPOINT, rows)

    def checkpoints(self) -> dict[str, Checkpoint]:
        found = {}
        for jail, text, tallies in self._database.query("SELECT * FROM checkpoints"):
            try:
                found[jail] = Checkpoint(msgspec.convert(json.loads(text), Positions), tallies)
            except (ValueError, msgspec.ValidationError):
                continue
        return found

    def expiries(self, jail: str, now: float) -> Iterator[tuple[bytes, float]]:
        query = "SELECT key, expires FROM bans WHERE expires > ? AND jail = ?"
        return self._database.query(query, now, jail)

    def in_force(self, jails: Collection[str], now: float, newest: int | None = None) -> list[Ban]:
        """Returns these jails' bans in force, newest first and without their lines."""
        columns, named = _COLUMNS.replace("lines", "x''"), ",".join("?" * len(jails))
        query = f"SELECT {columns} FROM bans WHERE expires > ? AND jail IN ({named})"
        rows = self._database.query(
            f"{query} ORDER BY added DESC LIMIT ?", now, *jails, newest or -1
        )
        return list(map(Ban._make, rows))

    def get(self, key: bytes, jail: str) -> Ban | None:
        query = f"SELECT {_COLUMNS} FROM bans WHERE key = ? AND jail = ?"
        return next(map(Ban._make, self._database.query(query, key, jail)), None)

    def past(self, key: bytes, jail: str, across_jails: bool) -> Past:
        rows = list(self._database.query("SELECT jail, times, added FROM bans WHERE key = ?", key))
        own = [added for name, _, added in rows if name == jail]
        return Past(
            sum(n for name, n, _ in rows if across_jails or name == jail), max(own, default=0)
        )

    def remove(self, bans: Iterable[tuple[bytes, str]]) -> None:
        with self._database.transaction() as database:
            database.executemany("DELETE FROM bans WHERE key = ? AND jail = ?", bans)

    def forget_the_old(self, now: float) -> None:
        (count,) = next(self._database.query("SELECT count(*) FROM bans"), (0,))
        if not count:
            return
        with self._database.transaction() as database:
            old = "expires < ?1 - ?2 AND expires < ?1 - (expires - added)"
            database.execute(f"DELETE FROM bans WHERE {old}", (now, _REMEMBERED_SECONDS))
            oldest = "SELECT rowid FROM bans WHERE expires < ? ORDER BY expires LIMIT ?"
            excess = max(0, count - MOST_REMEMBERED)
            database.execute(f"DELETE FROM bans WHERE rowid IN ({oldest})", (now, excess))
