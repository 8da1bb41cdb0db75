"""The signatures' stage of the filter, and the next best when it cannot be loaded.

A reload that fails changes nothing. A start or a rollback has nothing to stay with, and a bad file
must not leave the host without its firewall. So those go on without a module that is refused, then
with the last good copies of the files, and at last without signatures.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from ebph._errors import Failure
from ebph.firewall.stages import Build, CompiledStage, Stage
from ebph.kernel.network.packet_filter import FilterMaps
from ebph.signatures.fetched import FetchedModules
from ebph.signatures.inspector import Inspector
from ebph.signatures.lockout import check_signatures
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import ModuleRefused, Sources
from ebph.signatures.tables import append_selector


@dataclass
class Loader:
    """What loading needs beyond the settings. `current` is the inspector in force."""

    cache: Path
    fetched: FetchedModules
    is_replay: bool = False
    current: Inspector | None = None


class CompiledSignatures(CompiledStage):
    """A signature set and, once it is loaded, its inspector."""

    def __init__(self, signature_set: SignatureSet, loader: Loader, is_lenient: bool) -> None:
        self._is_lenient = is_lenient
        self.signature_set = signature_set
        self.inspector: Inspector | None = None
        self.may_drop = signature_set.may_drop()
        self.reads_payloads = any(
            each.contents or each.pcres or each.module for each in signature_set.signatures
        )
        self._loader = loader

    def load(self, maps: FilterMaps) -> None:
        loader, current = self._loader, self._loader.current
        if current and current.signature_set is self.signature_set:
            self.inspector = current
        elif self.signature_set.signatures:
            self.inspector = Inspector(
                self.signature_set, maps, loader.cache, current, loader.is_replay, self._is_lenient
            )

    def discard(self) -> None:
        if self.inspector and self.inspector is not self._loader.current:
            self.inspector.close()


@dataclass(frozen=True)
class SignatureStage(Stage):
    """The signatures as a stage of the filter.

    The last two fields record what a fallback has given up. The last fallback has no `settings`.
    """

    settings: SignatureSettings | None
    loader: Loader = field(compare=False)
    may_reread: bool = True
    warnings: tuple[str, ...] = ()

    def paths(self) -> Iterable[Path]:
        return self.settings.paths if self.settings else ()

    def compile(self, build: Build) -> CompiledSignatures | None:
        if not self.settings:
            build.warnings += self.warnings
            return None
        signature_set = self._read(self.settings, build)
        build.files |= signature_set.sources.files
        build.warnings += check_signatures(signature_set, build.logins)
        build.warnings += [*self.warnings, *signature_set.warnings()]
        if signature_set.signatures:
            append_selector(build.image, signature_set)
        return CompiledSignatures(signature_set, self.loader, build.is_lenient)

    def _read(self, settings: SignatureSettings, build: Build) -> SignatureSet:
        """Returns the set in force if nothing has changed, so that its workers go on."""
        rereads = build.rereads and self.may_reread
        sources = Sources(
            settings, build.earlier_files, rereads, build.is_lenient, self.loader.fetched
        )
        current = self.loader.current.signature_set if self.loader.current else None
        if current and (current.settings, current.sources.files) == (settings, sources.files):
            current.sources = sources
            return current
        return SignatureSet(settings, sources)

    def fallback(self, error: Failure, has_reread: bool) -> Stage | None:
        if not self.settings:
            return None
        if isinstance(error, ModuleRefused):
            others = tuple(each for each in self.settings.modules if each != error.module)
            lesser = replace(self, settings=structs.replace(self.settings, modules=others))
            outcome = "it is left out"
        elif has_reread and self.may_reread:
            lesser = replace(self, may_reread=False)
            outcome = "the last good copies of the signatures are used"
        else:
            lesser, outcome = replace(self, settings=None), "no signature is in force"
        return replace(lesser, warnings=(*self.warnings, f"{error}; {outcome}"))
