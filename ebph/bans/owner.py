"""The one owner of automatic bans, which every source of them asks."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ebph._addresses import Span, parse_address
from ebph._errors import Failure
from ebph._times import FOREVER, SECOND
from ebph.bans import keys
from ebph.bans.enforcer import Enforcer
from ebph.bans.events import BanDecision, Banned
from ebph.bans.exemptions import Exemptions
from ebph.bans.reports import BanReports, MadeBan
from ebph.bans.sharing import BanListener, NewBan
from ebph.events.log import EventLog

# Each source has this share of the queue and of every round, so that none can hold up another.
MOST_WAITING = 1000
_A_ROUND = 20
_BETWEEN_ROUNDS = 0.1
# Of the block list. Anyone can forge a signature's packets, and commands must always find room.
_SHARES, _LARGEST_SHARE = {"signature": 0.8}, 0.9


class Terms(NamedTuple):
    """How long a ban lasts and whether it is a dry run, by its source's settings."""

    duration: int
    dry_run: bool


class Quota(NamedTuple):
    """The most addresses that may be banned at a time for one owner, such as one program."""

    owner: Hashable
    most: int
    refusal: str


@dataclass(frozen=True)
class BanRequest:
    """A source's wish to ban one address."""

    decision: BanDecision
    reason: str
    # It is asked when the request's turn comes, and gives None if the ban is no longer wanted.
    terms: Callable[[], Terms | None]
    # A request for the same case is ignored for so many seconds after a decision.
    case: Hashable
    quiet_after_ban: float
    quiet_otherwise: float
    quota: Quota | None = None


class Bans:
    """Decides who is spared, queues and limits bans, and writes their events.

    Most sources call `request`. A jail must ban within a millisecond, and by the thousand, so it
    asks `admits` in place of waiting, keeps its bans in a table of its own, and uses `reports`.
    """

    def __init__(self, root: Path, events: EventLog) -> None:
        self.reports = BanReports(events)
        self.lost: Counter[str] = Counter()  # by source, for lack of room in the queue
        self.fleet_servers: set[Span] = set()
        self.listener: BanListener | None = None
        self._root = root
        self._waiting: defaultdict[str, dict[Hashable, BanRequest]] = defaultdict(dict)
        self._quiet_until: dict[tuple[str, Hashable], float] = {}
        self._banned: dict[Hashable, set[Span]] = {}  # by a quota's owner
        self._worker: asyncio.Task[None] | None = None
        self._is_closed = False
        events.count_from_zero(Banned)

    def enforce_with(self, enforcer: Enforcer) -> None:
        """Takes the firewall's lists, which it gives before any feature can ask for a ban."""
        self._enforcer = enforcer
        self.exemptions = self.new_exemptions()

    def new_exemptions(self) -> Exemptions:
        """Returns exemptions for a feature that refreshes them at its own pace."""
        return Exemptions(self._root, self._enforcer, self.fleet_servers)

    def admits(self, key: bytes, jail: str) -> bool:
        """Returns whether the jail may ban this prefix now, and reports it if not."""
        if kind := self.exemptions.latest.reason(key):
            decision = BanDecision(address=keys.as_text(key), source="jail", jail=jail)
            self.reports.withheld(decision, f"it is {kind}", spared=True)
        return not kind

    def request(self, request: BanRequest) -> bool:
        """Queues the ban, unless it is a repeat. Returns False if the source's share is full."""
        source = request.decision.source
        waiting = self._waiting[source]
        is_quiet = self._quiet_until.get((source, request.case), 0) > time.monotonic()
        if self._is_closed or is_quiet or request.case in waiting:
            return True
        if len(waiting) >= MOST_WAITING:
            self.lost[source] += 1
            return False
        waiting[request.case] = request
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return True

    async def _work(self) -> None:
        while batch := self._next_round():
            try:
                surveyed = await self.exemptions.survey()
            except (Failure, OSError) as error:
                for request in batch:
                    self.reports.withheld(request.decision, str(error))
            else:
                for request in batch:
                    await self._decide(request, surveyed)
            if any(self._waiting.values()):
                await asyncio.sleep(_BETWEEN_ROUNDS)

    def _next_round(self) -> list[BanRequest]:
        now = time.monotonic()
        self._quiet_until = {case: end for case, end in self._quiet_until.items() if end > now}
        batch = []
        for waiting in self._waiting.values():
            for case in [case for case, request in waiting.items() if not request.terms()]:
                del waiting[case]
            batch += [waiting.pop(case) for case in list(islice(waiting, _A_ROUND))]
        for request in batch:
            self._quiet_until[request.decision.source, request.case] = now + request.quiet_otherwise
        return batch

    async def _decide(self, request: BanRequest, surveyed: Mapping[Span, str]) -> None:
        decision, address = request.decision, parse_address(request.decision.address)
        try:
            if kind := await self.exemptions.reason(address, surveyed):
                self.reports.withheld(decision, f"it is {kind}", spared=True)
            elif terms := request.terms():
                expires = await self._ban(request, address, terms)
                made = MadeBan(decision, request.reason, terms.duration, expires, terms.dry_run)
                self.reports.banned(made)
        except (Failure, OSError) as error:
            self.reports.withheld(decision, str(error))

    async def _ban(self, request: BanRequest, address: Span, terms: Terms) -> float | None:
        """Returns when the ban ends. Raises Failure with the reason if it cannot be made."""
        if not terms.dry_run and not self._enforcer.is_filtering():
            raise Failure("no interface is filtered; set firewall.interfaces")
        if quota := request.quota:
            # A ban that was lifted, or has ended, no longer counts.
            banned = await self._enforcer.still_blocked(self._banned.get(quota.owner, ()))
            self._banned[quota.owner] = banned
            if len(banned - {address}) >= quota.most:
                raise Failure(quota.refusal)
        if terms.dry_run:
            return None if terms.duration == FOREVER else time.time() + terms.duration / SECOND
        share = _SHARES.get(request.decision.source, _LARGEST_SHARE)
        expires = await self._enforcer.ban(address, request.reason, terms.duration, share)
        if quota:
            self._banned[quota.owner].add(address)
        # A signature's ban stays here, since anyone can forge the packet that earns it.
        if self.listener and request.decision.source == "peer":
            end = math.inf if terms.duration == FOREVER else time.time() + terms.duration / SECOND
            self.listener.banned([NewBan(keys.of_prefix(address), request.reason, end)])
        quiet_until = time.monotonic() + request.quiet_after_ban
        self._quiet_until[request.decision.source, request.case] = quiet_until
        return expires

    async def close(self) -> None:
        """Decides one more round. A longer backlog is a flood of requests, and is given up."""
        self._is_closed = True
        for source, waiting in self._waiting.items():
            self._waiting[source] = dict(islice(waiting.items(), _A_ROUND))
        if self._worker:
            await self._worker
