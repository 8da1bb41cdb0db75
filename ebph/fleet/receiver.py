"""Reading the fleet's bans and orders from where this host left off."""

import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Mapping

from ebph._addresses import Span
from ebph.bans import keys
from ebph.events.log import EventLog
from ebph.fleet import streams
from ebph.fleet.ban_table import RemoteUnban
from ebph.fleet.bans import BanChange, FleetBans, changes_in
from ebph.fleet.drops import Drops
from ebph.fleet.events import HostRevoked
from ebph.fleet.link import FleetLink, StreamState
from ebph.fleet.messages import BanBatch, Order, Revocation, Unreadable
from ebph.fleet.orders import Orders
from ebph.fleet.pulling import StoredMessage
from ebph.fleet.store import FleetStore
from ebph.fleet.streams import BANS, ORDERS, Stream

_CLOCKS_DIFFER_BY = 600  # seconds, at most


class Receiver:
    """Applies each message, and then notes its number. One that comes twice changes nothing."""

    def __init__(
        self,
        store: FleetStore,
        events: EventLog,
        drops: Drops,
        bans: FleetBans,
        orders: Orders,
        on_order: Callable[[], None],
        unblock: Callable[[Mapping[Span, float]], Awaitable[None]],
    ) -> None:
        self.received = 0
        self._store = store
        self._events = events
        self._drops = drops
        self._bans = bans
        self._orders = orders
        self._on_order = on_order
        self._unblock = unblock
        self._places: dict[str, StreamState] = {}
        self._name = ""

    def load(self) -> None:
        self._places = self._store.fact("places", dict[str, StreamState], {})
        for stamp, revocation in self._orders.of_type(Revocation):
            self._revoke(revocation, stamp)

    def _revoke(self, revocation: Revocation, stamp: float) -> int:
        """What a host sent before it was trusted again stays revoked."""
        before = self._bans.revoked_before[revocation.id] = stamp if revocation.undo else math.inf
        return self._bans.table.revoke(revocation.id, before)

    def resume(self, stream: Stream, state: StreamState) -> None:
        """Starts over if this is not the stream that was read last."""
        place = self._places.get(stream.name)
        if not place or place.created != state.created or place.last > state.last:
            self._places[stream.name] = StreamState(state.created, 0)

    def _note_place(self, stream: Stream, last: int) -> None:
        self._places[stream.name] = self._places[stream.name]._replace(last=last)
        self._store.note("places", self._places)

    async def read_orders(self, link: FleetLink, on_caught_up: Callable[[], None]) -> None:
        self._name = link.access.name
        reading = link.read(ORDERS, self._places[ORDERS.name].last, follow=True)
        async with contextlib.aclosing(reading):
            async for batch in reading:
                for stored in batch:
                    await self._obey(stored)
                if batch:
                    await self._store.run(self._note_place, ORDERS, batch[-1].sequence)
                else:
                    on_caught_up()

    def _changes(self, batch: BanBatch, stored: StoredMessage, is_order: bool) -> list[BanChange]:
        if batch.sender == self._store.sender and streams.name_in(stored.subject) == self._name:
            return []
        try:
            changes = changes_in(batch, stored, is_order)
        except Unreadable as error:
            self._drops.note(stored.subject, error)
            return []
        self.received += len(changes)
        return changes

    async def _obey(self, stored: StoredMessage) -> None:
        order: Order | None = self._drops.read(stored, Order, ORDERS)
        if isinstance(order, BanBatch):
            changes = self._changes(order, stored, is_order=True)
            await self._store.run(self._bans.apply, changes)
            await self._unblock_everywhere(changes)
        elif order:
            stamp = min(order.time, stored.time)
            # It is noted only once it has been carried out, as the link may end at any moment.
            if isinstance(order, Revocation) and stamp > self._orders.stamp_of(order):
                count = await self._store.run(self._revoke, order, stamp)
                verb = "trusts" if order.undo else "revoked"
                message = f"{order.origin} {verb} the bans of {order.id}{' again' * order.undo}"
                self._events.write(HostRevoked(order.id, order.origin, count, order.undo), message)
            await self._orders.note(order, stamp)
            self._on_order()

    async def _unblock_everywhere(self, changes: list[BanChange]) -> None:
        table = self._bans.table
        if asked := [(e.key, e.time) for e in changes if isinstance(e, RemoteUnban) and e.anyones]:
            new = await self._store.run(lambda: [e for e in asked if not table.was_lifted(*e)])
            await self._unblock({keys.as_span(key): moment for key, moment in new})
            await self._store.run(table.note_lifted, new)

    def _take_bans(self, batch: list[StoredMessage], is_in_order: bool) -> None:
        read = ((self._drops.read(stored, BanBatch, BANS), stored) for stored in batch)
        self._bans.apply(
            change for each, stored in read if each for change in self._changes(each, stored, False)
        )
        if is_in_order:
            self._note_place(BANS, batch[-1].sequence)

    async def read_bans(self, link: FleetLink, state: StreamState) -> None:
        if not self._places[BANS.name].last and state.last:
            # A new host skips what has surely ended. Unbans are with the longest bans, so last.
            self._bans.is_catching_up = True
            for name, seconds in streams.LIFETIMES.items():
                since = time.time() - seconds - _CLOCKS_DIFFER_BY
                await self._read_bans(link, since=since, subject=f"ebph.bans.{name}.*")
            await self._store.run(self._note_place, BANS, state.last)
        self._bans.is_catching_up = False
        await self._read_bans(link)

    async def _read_bans(
        self, link: FleetLink, since: float | None = None, subject: str | None = None
    ) -> None:
        reading = link.read(BANS, self._places[BANS.name].last, since, subject, follow=not subject)
        async with contextlib.aclosing(reading):
            async for batch in reading:
                if batch:
                    await self._store.run(self._take_bans, batch, not subject)
