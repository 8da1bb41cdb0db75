"""Flood detection as a feature of the daemon: its events, its status and its entries."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import asdict

from ebph._addresses import Span
from ebph._errors import Failure
from ebph.feature import Cause, Context, Feature, Method
from ebph.firewall.feature import Firewall
from ebph.firewall.results import Entry
from ebph.floods.baselines import BaselineFile
from ebph.floods.detector import FloodDetector
from ebph.floods.events import FloodEnded, FloodStarted
from ebph.floods.results import DetectorStatus, Flood, FloodsStatus, Relearning
from ebph.floods.settings import FloodSettings
from ebph.floods.stage import FloodStage
from ebph.kernel.network.floods import VECTORS, FloodLimits
from ebph.metrics import Metric, gauge

_T = TypeVar("_T")
_LOOK_SECONDS = 0.25


def _headline(flood: Flood) -> str:
    port = "" if flood.port is None else f" port {flood.port}"
    return f"{flood.vector.replace('_', '-')} flood on {flood.victim}{port}"


class Floods(Feature[FloodSettings, FloodsStatus]):
    """Follows the floods that the filter finds. The detector lives on the firewall's thread."""

    settings = FloodSettings
    events = (FloodStarted, FloodEnded)

    def __init__(self, context: Context) -> None:
        self._events = context.events
        self._file = BaselineFile(context.paths.state / "baselines.json", context.events.warning)
        self._firewall = context.feature(Firewall)
        self._filtering = self._firewall.filtering
        self._background = self._filtering.background
        self._learning_time = 0
        self._detector: FloodDetector | None = None
        self._watcher: asyncio.Future[object] | None = None
        self._firewall.entry_sources.append(self)
        self._filtering.on_switch.append(self._look)

    def methods(self) -> Iterable[Method]:
        return [Method("relearn", self.relearn, changes=True)]

    @contextlib.asynccontextmanager
    async def change(self, new: FloodSettings, cause: Cause) -> AsyncIterator[None]:
        self._firewall.propose(FloodStage, FloodStage.of(new))
        if cause.is_start and new.enabled:  # The filter then switches seconds before this exits.
            self._learning_time = new.learning_time
            self._start_watching()
        yield
        self._learning_time = new.learning_time
        self._stop_watching()
        if new.enabled and self._filtering.maps:
            await self._watch()
            self._start_watching()

    def _start_watching(self) -> None:
        self._watcher = self._background.repeat(lambda: _LOOK_SECONDS, self._watch, self._warn)

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    def _watch(self) -> asyncio.Future[None]:
        return self._background.run(self._look)

    def _warn(self, error: Exception) -> None:
        self._events.repeated_warning("floods", f"Cannot follow floods: {error}")

    @property
    def _limits(self) -> FloodLimits | None:
        stage = self._filtering.ruleset.stage(FloodStage)
        return stage.limits if stage else None

    def _look(self) -> None:
        filter_maps, limits = self._filtering.maps, self._limits
        maps = filter_maps.floods if filter_maps and limits else None
        try:
            if self._detector and self._detector.maps is not maps:
                self._dismiss(self._detector)
            if maps and limits:
                detector = self._detector = self._detector or FloodDetector(maps, self._file)
                for what, flood in detector.look(
                    self._filtering.ruleset, limits, self._learning_time
                ):
                    (self._report_start if what == "start" else self._report_end)(flood)
        except (Failure, OSError) as error:  # It must not fail a switch that has been made.
            self._warn(error)

    def _dismiss(self, detector: FloodDetector) -> None:
        self._detector = None
        detector.save()
        for attack in detector.attacks.under_way.values():
            self._report_end(attack.describe())

    def _is_dry_run(self) -> bool:
        return bool((limits := self._limits) and limits.dry_run)

    def _report_start(self, flood: Flood) -> None:
        event = FloodStarted(**asdict(flood), dry_run=self._is_dry_run(), severity=flood.priority)
        message = f"A {_headline(flood)}, at {flood.packets_per_second:,} packets a second"
        self._events.write(event, message, "WARNING")

    def _report_end(self, flood: Flood) -> None:
        event = FloodEnded(**asdict(flood), dry_run=self._is_dry_run())
        verb = "would have been" if event.dry_run else "were"
        message = f"The {_headline(flood)} is over; {flood.dropped:,} packets {verb} dropped"
        self._events.write(event, message, "WARNING")

    async def _ask(self, question: Callable[[FloodDetector], _T], otherwise: _T) -> _T:
        def answer() -> _T:
            return question(self._detector) if self._detector else otherwise

        return await self._background.run(answer) if self._detector else otherwise

    async def relearn(self) -> Relearning:
        await self._ask(FloodDetector.relearn, None)
        return Relearning(True)

    async def listed(self, newest: int | None) -> list[Entry]:
        return await self._ask(lambda detector: detector.listed(newest), [])

    async def covering(self, span: Span) -> list[Entry]:
        return await self._ask(lambda detector: detector.covering(span), [])

    async def lift(self, spans: Sequence[Span]) -> Mapping[Span, list[Entry]]:
        return await self._ask(lambda detector: {s: detector.pardon(s) for s in spans}, {})

    async def count_blocked(self) -> int:
        """Returns 0, since flood detection's own status counts the sources that it blocks."""
        return 0

    async def status(self) -> FloodsStatus:
        def read(detector: FloodDetector) -> FloodsStatus:
            floods = [attack.describe() for attack in detector.attacks.under_way.values()]
            baselines = list(detector.baselines(self._learning_time))
            return FloodsStatus(
                DetectorStatus(self._is_dry_run(), floods, *detector.sizes(), baselines)
            )

        return await self._ask(read, FloodsStatus())

    @staticmethod
    def metrics(status: FloodsStatus) -> Iterator[Metric]:
        if not (detector := status.flood):
            return
        floods, rates = dict.fromkeys(VECTORS, 0), dict.fromkeys(VECTORS, 0)
        for flood in detector.attacks:
            floods[flood.vector] += 1
            rates[flood.vector] += flood.packets_per_second
        yield gauge("floods", "Floods under way.", floods, "vector")
        yield gauge("flood_packets_per_second", "Their rate.", rates, "vector")
        sizes = {"gray": detector.gray, "blocked": detector.blocked}
        yield gauge("flood_sources", "Sources listed for flooding.", sizes, "list")

    async def close(self, restarting: bool, save: bool) -> None:
        self._stop_watching()
        await self._ask(self._dismiss, None)
