"""Names in `ignoreip` that did not resolve. At boot, the daemon starts before the network."""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from ebph._background import Background
from ebph.bans.keys import Range
from ebph.jails import fail2ban_values

_FIRST_PAUSE, _LONGEST_PAUSE = 1, 60


class LateNames:
    """Retries the `ignoreip` names until they resolve, so that their addresses can be spared."""

    def __init__(self, background: Background, on_found: Callable[[], None]) -> None:
        self._background = background
        self._on_found = on_found
        self._found: dict[str, list[Range]] = {}
        self._task: asyncio.Future[object] | None = None

    def spared(self) -> dict[Range, str]:
        found = self._found
        return {each: f"{name}, in ignoreip" for name in found for each in found[name]}

    def await_names(self, names: Collection[str]) -> None:
        if self._task:
            self._task.cancel()
        self._found = {name: self._found[name] for name in names if name in self._found}
        self._task = self._background.spawn(self._keep_trying(set(names))) if names else None

    async def _keep_trying(self, names: set[str]) -> None:
        pause = _FIRST_PAUSE
        while names:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            for name in sorted(names):
                with contextlib.suppress(ValueError):
                    self._found[name] = await asyncio.to_thread(fail2ban_values.addresses, name)
                    names.remove(name)
                    self._on_found()
