"""The lists, as automatic bans use them."""

import time
from collections.abc import Iterable, Sequence

from ebph._addresses import Span
from ebph.bans.enforcer import Enforcer
from ebph.firewall.entries import ListEntry, expiry_after
from ebph.firewall.filtering import Filtering


class ListEnforcer(Enforcer):
    """Makes a ban an automatic entry of the block list."""

    def __init__(self, filtering: Filtering) -> None:
        self._filtering = filtering
        self._run = filtering.background.run

    def is_filtering(self) -> bool:
        return self._filtering.is_filtering()

    def never_ban(self) -> Sequence[Span]:
        return self._filtering.ruleset.settings.never_ban

    async def is_allowed(self, prefix: Span) -> bool:
        def is_on_a_list() -> bool:
            added = self._filtering.lists.store.covering(prefix, time.time())
            is_configured = self._filtering.ruleset.allowed.covers(prefix)
            return is_configured or any(entry.list == "allow" for entry in added)

        return await self._run(is_on_a_list)

    async def allowed(self, newest: int) -> list[Span]:
        filtering = self._filtering
        added = await self._run(lambda: filtering.lists.store.newest_allowed(time.time(), newest))
        return [*filtering.ruleset.settings.allow, *added]

    async def ban(self, address: Span, reason: str, duration: int, share: float) -> float | None:
        now = time.time()
        wanted = ListEntry("block", address, reason, True, now, expiry_after(now, duration))
        (entry,) = await self._run(lambda: self._filtering.lists.add([wanted], share))
        return entry.expires

    async def still_blocked(self, addresses: Iterable[Span]) -> set[Span]:
        def read() -> set[Span]:
            entries = (self._filtering.lists.store.get("block", each) for each in addresses)
            return {entry.prefix for entry in entries if entry and entry.is_in_force(time.time())}

        return await self._run(read)
