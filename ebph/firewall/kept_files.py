"""The last good copy of each list file, for a start at which the file is missing or empty."""

import contextlib
import gzip
import hashlib
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from ebph import _lookups
from ebph.firewall.listfiles import Snapshot


class KeptFiles:
    """A folder of compressed copies of the list and signature files that are in force."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[Path, Snapshot] = {}

    def _copy_of(self, path: Path) -> Path:
        return self._folder / f"{hashlib.sha256(bytes(path)).hexdigest()[:16]}.gz"

    def load(self, paths: Iterable[Path]) -> dict[Path, Snapshot]:
        found = {}
        for path in paths:
            with contextlib.suppress(OSError, EOFError, zlib.error):
                compressed = self._copy_of(path).read_bytes()
                gzip.decompress(compressed)  # checks that it is whole
                found[path] = Snapshot(compressed)
        return found

    def keep_only(self, files: Mapping[Path, Snapshot]) -> None:
        with contextlib.suppress(OSError):  # they are a cache
            stales = set(self._folder.glob("*")) - set(map(self._copy_of, files))
            if stales or files != self._written:
                _lookups.require_writable(self._folder.parent)
            for stale in stales:
                stale.unlink()
            for path, snapshot in files.items():
                if snapshot != self._written.get(path):
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    draft = self._folder / "new"
                    draft.write_bytes(snapshot.compressed)
                    draft.replace(self._copy_of(path))
            self._written = dict(files)
