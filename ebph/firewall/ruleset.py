"""Compiling the firewall's settings, list files and stages into what the kernel runs."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from ebph._addresses import Span
from ebph._errors import BadInput
from ebph.bans.host_network import HostNetwork
from ebph.bans.ssh import Login
from ebph.firewall.classifier import append_rules
from ebph.firewall.hashed import append_buckets
from ebph.firewall.listfiles import Snapshot, UnreadableList
from ebph.firewall.lockout import Sparing
from ebph.firewall.rule_checks import check_rules
from ebph.firewall.settings import FirewallSettings
from ebph.firewall.spans import Columns, SpanSet
from ebph.firewall.stages import Build, CompiledStage, Stage
from ebph.firewall.trie import append_trie
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import Image

_T = TypeVar("_T")
MOST_FILE_ENTRIES = 5_000_000
_BAD_LINES_SHOWN = 20
_MOST_BAD_LINES = 100_000


class Recipe(NamedTuple):
    """All that the filter is compiled from, but for files and the state of the network."""

    settings: FirewallSettings = FirewallSettings()
    stages: tuple[Stage, ...] = ()

    @property
    def is_empty(self) -> bool:
        return self == Recipe()

    def paths(self) -> set[Path]:
        of_stages = (path for stage in self.stages for path in stage.paths())
        return {*self.settings.allow_files, *self.settings.block_files, *of_stages}


@dataclass
class Ruleset:
    """A compiled filter as user space knows it: what it was made from, and what came of that."""

    recipe: Recipe = field(default_factory=Recipe)
    network: HostNetwork = field(default_factory=HostNetwork)
    logins: Set[Login] = frozenset()
    files: dict[Path, Snapshot] = field(default_factory=dict)
    file_sizes: dict[Path, int] = field(default_factory=dict)
    spared: dict[Span, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    allowed: SpanSet = field(default_factory=lambda: SpanSet([]))
    blocked: Sequence[SpanSet] = ()
    compiled: Sequence[CompiledStage] = ()

    @property
    def settings(self) -> FirewallSettings:
        return self.recipe.settings

    def stage(self, type: type[_T]) -> _T | None:
        """Returns its stage of this type, or what one was compiled to."""
        every = (*self.recipe.stages, *self.compiled)
        return next((each for each in every if isinstance(each, type)), None)

    def stages_may_drop(self) -> bool:
        return any(stage.may_drop for stage in self.compiled)

    def blocks(self, span: Span) -> bool:
        """Returns whether the configured lists block any of these addresses."""
        return any(spans.overlaps(span) for spans in self.blocked)

    def spares_the_same_in(self, other: HostNetwork) -> bool:
        before, now = self.network.everything(), other.everything()
        return not any(map(self.blocks, now - before)) and not (before - now) & self.spared.keys()


def compile_ruleset(
    recipe: Recipe,
    network: HostNetwork,
    logins: Set[Login],
    earlier_files: Mapping[Path, Snapshot],
    reread: bool = True,
    is_lenient: bool = False,
) -> tuple[Ruleset, Image]:
    """Compiles a recipe into a rule set, and the image that the kernel is to load.

    A file that is unreadable or yields nothing is taken from `earlier_files`. Without `reread`,
    they all are.
    """
    settings, ruleset, image = recipe.settings, Ruleset(recipe, network, logins), Image()
    reader = _FileReader(ruleset, earlier_files, reread)
    allowed = SpanSet(settings.allow, reader.spans(settings.allow_files, "allow"))
    sparing = Sparing(network, logins, settings.never_ban)
    blocked = sparing.own_list(settings.block)
    blocked_by_files = sparing.published_lists(reader.spans(settings.block_files, "block"))

    lists = {
        const.ALLOW_ROOT: allowed,
        const.BLOCK_ROOT: blocked,
        const.FILES_ROOT: blocked_by_files,
    }
    for roots, spans in lists.items():
        _append_list(image, roots, spans)
    image.parameters[const.LISTS_DROP] = bool(blocked or blocked_by_files)
    image.parameters[const.POLICY_DROPS] = settings.policy == "drop"
    append_rules(image, settings.rules)

    ruleset.allowed, ruleset.blocked = allowed, (blocked, blocked_by_files)
    ruleset.spared = sparing.spared
    ruleset.warnings += sparing.warnings
    exposed = [login for login in logins if not allowed.overlaps(login.client)]
    ruleset.warnings += check_rules(settings.rules, settings.policy, settings.interfaces, exposed)
    build = Build(
        image, earlier_files, reread, is_lenient, exposed, ruleset.files, ruleset.warnings
    )
    ruleset.compiled = list(filter(None, (stage.compile(build) for stage in recipe.stages)))
    return ruleset, image


def _append_list(image: Image, roots: int, spans: SpanSet) -> None:
    words, parameters = image.words, image.parameters
    buckets, firsts, lasts = append_buckets(words, spans.firsts[4], spans.lasts[4])
    parameters[roots + const.BUCKETS_AFTER_ROOT] = buckets
    parameters[roots] = append_trie(words, 4, firsts, lasts)
    parameters[roots + 1] = append_trie(words, 6, spans.firsts[6], spans.lasts[6])


class _FileReader:
    """Reads the list files for one rule set, and notes their content and problems in it."""

    def __init__(self, ruleset: Ruleset, earlier: Mapping[Path, Snapshot], reread: bool) -> None:
        self._ruleset = ruleset
        self._earlier = earlier
        self._reread = reread

    def spans(self, paths: Sequence[Path], purpose: str) -> Iterator[Columns]:
        for path in paths:
            try:
                self._ruleset.file_sizes[path] = 0
                if not self._reread and path not in self._earlier:
                    raise UnreadableList(f"{path} is not loaded; mend it, and reload")
                snapshot = Snapshot.take(path) if self._reread else self._earlier[path]
                yield from self._read(path, snapshot, purpose)
            except UnreadableList as error:
                if earlier := self._earlier.get(path):
                    self._ruleset.warnings.append(f"{error}; its earlier entries stay")
                    yield from self._read(path, earlier, purpose, complain=False)
                else:
                    self._ruleset.warnings.append(str(error))

    def _read(
        self, path: Path, snapshot: Snapshot, purpose: str, complain: bool = True
    ) -> Iterator[Columns]:
        warnings, bad_lines = self._ruleset.warnings, 0

        def note_bad_line(line: int, problem: str) -> None:
            nonlocal bad_lines
            bad_lines += complain
            if complain and bad_lines <= _BAD_LINES_SHOWN:
                warnings.append(f"{path}:{line}: {problem}")
            if bad_lines > _MOST_BAD_LINES and not size:
                raise UnreadableList(f"{path} is not an address list")

        size, room = 0, MOST_FILE_ENTRIES - sum(self._ruleset.file_sizes.values())
        for columns in snapshot.columns(note_bad_line, purpose):
            if (size := size + len(columns[1])) > room:
                raise BadInput(f"with {path}, the list files hold over {MOST_FILE_ENTRIES} entries")
            yield columns
        if bad_lines > _BAD_LINES_SHOWN:
            warnings.append(f"{path}: {bad_lines - _BAD_LINES_SHOWN} more lines have problems")
        if not size:
            raise UnreadableList(f"{path} yields no entry")
        self._ruleset.files[path], self._ruleset.file_sizes[path] = snapshot, size
