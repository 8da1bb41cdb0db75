"""The folder of saved profiles: one file each, replaced atomically."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ebph import _lookups
from ebph._durable import flush
from ebph._errors import explain_os_error
from ebph.kernel.loader.calls import ARCH
from ebph.profiles.record import DamagedRecord, Record, UnusableRecord, from_document, to_document

_LARGEST_FILE = 64 << 20


class Store:
    """Reads and writes the files of saved profiles, and sets damaged ones aside."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "profiles"
        self._damaged = state / "damaged"
        self._protected: set[str] = set()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"

    def load(self, warn: Callable[[str], None]) -> Iterator[Record]:
        for leftover in self._folder.glob("*.new"):
            with contextlib.suppress(OSError):
                _lookups.require_writable(self._folder.parent)
                leftover.unlink()
        for path in sorted(self._folder.glob("*.json")):
            try:
                record = _read(path)
                if path != self._path(record.origin.key()):
                    raise UnusableRecord("it is under the wrong name; use ebph-admin import")
                yield record
            except DamagedRecord as error:
                warn(f"{path} is damaged: {error}. {self._set_aside(path)}")
            except UnusableRecord as error:
                self.protect(path.stem)
                warn(f"{path} is left as it is, and not loaded: {error}")
            except OSError as error:
                self.protect(path.stem)
                warn(f"cannot read {explain_os_error(error)}")

    def _set_aside(self, path: Path) -> str:
        target = self._damaged / f"{path.name}.{time.time_ns()}"
        try:
            _lookups.require_writable(self._folder.parent)
            self._damaged.mkdir(mode=0o700, exist_ok=True)
            path.rename(target)
        except OSError as error:
            self.protect(path.stem)
            return f"It could not be set aside: {error.strerror}"
        return f"It is set aside as {target}"

    def write(self, records: dict[str, Record]) -> None:
        """Saves these profiles.

        It flushes all before it renames any, which lets the filesystem share the work.
        """
        _lookups.require_writable(self._folder.parent)
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        drafts = {key: self._path(key).with_suffix(".new") for key in records}
        try:
            for key, draft in drafts.items():
                with open(
                    draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)
                ) as file:
                    file.write(json.dumps(to_document(records[key])) + "\n")
            for draft in drafts.values():
                flush(draft)
            for key, draft in drafts.items():
                if key not in self._protected:
                    draft.replace(self._path(key))
            flush(self._folder)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def protect(self, key: str) -> None:
        """Keeps a profile's file from being replaced or deleted, because it was not loaded."""
        self._protected.add(key)

    def delete(self, key: str) -> None:
        if key not in self._protected and self._path(key).exists():
            _lookups.require_writable(self._folder.parent)
            self._path(key).unlink(missing_ok=True)


def _read(path: Path) -> Record:
    with path.open("rb") as file:
        content = file.read(_LARGEST_FILE)
    try:
        record = from_document(json.loads(content))
    except (ValueError, RecursionError) as error:
        raise DamagedRecord("it is cut short or not JSON") from error
    require_this_architecture(record)
    return record


def require_this_architecture(record: Record) -> None:
    if record.arch != ARCH:
        raise UnusableRecord(f"it was learned on {record.arch!r}, whose calls differ from {ARCH}'s")
