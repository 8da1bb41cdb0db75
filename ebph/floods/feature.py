"""Flood detection as a part of the daemon: its events and its status."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ebph._errors import Failure
from ebph.events.log import EventLog
from ebph.firewall.feature import Filtering
from ebph.floods.baselines import BaselineFile
from ebph.floods.detector import FloodDetector

_T = TypeVar("_T")
Row = dict[str, Any]
_LOOK_SECONDS = 0.25


def headline(attack: Row) -> str:
    port = "" if attack["port"] is None else f" port {attack['port']}"
    return f"{attack['vector'].replace('_', '-')} flood on {attack['victim']}{port}"


class Flooding:
    def __init__(self, state: Path, journal: EventLog, filtering: Filtering) -> None:
        self._file = BaselineFile(state / "baselines.json", journal.warning)
        self._journal = journal
        self._filtering = filtering
        self._learning_time = 0
        self._guard: FloodDetector | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def follow_settings(self, learning_time: int) -> None:
        self._learning_time = learning_time
        await self._filtering.in_worker(self._look)
        if self._guard and (not self._watcher or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while self._guard:
            await asyncio.sleep(_LOOK_SECONDS)
            try:
                await self._filtering.in_worker(self._look)
            except (Failure, OSError) as error:
                self._journal.repeated_warning("floods", f"Cannot follow floods: {error}")

    def _current_guard(self) -> FloodDetector | None:
        """For the firewall's worker, which may have closed the maps since we last came."""
        engine = self._filtering.engine
        maps = engine.maps.floods if engine and self._filtering.ruleset.settings.flood else None
        if self._guard and self._guard.maps is not maps:
            self._dismiss(self._guard)
        if maps and not self._guard:
            self._guard = FloodDetector(maps, self._file)
        return self._guard

    def _dismiss(self, guard: FloodDetector) -> None:
        guard.save()
        for attack in guard.attacks.under_way.values():
            self._report("end", attack.describe())
        self._guard = None

    def _look(self) -> None:
        if guard := self._current_guard():
            for what, attack in guard.look(self._filtering.ruleset, self._learning_time):
                self._report(what, attack)

    def _is_dry_run(self) -> bool:
        limits = self._filtering.ruleset.settings.flood
        return bool(limits and limits.dry_run)

    def _report(self, what: str, attack: Row) -> None:
        fields = attack | {"dry_run": self._is_dry_run()}
        if what == "start":
            message = f"A {headline(attack)}, at {attack['packets_per_second']:,} packets a second"
            fields["severity"] = attack["priority"]
        else:
            verb = "would have been" if fields["dry_run"] else "were"
            message = (
                f"The {headline(attack)} is over; {attack['dropped']:,} packets {verb} dropped"
            )
        self._journal.event(f"flood_{what}", message, level="WARNING", **fields)

    async def ask(self, question: Callable[[FloodDetector], _T], otherwise: _T) -> _T:
        def answer() -> _T:
            guard = self._current_guard()
            return question(guard) if guard else otherwise

        return await self._filtering.in_worker(answer) if self._guard else otherwise

    async def status(self) -> Row | None:
        def read(guard: FloodDetector) -> Row:
            return {
                "dry_run": self._is_dry_run(),
                "attacks": [attack.describe() for attack in guard.attacks.under_way.values()],
                **guard.sizes(),
                "baselines": list(guard.baselines(self._learning_time)),
            }

        return await self.ask(read, None)

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        await self.ask(self._dismiss, None)
