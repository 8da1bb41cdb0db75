"""The firewall's settings, and compiling them with their list files into what the kernel runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from ebph._addresses import Span
from ebph._errors import BadInput
from ebph.bans.host_network import HostNetwork
from ebph.bans.ssh import Login
from ebph.firewall.classifier import append_rules
from ebph.firewall.hashed import append_buckets
from ebph.firewall.listfiles import Snapshot, UnreadableList
from ebph.firewall.lockout import Sparing
from ebph.firewall.rule_checks import check_rules
from ebph.firewall.rules import Rule
from ebph.firewall.spans import SpanSet
from ebph.firewall.trie import append_trie
from ebph.kernel.loader.layout import const
from ebph.kernel.network.bans import JailScope, jail_table
from ebph.kernel.network.floods import SPREADINGS, VECTORS, FloodLimits
from ebph.kernel.network.packet_filter import Image
from ebph.signatures.lockout import check_signatures
from ebph.signatures.model import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.tables import append_selector

MOST_FILE_ENTRIES = 5_000_000
_BAD_LINES_SHOWN = 20
_MOST_BAD_LINES = 100_000


@dataclass(frozen=True)
class Settings:
    interfaces: tuple[str, ...] = ()
    mode: str = "auto"
    policy: str = "pass"
    allow: tuple[Span, ...] = ()
    allow_files: tuple[Path, ...] = ()
    block: tuple[Span, ...] = ()
    block_files: tuple[Path, ...] = ()
    never_ban: tuple[Span, ...] = ()
    rules: tuple[Rule, ...] = ()
    jails: tuple[JailScope, ...] = ()
    flood: FloodLimits | None = None
    spread: tuple[int, tuple[int, ...]] | None = None  # how, and over which CPUs
    signatures: SignatureSettings | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any], jails: tuple[JailScope, ...] = ()) -> Self:
        names = {each.name for each in fields(cls)} - {"jails", "flood", "spread", "signatures"}
        cpus = config["flood.spread_over"]
        keys = (each.name for each in fields(SignatureSettings))
        signatures = SignatureSettings(**{name: config[f"signatures.{name}"] for name in keys})
        return cls(
            **{name: config[f"firewall.{name}"] for name in names},
            jails=jails,
            flood=_flood_limits(config) if config["flood.enabled"] else None,
            spread=(SPREADINGS.index(config["flood.spread_by"]), cpus) if cpus else None,
            signatures=signatures if signatures.is_on else None,
        )

    @property
    def paths(self) -> set[Path]:
        """Of every file that they name."""
        return {
            *self.allow_files,
            *self.block_files,
            *(self.signatures.paths if self.signatures else ()),
        }


def _flood_limits(config: Mapping[str, Any]) -> FloodLimits:
    others = ("source_limit", "gray_time_low", "gray_time_high", "block_time", "dry_run")
    by_vector = tuple(config[f"flood.{vector}_limit"] for vector in VECTORS)
    return FloodLimits(by_vector, *(config[f"flood.{name}"] for name in others))


@dataclass
class Ruleset:
    """What was compiled, and from what."""

    settings: Settings
    network: HostNetwork = field(default_factory=HostNetwork)
    logins: Set[Login] = frozenset()
    files: dict[Path, Snapshot] = field(default_factory=dict)
    file_sizes: dict[Path, int] = field(default_factory=dict)
    spared: dict[Span, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    allowed: SpanSet = field(default_factory=lambda: SpanSet([]))
    blocked: Sequence[SpanSet] = ()
    signature_set: SignatureSet | None = None

    def blocks(self, span: Span) -> bool:
        """Any of it."""
        return any(spans.overlaps(span) for spans in self.blocked)

    def spares_the_same_in(self, other: HostNetwork) -> bool:
        before, now = self.network.everything(), other.everything()
        return not any(map(self.blocks, now - before)) and not (before - now) & self.spared.keys()


def compile_ruleset(
    settings: Settings,
    network: HostNetwork,
    logins: Set[Login],
    earlier_files: Mapping[Path, Snapshot],
    reread: bool = True,
    signature_set: SignatureSet | None = None,
) -> tuple[Ruleset, Image]:
    """A file that is unreadable or yields nothing is taken from `earlier_files`.

    Without `reread`, they all are.
    """
    ruleset, image = Ruleset(settings, network, logins), Image()
    reader = _FileReader(ruleset, earlier_files, reread)
    allowed = SpanSet([*settings.allow, *reader.spans(settings.allow_files)])
    sparing = Sparing(network, logins, settings.never_ban)
    blocked = sparing.own_list(settings.block)
    blocked_by_files = sparing.published_lists(reader.spans(settings.block_files))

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
    _append_later_stages(image, settings)

    ruleset.allowed, ruleset.blocked = allowed, (blocked, blocked_by_files)
    ruleset.spared = sparing.spared
    ruleset.warnings += sparing.warnings
    exposed = [login for login in logins if not allowed.overlaps(login.client)]
    ruleset.warnings += check_rules(settings.rules, settings.policy, settings.interfaces, exposed)
    if signature_set:
        ruleset.signature_set, ruleset.files = (
            signature_set,
            ruleset.files | signature_set.sources.files,
        )
        ruleset.warnings += check_signatures(signature_set, exposed)
        if signature_set.signatures:
            append_selector(image, signature_set)
    return ruleset, image


def _append_later_stages(image: Image, settings: Settings) -> None:
    words, parameters = image.words, image.parameters
    if settings.jails:
        parameters[const.JAIL_TABLE], parameters[const.JAIL_COUNT] = len(words), len(settings.jails)
        words += jail_table(settings.jails)
    if settings.flood:
        parameters[const.FLOOD_TABLE] = len(words)
        parameters[const.FLOOD_DROPS] = not settings.flood.dry_run
        words.extend(settings.flood.words())
    if settings.spread:
        parameters[const.SPREAD_BY], image.spread_cpus = settings.spread
        parameters[const.SPREAD_TABLE] = len(words)
        parameters[const.SPREAD_COUNT] = len(image.spread_cpus)
        words.extend(image.spread_cpus)


def _append_list(image: Image, roots: int, spans: SpanSet) -> None:
    words, parameters = image.words, image.parameters
    buckets, firsts, lasts = append_buckets(words, spans.firsts[4], spans.lasts[4])
    parameters[roots + const.BUCKETS_AFTER_ROOT] = buckets
    parameters[roots] = append_trie(words, 4, firsts, lasts)
    parameters[roots + 1] = append_trie(words, 6, spans.firsts[6], spans.lasts[6])


class _FileReader:
    def __init__(self, ruleset: Ruleset, earlier: Mapping[Path, Snapshot], reread: bool) -> None:
        self._ruleset = ruleset
        self._earlier = earlier
        self._reread = reread

    def spans(self, paths: Sequence[Path]) -> Iterator[tuple[int, int, int]]:
        for path in paths:
            try:
                self._ruleset.file_sizes[path] = 0
                if not self._reread and path not in self._earlier:
                    raise UnreadableList(f"{path} is not loaded; mend it, and reload")
                snapshot = Snapshot.take(path) if self._reread else self._earlier[path]
                yield from self._read(path, snapshot)
            except UnreadableList as error:
                if earlier := self._earlier.get(path):
                    self._ruleset.warnings.append(f"{error}; its earlier entries stay")
                    yield from self._read(path, earlier, complain=False)
                else:
                    self._ruleset.warnings.append(str(error))

    def _read(
        self, path: Path, snapshot: Snapshot, complain: bool = True
    ) -> Iterable[tuple[int, int, int]]:
        warnings, bad_lines = self._ruleset.warnings, 0

        def note_bad_line(line: int, problem: str) -> None:
            nonlocal bad_lines
            bad_lines += complain
            if complain and bad_lines <= _BAD_LINES_SHOWN:
                warnings.append(f"{path}:{line}: {problem}")
            if bad_lines > _MOST_BAD_LINES and not size:
                raise UnreadableList(f"{path} is not an address list")

        size, room = 0, MOST_FILE_ENTRIES - sum(self._ruleset.file_sizes.values())
        for size, entry in enumerate(snapshot.entries(note_bad_line), 1):
            if size > room:
                raise BadInput(f"with {path}, the list files hold over {MOST_FILE_ENTRIES} entries")
            yield entry[:3]
        if bad_lines > _BAD_LINES_SHOWN:
            warnings.append(f"{path}: {bad_lines - _BAD_LINES_SHOWN} more lines have problems")
        if not size:
            raise UnreadableList(f"{path} yields no entry")
        self._ruleset.files[path], self._ruleset.file_sizes[path] = snapshot, size
