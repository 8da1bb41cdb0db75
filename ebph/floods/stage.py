"""The floods' stage of the filter: their limits, and spreading packets over CPUs."""

from dataclasses import dataclass
from typing import Self

from ebph.firewall.stages import Build, Stage
from ebph.floods.settings import FloodSettings
from ebph.kernel.loader.layout import const
from ebph.kernel.network.floods import SPREADINGS, VECTORS, FloodLimits


@dataclass(frozen=True)
class FloodStage(Stage):
    """The flood limits and the spreading over CPUs, as a stage of the filter.

    Spreading works without detection, and so `limits` may be None.
    """

    limits: FloodLimits | None
    spread_by: str
    spread_over: tuple[int, ...]

    @classmethod
    def of(cls, settings: FloodSettings) -> Self | None:
        if not settings.enabled and not settings.spread_over:
            return None
        limits = FloodLimits(
            tuple(getattr(settings, f"{vector}_limit") for vector in VECTORS),
            settings.source_limit,
            settings.gray_time_low,
            settings.gray_time_high,
            settings.block_time,
            settings.dry_run,
            settings.answer_syns and not settings.dry_run,
        )
        return cls(limits if settings.enabled else None, settings.spread_by, settings.spread_over)

    def sends_frames_on(self) -> bool:
        return bool(self.spread_over or (self.limits and not self.limits.dry_run))

    def compile(self, build: Build) -> None:
        words, parameters = build.image.words, build.image.parameters
        if self.limits:
            parameters[const.FLOOD_TABLE] = len(words)
            parameters[const.FLOOD_DROPS] = not self.limits.dry_run
            parameters[const.ANSWERS_SYNS] = self.limits.answers_syns
            words.extend(self.limits.words())
        if self.spread_over:
            build.image.spread_cpus = self.spread_over
            parameters[const.SPREAD_BY] = SPREADINGS.index(self.spread_by)
            parameters[const.SPREAD_TABLE] = len(words)
            parameters[const.SPREAD_COUNT] = len(self.spread_over)
            words.extend(self.spread_over)
