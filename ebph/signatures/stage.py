"""Choosing the signature_set to load, and the next best when that one fails.

A reload that fails changes nothing. A start or a rollback has nothing to stay with, and a bad file
must not leave the host without its firewall. So those go on without a module that is refused, then
with the last good copies of the files, and at last without signatures.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from ebph._errors import Failure
from ebph.firewall.listfiles import Snapshot
from ebph.signatures.model import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import ModuleRefused, Sources


class CatalogChoice:
    def __init__(
        self,
        settings: SignatureSettings | None,
        current: SignatureSet | None,
        reread: bool,
        lenient: bool,
    ) -> None:
        self.warnings: list[str] = []
        self._settings, self._current = settings, current
        self._reread, self._lenient = reread, lenient

    def signature_set(self, earlier: Mapping[Path, Snapshot]) -> SignatureSet | None:
        """The current one if nothing has changed, so that its workers go on undisturbed."""
        if not self._settings:
            return None
        current = self._current
        sources = Sources(self._settings, earlier, self._reread, self._lenient)
        if current and (current.settings, current.sources.files) == (self._settings, sources.files):
            current.sources = sources
            return current
        return SignatureSet(self._settings, sources)

    def settle_for_less(self, error: Failure) -> bool:
        """Returns whether there is anything left to try."""
        if not self._lenient or not self._settings:
            return False
        if isinstance(error, ModuleRefused):
            others = tuple(each for each in self._settings.modules if each != error.module)
            self._settings = dataclasses.replace(self._settings, modules=others)
            self.warnings.append(f"{error}; it is left out")
        elif self._reread:
            self._reread = False
            self.warnings.append(f"{error}; the last good copies of the signatures are used")
        else:
            self._settings = None
            self.warnings.append(f"{error}; no signature is in force")
        return True
