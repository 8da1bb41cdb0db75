"""The filter while it is switched on: its maps, the rule set in force, and where it is attached."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ebph._errors import Failure, explain_os_error
from ebph.firewall import interfaces
from ebph.firewall.interfaces import Attachment
from ebph.firewall.rules import Rule
from ebph.firewall.ruleset import Settings
from ebph.kernel.layout import const
from ebph.kernel.objects import CompiledObject
from ebph.kernel.packet_filter import OUTCOMES, FilterMaps, Image, Programs

LOSSES = {
    "lost_flows": const.LOST_FLOWS,
    "lost_fragments": const.LOST_FRAGMENTS,
    "lost_offenders": const.LOST_OFFENDERS,
}


class Engine:
    def __init__(self, code: CompiledObject, pins: Path) -> None:
        self.maps = FilterMaps(code, pins)
        self.attachments: list[Attachment] = []
        self._pins = pins
        self._settings = Settings()
        self._programs: Programs | None = None
        self._earlier_counts: dict[tuple[Rule, int], tuple[int, int]] = {}

    def load(self, image: Image) -> Programs:
        """Changes nothing that is in force."""
        try:
            return Programs(self.maps, image)
        except OSError as error:
            raise Failure(f"the kernel refused the rules: {explain_os_error(error)}") from error

    def switch_to(self, settings: Settings, programs: Programs) -> None:
        self._attach(settings, programs)
        counts = zip(_numbered(self._settings.rules), self.rule_counts(), strict=True)
        self._earlier_counts = dict(counts)
        if self._programs:
            self._programs.close()
        self._settings, self._programs = settings, programs

    def runs(self, programs: Programs) -> bool:
        return programs is self._programs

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
