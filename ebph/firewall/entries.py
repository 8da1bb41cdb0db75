"""The list entries that were added at run time, in an SQLite file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ebph._addresses import BITS, Span
from ebph._database import Database
from ebph._times import FOREVER, SECOND

VERSION = 1
LISTS = ("allow", "block")
_SCHEMA = """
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
"""
_KEY = "list = ? AND address = ? AND length = ?"
_IN_FORCE = "(expires IS NULL OR expires > ?)"
_FOUND_AT_ONCE = 10_000
Row = tuple[str, bytes, int, str | None, bool, float, float | None]


class ListEntry(NamedTuple):
    """A prefix that a command or an automatic ban has put on the allow or the block list."""

    list: str
    prefix: Span
    reason: str | None
    automatic: bool
    added: float  # like `expires`, in seconds since 1970
    expires: float | None

    def is_in_force(self, now: float) -> bool:
        return self.expires is None or self.expires > now


def expiry_after(now: float, duration: int) -> float | None:
    return None if duration == FOREVER else now + duration / SECOND


def as_row(entry: ListEntry) -> Row:
    name, prefix, reason, automatic, added, expires = entry
    return name, prefix.packed, prefix.length or 0, reason, automatic, added, expires


def _from_row(row: Row) -> ListEntry:
    name, address, length, reason, automatic, added, expires = row
    prefix = Span.of_prefix(4 if len(address) == 4 else 6, int.from_bytes(address), length)
    return ListEntry(name, prefix, reason, bool(automatic), added, expires)


def _key(name: str, prefix: Span) -> tuple[str, bytes, int | None]:
    return name, prefix.packed, prefix.length


class EntryStore:
    """The database of the entries that were added at run time. Only one thread may use it."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._database = Database(path, _SCHEMA, VERSION, warn)
        self.close = self._database.close

    def _select(self, condition: str, *values: object) -> Iterator[ListEntry]:
        return map(
            _from_row, self._database.query(f"SELECT * FROM entries WHERE {condition}", *values)
        )

    def in_force(self, now: float) -> Iterator[ListEntry]:
        return self._select(_IN_FORCE, now)

    def rows_in_force(self, now: float) -> Iterator[Row]:
        return self._database.query(f"SELECT * FROM entries WHERE {_IN_FORCE}", now)

    def newest(self, now: float, limit: int) -> Iterator[ListEntry]:
        return self._select(f"{_IN_FORCE} ORDER BY added DESC LIMIT ?", now, limit)

    def newest_allowed(self, now: float, limit: int) -> list[Span]:
        in_force = f"list = 'allow' AND {_IN_FORCE}"
        entries = self._select(f"{in_force} ORDER BY added DESC LIMIT ?", now, limit)
        return [entry.prefix for entry in entries]

    def expired(self, now: float, limit: int) -> list[ListEntry]:
        return list(self._select("expires <= ? LIMIT ?", now, limit))

    def get(self, name: str, prefix: Span) -> ListEntry | None:
        return next(self._select(_KEY, *_key(name, prefix)), None)

    def find(self, rows: Sequence[Row]) -> list[ListEntry | None]:
        """Returns the entry that each row would replace."""
        found = {}
        for start in range(0, len(rows), _FOUND_AT_ONCE):
            part = rows[start : start + _FOUND_AT_ONCE]
            for name in {row[0] for row in part}:
                where = f"list = ? AND address IN ({','.join('?' * len(part))})"
                for entry in self._select(where, name, *(row[1] for row in part)):
                    found[_key(name, entry.prefix)] = entry
        return [found.get(row[:3]) for row in rows]

    def count(self) -> int:
        """Returns how many entries there are, with any that have expired."""
        return sum(count for (count,) in self._database.query("SELECT count(*) FROM entries"))

    def covering(self, span: Span, now: float) -> Iterator[ListEntry]:
        lengths = range(BITS[span.version] - (span.first ^ span.last).bit_length(), -1, -1)
        for name in LISTS:
            for length in lengths:
                entry = self.get(name, Span.of_prefix(span.version, span.first, length))
                if entry and entry.is_in_force(now):
                    yield entry

    def bans_inside(self, span: Span) -> Iterator[ListEntry]:
        first, last = span.packed, span._replace(first=span.last).packed
        where = "list = 'block' AND address BETWEEN ? AND ? AND length(address) = ? AND automatic"
        return self._select(where, first, last, len(first))

    def sizes(self, now: float) -> dict[str, int]:
        query = "SELECT list, count(*) FROM entries WHERE expires IS NULL OR expires > ? GROUP BY 1"
        return dict.fromkeys(LISTS, 0) | dict(self._database.query(query, now))

    def change(self, added: Iterable[Row] = (), removed: Iterable[ListEntry] = ()) -> None:
        """Adds and removes entries in one transaction: all of them, or none."""
        with self._database.transaction() as database:
            keys = (_key(entry.list, entry.prefix) for entry in removed)
            database.executemany(f"DELETE FROM entries WHERE {_KEY}", keys)
            in_order = sorted(added, key=itemgetter(1))  # which touches each page only once
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", in_order)
