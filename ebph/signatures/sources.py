"""Reading rule files and modules, and deciding whether a module may be trusted."""

import gzip
import hashlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from ebph import _lookups
from ebph._errors import BadInput, explain_os_error
from ebph.firewall.listfiles import Snapshot, UnreadableList
from ebph.signatures.modules import Module
from ebph.signatures.settings import SignatureSettings

_LARGEST_MODULE = 1 << 20


class ModuleRefused(BadInput):
    """One of the user's modules cannot be loaded. `module` says which."""

    def __init__(self, module: Module, reason: object) -> None:
        super().__init__(f"module {module.sid} cannot be loaded: {reason}")
        self.module = module


class Sources:
    """The content of the rule files and modules that the settings name.

    Without `reread`, that is what `earlier` says that they held. With `lenient`, a rule file that
    cannot be read is taken from `earlier`, or left out.
    """

    def __init__(
        self,
        settings: SignatureSettings,
        earlier: Mapping[Path, Snapshot],
        reread: bool = True,
        lenient: bool = False,
    ) -> None:
        self.files: dict[Path, Snapshot] = {}
        self.warnings: list[str] = []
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
                _check_digest(module, snapshot)
            except UnreadableList as error:
                raise ModuleRefused(module, error) from error
            self.files[module.file] = snapshot

    def content(self, path: Path) -> bytes:
        return self.files[path].content()


def _held(path: Path, earlier: Mapping[Path, Snapshot]) -> Snapshot:
    if path not in earlier:
        raise UnreadableList(f"{path} is not loaded, until it is mended and reloaded")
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
            content = file.read(_LARGEST_MODULE + 1)
    except OSError as error:
        raise UnreadableList(f"cannot read {explain_os_error(error)}") from error
    if len(content) > _LARGEST_MODULE:
        raise UnreadableList(f"{path} is over {_LARGEST_MODULE >> 20} MiB")
    return Snapshot(gzip.compress(content, mtime=0))


def _check_digest(module: Module, snapshot: Snapshot) -> None:
    digest = hashlib.sha256(snapshot.content()).hexdigest()
    if digest != module.sha256:
        raise UnreadableList(
            f"{module.file} has the SHA-256 {digest}; if you made that change, put it in sha256"
        )
