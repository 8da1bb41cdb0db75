"""Taking in other hosts' bans: who is spared, the limits, the events, and the lists' view."""

import asyncio
import contextlib
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import msgspec

from ebph._addresses import Span, parse_span
from ebph._allowances import Allowance
from ebph._times import FOREVER, SECOND, rfc3339
from ebph.bans import keys
from ebph.bans.events import BanDecision
from ebph.bans.keys import Range
from ebph.bans.reports import BanReports, MadeBan
from ebph.feature import Context
from ebph.firewall.feature import Firewall
from ebph.firewall.results import Entry
from ebph.firewall.stages import EntrySource
from ebph.fleet import streams
from ebph.fleet.ban_table import EVERYTHING, RemoteBan, RemoteBanTable, RemoteUnban, scope_from
from ebph.fleet.events import FleetBanSummary
from ebph.fleet.messages import BanBatch, SharedBan, Unreadable
from ebph.fleet.outbox import host_may_ban
from ebph.fleet.pulling import StoredMessage
from ebph.fleet.settings import FleetSettings, ServerAddress
from ebph.fleet.store import FleetStore
from ebph.kernel.network.bans import FleetMaps

_CLOCKS_DIFFER_BY = 60  # seconds, at most
_SUMMARY_SECONDS = 10
_MOST_WARNINGS = 20
_LOOKUP_SECONDS = 2
_FORGET_SECONDS = 3600
BanChange = RemoteBan | RemoteUnban


def key_of(address: str, is_order: bool) -> bytes:
    try:
        span = parse_span(address)
    except ValueError as error:
        raise Unreadable("malformed", str(error)) from error
    if span.length is None or not (host_may_ban(key := keys.of_prefix(span)) or is_order):
        raise Unreadable("malformed", f"{span} is more than a host may ban")
    return key


def _as_remote(ban: SharedBan, origin: str, stamp: float, is_order: bool) -> RemoteBan:
    expires, scope = math.inf if ban.expires is None else ban.expires, EVERYTHING
    if not is_order:
        expires = min(expires, stamp + streams.LONGEST_BAN + _CLOCKS_DIFFER_BY)
        if any(first > last for first, last in ban.ports):
            raise Unreadable("malformed", "a range of ports runs backwards")
        scope = msgspec.json.encode((sorted(set(ban.protocols)), sorted(set(ban.ports)))).decode()
    key, added = key_of(ban.address, is_order), min(ban.added, stamp)
    return RemoteBan(key, origin, is_order, ban.jail, scope, ban.reason, added, expires)


def changes_in(batch: BanBatch, stored: StoredMessage, is_order: bool) -> list[BanChange]:
    """Returns all that a message asks for, or raises Unreadable.

    A change counts from when it was made, so that a copy which is stored later changes nothing. It
    cannot claim to be newer than the message.
    """
    origin, stamp = streams.name_in(stored.subject), stored.time
    return [
        *(_as_remote(ban, origin, stamp, is_order) for ban in batch.bans),
        *(
            RemoteUnban(
                key_of(e.address, is_order),
                origin,
                is_order,
                e.jail,
                e.anyones and is_order,
                min(e.time, stamp),
            )
            for e in batch.unbans
        ),
    ]


def _addresses_of(servers: Iterable[ServerAddress]) -> Iterator[Span]:
    for server in servers:
        with contextlib.suppress(OSError, ValueError):
            found = socket.getaddrinfo(server.host, server.port, type=socket.SOCK_STREAM)
            yield from (parse_span(str(each[4][0])) for each in found)


def _decision(ban: RemoteBan) -> BanDecision:
    decision = BanDecision(address=keys.as_text(ban.key), source="fleet", origin=ban.origin)
    decision.ports = scope_from(ban.scope).describe()
    return decision


def _reason_of(ban: RemoteBan) -> str:
    return ban.reason or ("blocked by an administrator" if ban.is_order else "blocked by a command")


def _entry(ban: RemoteBan) -> Entry:
    return Entry(
        "block",
        keys.as_text(ban.key),
        "fleet",
        reason=_reason_of(ban),
        added=rfc3339(ban.added),
        expires=None if math.isinf(ban.expires) else rfc3339(ban.expires),
        jail=ban.jail or None,
        ports=scope_from(ban.scope).describe(),
        origin=ban.origin,
    )


