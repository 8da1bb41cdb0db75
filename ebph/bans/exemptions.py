"""Who is spared from every automatic ban."""

import asyncio
import bisect
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ebph._addresses import LOOPBACK, Span
from ebph.bans import keys, ssh
from ebph.bans.enforcer import Enforcer
from ebph.bans.host_network import HostNetwork
from ebph.bans.keys import Range

_SURVEY_SECONDS = 30
_MOST_ALLOWED = 10_000


class SparedRanges:
    """The spared addresses at one moment, in a form that is quick to ask."""

    def __init__(self, reasons: Mapping[Range, str]) -> None:
        self.reasons = reasons
        self.ranges = keys.merged(reasons)
        self._firsts, self._lasts = ([r[end].to_bytes(16) for r in self.ranges] for end in (0, 1))

    def reason(self, key: bytes) -> str | None:
        """Returns why some address under this key is spared, if one is."""
        first = last = key[:16]
        if key[16] < 128:
            first, last = (end.to_bytes(16) for end in keys.as_range(key))
        at = bisect.bisect_left(self._lasts, first)
        if at == len(self._lasts) or self._firsts[at] > last:
            return None
        low, high = keys.as_range(key)
        return next(why for (a, b), why in self.reasons.items() if a <= high and low <= b)


class Exemptions:
    """Finds the addresses that no automatic ban may block.

    They are the host itself, its gateways and resolvers, SSH clients, the fleet's servers,
    never_ban and the allow lists. A survey takes milliseconds. A ban that cannot wait for one is
    checked against `latest`, and is lifted if the next `refresh` shows that it was wrong.
    """

    def __init__(self, root: Path, enforcer: Enforcer, fleet_servers: Iterable[Span] = ()) -> None:
        self.latest = SparedRanges({})
        self._root = root
        self._enforcer = enforcer
        self._fleet_servers = fleet_servers
        self._stale_at = 0.0

    async def survey(self) -> dict[Span, str]:
        """Returns the spared addresses that are on no allow list, each with the reason."""
        network = await asyncio.to_thread(HostNetwork.survey, self._root)
        clients = (login.client for login in await asyncio.to_thread(ssh.open_logins))
        return (
            dict.fromkeys(self._fleet_servers, "a server of the fleet")
            | network.vital(self._enforcer.never_ban())
            | dict.fromkeys(clients, "an SSH client that is logged in")
            | dict.fromkeys(LOOPBACK, "an address of this host")
        )

    async def reason(self, address: Span, surveyed: Mapping[Span, str]) -> str | None:
        """Returns why the address is spared, if it is, going by a `survey` and the allow lists."""
        if kind := next((kind for span, kind in surveyed.items() if span.covers(address)), None):
            return kind
        return "on the allow list" if await self._enforcer.is_allowed(address) else None

    @property
    def is_stale(self) -> bool:
        return time.monotonic() >= self._stale_at

    def mark_stale(self) -> None:
        self._stale_at = 0

    async def refresh(self, others: Mapping[Range, str]) -> set[Range] | None:
        """Brings `latest` up to date, with `others` in it too.

        Returns the ranges that are newly spared, or None if nothing at all has changed.
        """
        self._stale_at = time.monotonic() + _SURVEY_SECONDS
        allowed = dict.fromkeys(await self._enforcer.allowed(_MOST_ALLOWED), "on the allow list")
        spans = allowed | await self.survey()
        reasons = {**others, **{keys.range_of(span): why for span, why in spans.items()}}
        if reasons == (earlier := self.latest.reasons):
            return None
        self.latest = SparedRanges(reasons)
        return reasons.keys() - earlier.keys()
