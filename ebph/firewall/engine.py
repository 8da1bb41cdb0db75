"""The filter while it is switched on: its maps, the rule set in force, and where it is attached."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ebph._errors import Failure, explain_os_error
from ebph.firewall import interfaces
from ebph.firewall.interfaces import Attachment
from ebph.firewall.rules import Rule
from ebph.firewall.ruleset import Settings
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import OUTCOMES, FilterMaps, Image, Programs, compile_filter
from ebph.signatures.inspector import Inspector
from ebph.signatures.signature_set import SignatureSet

LOSSES = {
    "lost_flows": const.LOST_FLOWS,
    "lost_fragments": const.LOST_FRAGMENTS,
    "lost_offenders": const.LOST_OFFENDERS,
}


class Loaded(NamedTuple):
    """Verified by the kernel, and ready to be switched to."""

    programs: Programs
    inspector: Inspector | None


class Engine:
    def __init__(self, cache: Path, pins: Path) -> None:
        self.maps = FilterMaps(compile_filter(cache), pins)
        self.attachments: list[Attachment] = []
        self.inspector: Inspector | None = None
        self.replaced_inspectors: list[Inspector] = []  # for whoever reads their last findings
        self._cache = cache
        self._pins = pins
        self._settings = Settings()
        self._programs: Programs | None = None
        self._earlier_counts: dict[tuple[Rule, int], tuple[int, int]] = {}

    def load(self, image: Image, signature_set: SignatureSet | None) -> Loaded:
        """Changes nothing that is in force."""
        try:
            programs = Programs(self.maps, image)
        except OSError as error:
            raise Failure(f"the kernel refused the rules: {explain_os_error(error)}") from error
        if not signature_set or not signature_set.signatures:
            return Loaded(programs, None)
        if self.inspector and self.inspector.signature_set is signature_set:
            return Loaded(programs, self.inspector)
        try:
            return Loaded(
                programs, Inspector(signature_set, self.maps, self._cache, self.inspector)
            )
        except BaseException:
            programs.close()
            raise

    def switch_to(self, settings: Settings, loaded: Loaded) -> None:
        """For a moment the new selector feeds the old chain, which misses no packet that both the
        old and the new signatures match."""
        programs, inspector = loaded
        self._attach(settings, programs)
        self.maps.set_chain(inspector.chain.program if inspector else None)
        counts = zip(_numbered(self._settings.rules), self.rule_counts(), strict=True)
        self._earlier_counts = dict(counts)
        if self._programs:
            self._programs.close()
        if self.inspector and self.inspector is not inspector:
            self.replaced_inspectors.append(self.inspector)
        self._settings, self._programs, self.inspector = settings, programs, inspector

    def discard_unless_in_force(self, loaded: Loaded) -> None:
        if loaded.programs is not self._programs:
            loaded.programs.close()
        if loaded.inspector and loaded.inspector is not self.inspector:
            loaded.inspector.close()

    def follow_interfaces(self) -> None:
        if self._programs:
            self._attach(self._settings, self._programs)

    def _attach(self, settings: Settings, programs: Programs) -> None:
        earlier_mode = self._settings.mode if self._programs else None
        self.attachments = interfaces.attach(
            self._pins, settings.interfaces, settings.mode, programs, earlier_mode
        )

    def rule_counts(self) -> list[tuple[int, int]]:
        """A rule that a reload left as it was keeps its counts, wherever it moved."""
        earlier = (self._earlier_counts.get(key, (0, 0)) for key in _numbered(self._settings.rules))
        current = self._programs.rule_counts() if self._programs else []
        return [(a + c, b + d) for (a, b), (c, d) in zip(earlier, current, strict=True)]

    def close(self) -> None:
        """What is attached stays."""
        if self._programs:
            self._programs.close()
        for inspector in filter(None, [self.inspector, *self.replaced_inspectors]):
            inspector.close()
        self.maps.close()


def _numbered(rules: Sequence[Rule]) -> Iterator[tuple[Rule, int]]:
    """Tells apart rules that are the same."""
    seen: Counter[Rule] = Counter()
    for rule in rules:
        seen[rule] += 1
        yield rule, seen[rule]


def counters(engine: Engine | None) -> dict[str, object]:
    def read(which: int) -> int:
        return engine.maps.counter(which) if engine else 0

    totals: dict[str, dict[str, int]] = {"passed": {}, "dropped": {}}
    for number, (verdict, reason) in enumerate(OUTCOMES):
        totals["passed" if verdict == "pass" else "dropped"][reason] = read(number)
    return {**totals, **{name: read(which) for name, which in LOSSES.items()}}