class FleetBans(EntrySource):
    """Puts other hosts' bans in force, except on whom this host spares."""

    def __init__(
        self, context: Context, store: FleetStore, ignored: Callable[[], list[Range]]
    ) -> None:
        self.maps = FleetMaps(context.feature(Firewall).filtering.clear_cache)
        self.table = RemoteBanTable(store, self.maps)
        self.settings = FleetSettings()
        self.revoked_before: dict[str, float] = {}  # by host, a time
        self.servers = context.bans.fleet_servers
        self.is_catching_up = False  # Some of what it then takes ends a moment later.
        self.spared = 0
        self.refused = 0
        self._store = store
        self._events = context.events
        self._ignored = ignored
        self._exemptions = context.bans.new_exemptions()
        self._lookup: asyncio.Future[set[Span]] | None = None
        self._unchecked: set[Range] = set()  # newly spared, and perhaps still banned
        self._forget_at = 0.0
        self._surveying = asyncio.Lock()
        # The jails' events must not be crowded out by those of a thousand other hosts.
        self._reports, self._allowance = BanReports(context.events), Allowance(200, interval=1)
        self._unreported, self._summary_at = Counter[bool](), 0.0  # by whether they were spared

    def is_revoked(self, host: str) -> bool:
        return self.revoked_before.get(host) == math.inf

    async def find_servers(self) -> None:
        """Spares the servers, or a host could cut the others off before it is revoked."""
        servers = self.settings.servers
        if not self._lookup or self._lookup.done():
            finding = asyncio.to_thread(lambda: set(_addresses_of(servers)))
            self._lookup = asyncio.ensure_future(finding)
        if (await asyncio.wait([self._lookup], timeout=_LOOKUP_SECONDS))[0]:
            self.servers.update(self._lookup.result())
        await self.survey()

    async def survey(self) -> None:
        """Finds who is spared now, and lifts the bans that turn out to be wrong."""
        others = dict.fromkeys(self._ignored(), "ignored by a jail of this host")
        async with self._surveying:
            self._unchecked |= await self._exemptions.refresh(others) or set()
            spared, newly = self._exemptions.latest, list(self._unchecked)

            def lift() -> list[RemoteBan]:
                self.table.remove(found := self.table.spared_by(spared, newly))
                return found

            lifted = await self._store.run(lift) if newly else []
            self._unchecked.clear()
        self.spared += len(lifted)
        for ban in lifted[:_MOST_WARNINGS]:
            why = f"it is {spared.reason(ban.key)}"
            self._events.warning(f"{ban.origin}'s ban on {keys.as_text(ban.key)} is lifted: {why}")

    async def tend(self) -> None:
        await self._store.run(self.table.sweep)
        if self._exemptions.is_stale or self._unchecked:
            await self.survey()
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_SECONDS
            await self._store.run(self.table.forget_lifted, time.time() - 2 * streams.LONGEST_BAN)
        if self._unreported.total() and time.monotonic() >= self._summary_at:
            summary = FleetBanSummary(self._unreported[False], self._unreported[True])
            self._unreported, self._summary_at = Counter(), time.monotonic() + _SUMMARY_SECONDS
            message = f"{summary.count} more bans came from the fleet"
            self._events.write(summary, f"{message}, and {summary.spared} more were withheld")

    def apply(self, changes: Iterable[BanChange]) -> None:
        """Makes the changes in order, in the store's thread."""
        for is_ban, run in groupby(changes, key=lambda each: isinstance(each, RemoteBan)):
            if is_ban:
                self._add([each for each in run if isinstance(each, RemoteBan)])
                continue
            for unban in run:
                assert isinstance(unban, RemoteUnban)
                if unban.anyones:
                    self.end(keys.as_span(unban.key), before=unban.time)
                else:
                    self.table.unban(unban)

    def _add(self, bans: list[RemoteBan]) -> None:
        now, spared, admitted = time.time(), self._exemptions.latest, list[RemoteBan]()
        for ban in bans:
            is_revoked = not ban.is_order and ban.added < self.revoked_before.get(ban.origin, 0)
            if is_revoked or (ban.expires <= now and not ban.is_order):
                continue
            if ban.expires <= now or not (kind := spared.reason(ban.key)):
                admitted.append(ban)  # An order that has ended may still shorten an earlier one.
                continue
            self.spared += 1
            if self._may_report(is_spared=True):
                self._reports.withheld(_decision(ban), f"it is {kind}", spared=True)
        if not admitted:
            return
        added, refused = self.table.add(admitted, self.settings.max_bans_per_host)
        # A survey is too slow to come before each ban, so one comes soon after.
        self._exemptions.mark_stale()
        for ban in added:
            if ban.expires > now and self._may_report(is_spared=False):
                self._reports.banned(_as_made(ban))
        for (origin, reason), count in refused.items() if self.settings.max_bans_per_host else ():
            self.refused += count
            self._events.crowding.note("bans", f"the host {origin}", None, count)
            self._events.repeated_warning(reason, f"Some bans of {origin} are not taken: {reason}")

    def _may_report(self, is_spared: bool) -> bool:
        has_room = not self.is_catching_up and self._allowance.take()
        self._unreported[is_spared] += not has_room
        return has_room

    async def listed(self, newest: int | None) -> list[Entry]:
        bans = await self._store.run(self.table.in_force, newest)
        return await asyncio.to_thread(lambda: list(map(_entry, bans)))

    async def covering(self, span: Span) -> list[Entry]:
        return list(map(_entry, await self._store.run(self.table.covering, keys.range_of(span))))

    async def lift(self, spans: Sequence[Span]) -> Mapping[Span, list[Entry]]:
        return await self._store.run(lambda: {s: found for s in spans if (found := self.end(s))})

    def end(self, span: Span, before: float = math.inf) -> list[Entry]:
        """Ends the bans that cover the span. As on one host, a block needs its own prefix."""
        own = keys.of_prefix(span)
        bans = self.table.covering(keys.range_of(span))
        bans = [b for b in bans if (b.key == own or not b.is_order) and b.added <= before]
        if bans:
            self.table.note_lifted((ban.key, ban.added) for ban in bans)
            self.table.remove(bans)
        return list(map(_entry, bans))

    async def count_blocked(self) -> int:
        return self.table.size


def _as_made(ban: RemoteBan) -> MadeBan:
    decision, reason = _decision(ban), f"{_reason_of(ban)}, on {ban.origin}"
    if math.isinf(ban.expires):
        return MadeBan(decision, reason, FOREVER, None, dry_run=False)
    length = max(1, round(ban.expires - ban.added)) * SECOND
    return MadeBan(decision, reason, length, ban.expires, dry_run=False)
