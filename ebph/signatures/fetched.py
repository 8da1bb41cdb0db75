"""Modules that other hosts have supplied, kept by their digests."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from ebph import _lookups


@dataclass
class FetchedModules:
    """A folder in the cache. Each file is checked against its digest whenever it is read."""

    cache: Path
    may_come: bool = False  # There is a fleet, so a module that is missing is no mistake.

    def path_of(self, digest: str) -> Path:
        return self.cache / "modules" / digest

    def add(self, content: bytes) -> None:
        path = self.path_of(hashlib.sha256(content).hexdigest())
        _lookups.require_writable(self.cache)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(".new")
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        draft.replace(path)
