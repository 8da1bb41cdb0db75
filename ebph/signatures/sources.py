"""Reading rule files and modules, and deciding whether a module may be trusted."""

import contextlib
import gzip
import hashlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from ebph import _lookups
from ebph._errors import BadInput, explain_os_error
from ebph.firewall.listfiles import Snapshot, UnreadableList
from ebph.signatures.fetched import FetchedModules
from ebph.signatures.modules import LARGEST_MODULE, Module
from ebph.signatures.settings import SignatureSettings


class ModuleRefused(BadInput):
    """One of the user's modules cannot be loaded. `module` says which."""

    def __init__(self, module: Module, reason: object) -> None:
        super().__init__(f"module {module.sid} cannot be loaded: {reason}")
        self.module = module


class _NotHere(UnreadableList):
    """A file does not exist, or was not there at the last reload."""


class Sources:
    """The content of the rule files and modules that the settings name.

    Without `reread`, that is what `earlier` says that they held. With `lenient`, a rule file that
    cannot be read is taken from `earlier`, or left out. A module that is not here is taken from
    `fetched`, or is `awaited`.
    """

    def __init__(
        self,
        settings: SignatureSettings,
        earlier: Mapping[Path, Snapshot],
        reread: bool = True,
        lenient: bool = False,
        fetched: FetchedModules | None = None,
    ) -> None:
        self.files: dict[Path, Snapshot] = {}
        self.warnings: list[str] = []
        self.awaited: list[Module] = []
        for path in settings.files:
            try:
                self.files[path] = Snapshot.take(path) if reread else _held(path, earlier)
            except UnreadableList as error:
                if not lenient:
                    raise BadInput(str(error)) from error
                kept = {path: earlier[path]} if path in earlier else {}
                self.warnings.append(
                    f"{error}; " + ("its earlier rules stay" if kept else "it is left out")
                )
                self.files |= kept
        for module in settings.modules:
            try:
                snapshot = _read_module(module.file) if reread else _held(module.file, earlier)
                self.files[module.file] = _checked(module, snapshot)
            except UnreadableList as error:
                if not (isinstance(error, _NotHere) and fetched and self._fetch(module, fetched)):
                    raise ModuleRefused(module, error) from error

    def _fetch(self, module: Module, fetched: FetchedModules) -> bool:
        """Returns whether the module has come from another host, or still may."""
        with contextlib.suppress(UnreadableList):
            self.files[module.file] = _checked(module, _read_module(fetched.path_of(module.sha256)))
            return True
        self.awaited.append(module)
        self.warnings.append(
            f"module {module.sid} is not in force: {module.file} is missing, and the fleet has not"
            " supplied it yet"
        )
        return fetched.may_come

    def content(self, path: Path) -> bytes:
        return self.files[path].content()


def _held(path: Path, earlier: Mapping[Path, Snapshot]) -> Snapshot:
    if path not in earlier:
        raise _NotHere(f"{path} is not loaded, until it is mended and reloaded")
    return earlier[path]


def _read_module(path: Path) -> Snapshot:
    """Reads a module that only root can change.

    The bytes that are checked are the bytes that run: the file is never opened again.
    """
    try:
        _lookups.require_answer(path)
        with open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        ) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableList(f"{path} is not a regular file")
            if status.st_uid or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise UnreadableList(f"{path} must be owned by root, and writable by nobody else")
            content = file.read(LARGEST_MODULE + 1)
    except OSError as error:
        kind = _NotHere if isinstance(error, FileNotFoundError) else UnreadableList
        raise kind(f"cannot read {explain_os_error(error)}") from error
    if len(content) > LARGEST_MODULE:
        raise UnreadableList(f"{path} is over {LARGEST_MODULE >> 20} MiB")
    return Snapshot(gzip.compress(content, mtime=0))


def _checked(module: Module, snapshot: Snapshot) -> Snapshot:
    digest = hashlib.sha256(snapshot.content()).hexdigest()
    if digest != module.sha256:
        raise UnreadableList(
            f"{module.file} has the SHA-256 {digest}; if you made that change, put it in sha256"
        )
    return snapshot
