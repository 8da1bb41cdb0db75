"""The filter while it is switched on: its maps, the rule set in force, and where it is attached."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ebph._errors import Failure, explain_os_error
from ebph.firewall import interfaces
from ebph.firewall.offloads import Offloads
from ebph.firewall.rules import Rule
from ebph.firewall.settings import FirewallSettings
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import OUTCOMES, FilterMaps, Image, Programs, compile_filter

_LOSSES = {
    "lost_flows": const.LOST_FLOWS,
    "lost_fragments": const.LOST_FRAGMENTS,
    "lost_offenders": const.LOST_OFFENDERS,
}


class Engine:
    """Holds the filter's maps and programs, and keeps the programs attached to the interfaces."""

    def __init__(self, cache: Path, pins: Path) -> None:
        self.maps = FilterMaps(compile_filter(cache), pins)
        self.attached = interfaces.Attached([], Offloads())
        self._pins = pins
        self._settings = FirewallSettings()
        self._programs: Programs | None = None
        self._earlier_counts: dict[tuple[Rule, int], tuple[int, int]] = {}

    def load(self, image: Image) -> Programs:
        """Has the kernel verify a rule set, and changes nothing that is in force."""
        try:
            return Programs(self.maps, image)
        except OSError as error:
            raise Failure(f"the kernel refused the rules: {explain_os_error(error)}") from error

    def switch_to(self, settings: FirewallSettings, programs: Programs) -> None:
        self._attach(settings, programs)
        counts = zip(_numbered(self._settings.rules), self.rule_counts(), strict=True)
        self._earlier_counts = dict(counts)
        if self._programs:
            self._programs.close()
        self._settings, self._programs = settings, programs

    def discard_unless_in_force(self, programs: Programs) -> None:
        if programs is not self._programs:
            programs.close()

    def follow_interfaces(self) -> None:
        if self._programs:
            self._attach(self._settings, self._programs)

    def _attach(self, settings: FirewallSettings, programs: Programs) -> None:
        earlier_mode = self._settings.mode if self._programs else None
        self.attached = interfaces.attach(
            self._pins, settings.interfaces, settings.mode, programs, earlier_mode
        )

    def rule_counts(self) -> list[tuple[int, int]]:
        """Returns how many packets each rule matched, and how many of those it dropped.

        A rule that a reload left as it was keeps its counts, wherever it moved.
        """
        earlier = (self._earlier_counts.get(key, (0, 0)) for key in _numbered(self._settings.rules))
        current = self._programs.rule_counts() if self._programs else []
        return [(a + c, b + d) for (a, b), (c, d) in zip(earlier, current, strict=True)]

    def close(self) -> None:
        """Closes the descriptors. What is attached stays."""
        if self._programs:
            self._programs.close()
        self.maps.close()


def _numbered(rules: Sequence[Rule]) -> Iterator[tuple[Rule, int]]:
    """Yields each rule with a number that tells it apart from rules that are the same."""
    seen: Counter[Rule] = Counter()
    for rule in rules:
        seen[rule] += 1
        yield rule, seen[rule]


def packet_counts(maps: FilterMaps | None) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the packets that passed and those that were dropped, each by reason."""
    passed, dropped = dict[str, int](), dict[str, int]()
    for number, (verdict, reason) in enumerate(OUTCOMES):
        (passed if verdict == "pass" else dropped)[reason] = maps.counter(number) if maps else 0
    return passed, dropped


def loss_counts(maps: FilterMaps | None) -> dict[str, int]:
    counts = {name: maps.counter(which) if maps else 0 for name, which in _LOSSES.items()}
    return counts | {"lost_victims": maps.floods.lost_victims() if maps and maps.floods else 0}
