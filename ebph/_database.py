"""Keeping state in an SQLite file that has a format version."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ebph import _lookups
from ebph._durable import set_aside
from ebph._errors import Failure

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    """An SQLite file, which is made at the first change and set aside if it is found damaged.

    Only one thread may use it. With `is_quick`, a change does not wait for the disk, and a loss of
    power may undo the last few.
    """

    def __init__(
        self,
        path: Path,
        schema: str,
        version: int,
        warn: Callable[[str], None],
        is_quick: bool = False,
    ) -> None:
        self._is_quick = is_quick
        self._path = path
        self._schema = f"BEGIN; {schema} PRAGMA user_version = {version}; COMMIT;"
        self._version = version
        self._database: sqlite3.Connection | None = None
        self._unusable: str | None = None
        try:
            if path.exists():
                self._open()
        except sqlite3.DatabaseError as error:
            self.close()
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                try:
                    warn(f"{path} is damaged: {error}. It is set aside as {set_aside(path)}")
                except OSError as cause:
                    self._unusable = f"{path} is damaged, and cannot be moved: {cause.strerror}"
            else:
                self._unusable = f"cannot read {path}: {error}"
        except OSError as error:
            self._unusable = f"cannot read {path}: {error.strerror}"
        if self._unusable:
            warn(f"{self._unusable}. It is left as it is, and its entries are not in force")

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT, 0o600))
        database = self._database = sqlite3.connect(self._path)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > self._version:
            self._unusable = f"{self._path} has format version {version}, from a newer ebpH"
            self.close()
        elif not version:
            database.executescript(self._schema)
        elif (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        if self._is_quick and self._database:
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        return database

    def query(self, query: str, *values: object) -> Iterator[Any]:
        try:
            yield from self._database.execute(query, values) if self._database else ()
        except sqlite3.Error as error:
            raise Failure(f"cannot read {self._path}: {error}") from error

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        if self._unusable:
            raise Failure(f"{self._unusable}; mend that or move it away, and restart ebphd")
        _lookups.require_writable(self._path.parent)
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
