"""Changing the settings of a running daemon: verifying all, and then putting all in force."""

import asyncio
import contextlib
import os
from collections.abc import Iterator

from ebph._background import Background
from ebph.config.schema import Config, Section
from ebph.daemon.features import SCHEMA, read_config
from ebph.daemon.trial import ROLLED_BACK, Trial
from ebph.events.types import RolledBack
from ebph.feature import Cause, Context, FailedInForce


class Reloader:
    """Holds the configuration in force, and makes one change at a time."""

    def __init__(self, context: Context, config: Config, background: Background) -> None:
        self.config = config
        self.lock = asyncio.Lock()
        self.trial = Trial(context.paths.state, lambda: background.spawn(self._roll_back()))
        self._context = context

    async def start(self) -> None:
        earlier = self.trial.settings_instead_of(self.config)
        cause = Cause(is_start=True, rolls_back=bool(earlier), caller=os.getpid())
        if failure := await self._apply(earlier or self.config, cause):
            raise failure
        if earlier:
            self._context.events.write(RolledBack(), ROLLED_BACK, "WARNING")
        await self._tell_confirmed()

    async def reload(
        self, caller: int | None = None, confirm_within: float | None = None
    ) -> list[str]:
        """Reloads the file, and returns the keys that changed. A trial under way goes on."""
        config = await asyncio.to_thread(read_config, self._context.options)
        async with self.lock:
            old = self.config
            async with self.trial.covering(config, old, confirm_within) as begins_trial:
                cause = Cause(is_reload=True, begins_trial=begins_trial, caller=caller)
                failure = await self._apply(config, cause)
            if not self.trial.confirm_by():
                await self._tell_confirmed()
            if failure:
                raise failure
            return [key for key in config if config[key] != old[key]]

    async def set(self, key: str, value: object, caller: int) -> None:
        async with self.lock:
            config = await asyncio.to_thread(SCHEMA.with_value, self.config, key, value)
            if failure := await self._apply(config, Cause(caller=caller)):
                raise failure

    async def confirm(self) -> None:
        async with self.lock:
            await self.trial.confirm()
            await self._tell_confirmed()

    async def _tell_confirmed(self) -> None:
        for feature in self._context.features:
            await feature.confirmed()

    async def _roll_back(self) -> None:
        events = self._context.events
        while True:
            async with self.lock:
                if not (earlier := self.trial.overdue()):
                    return
                try:
                    if failure := await self._apply(earlier, Cause(rolls_back=True)):
                        raise failure
                except Exception as error:  # Whatever it is, someone may be locked out.
                    events.repeated_warning("rollback", f"Cannot roll back yet: {error}")
                else:
                    self.trial.note_rollback()
                    events.write(RolledBack(), ROLLED_BACK, "WARNING")
            await asyncio.sleep(1)

    async def _apply(self, config: Config, cause: Cause) -> FailedInForce | None:
        """Has every feature verify its settings, and then puts them in force.

        If one feature fails to commit, those after it in the list stay as they were. A failure that
        comes with the settings in force stops nothing, and is returned.
        """
        failures: list[FailedInForce] = []

        @contextlib.contextmanager
        def noting_commit(section: type[Section]) -> Iterator[None]:
            try:
                yield
            except FailedInForce as failure:
                failures.append(failure)
            self.config = {**self.config, **SCHEMA.owned_by(section, config)}

        async with contextlib.AsyncExitStack() as changes:
            for feature in reversed(self._context.features):
                changes.enter_context(noting_commit(feature.settings))
                settings = SCHEMA.build(config, feature.settings)
                await changes.enter_async_context(feature.change(settings, cause))
        return failures[0] if failures else None
