"""The files of footprints: the saved ones, and the live copies that outlast a crash."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ebph import _lookups
from ebph._durable import flush
from ebph._errors import BadInput, explain_os_error
from ebph._paths import Paths
from ebph.footprints.document import NewerFootprint, from_document, to_document
from ebph.footprints.footprint import Footprint

_LARGEST_FILE = 16 << 20


class FootprintStore:
    """A folder with a file for each service, which is replaced atomically."""

    def __init__(self, folder: Path, damaged: Path, is_durable: bool) -> None:
        self._folder = folder
        self._damaged = damaged
        self._is_durable = is_durable
        self._protected: set[Path] = set()  # They could not be loaded, and must not be lost.

    def _path(self, id: int) -> Path:
        return self._folder / f"{id:016x}.json"

    def load(self, warn: Callable[[str], None]) -> Iterator[Footprint]:
        for path in sorted(self._folder.glob("*.json")):
            try:
                with path.open("rb") as file:
                    footprint = from_document(json.loads(file.read(_LARGEST_FILE)))
                if path != self._path(footprint.identity.id):
                    raise NewerFootprint("it is under the wrong name; use ebph-admin import")
                yield footprint
            except NewerFootprint as error:
                self._protected.add(path)
                warn(f"{path} is left as it is, and not loaded: {error}")
            except (BadInput, ValueError, RecursionError) as error:
                warn(f"{path} is damaged: {error}. {self._set_aside(path)}")
            except OSError as error:
                self._protected.add(path)
                warn(f"cannot read {explain_os_error(error)}")

    def _set_aside(self, path: Path) -> str:
        target = self._damaged / f"{path.name}.{time.time_ns()}"
        try:
            _lookups.require_writable(self._damaged.parent)
            self._damaged.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.move(path, target)
        except OSError as error:
            self._protected.add(path)
            return f"It could not be set aside: {error.strerror}"
        return f"It is set aside as {target}"

    def write(self, documents: Mapping[int, object]) -> None:
        """Replaces these services' files. A document of None deletes one."""
        if documents:
            _lookups.require_writable(self._folder.parent)
        for id, document in documents.items():
            path = self._path(id)
            if path in self._protected:
                continue
            if document is None:
                path.unlink(missing_ok=True)
            else:
                self._replace(path, json.dumps(document) + "\n")
        if self._is_durable and documents and self._folder.exists():
            flush(self._folder)

    def _replace(self, path: Path, text: str) -> None:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft = path.with_suffix(".new")
        try:
            with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(text)
            if self._is_durable:
                flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def saved(paths: Paths) -> FootprintStore:
    return FootprintStore(paths.state / "footprints", paths.state / "damaged", is_durable=True)


def live(paths: Paths) -> FootprintStore:
    """Returns the copies under /run, which change with the kernel's maps and last as long."""
    return FootprintStore(paths.live_footprints, paths.state / "damaged", is_durable=False)


def save_leftovers(paths: Paths) -> None:
    saved(paths).write(
        {each.identity.id: to_document(each) for each in live(paths).load(lambda _: None)}
    )
