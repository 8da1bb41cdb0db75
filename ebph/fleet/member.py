"""A host in a fleet: its parts, and what they do while there is a link."""

import asyncio
import contextlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from ebph import __version__
from ebph._addresses import Span, parse_span
from ebph._background import Background
from ebph._errors import Failure
from ebph._times import SECOND
from ebph.bans import keys
from ebph.events.types import LoggedEvent
from ebph.feature import Context, Handlers
from ebph.firewall.feature import Firewall
from ebph.firewall.results import RemovedEntries
from ebph.fleet import acceptances, messages, offers, streams
from ebph.fleet.access import FleetAccess, read_access
from ebph.fleet.bans import FleetBans
from ebph.fleet.connection import Connection, until_one_fails
from ebph.fleet.drops import Drops
from ebph.fleet.incidents import IncidentSharing
from ebph.fleet.link import FleetLink
from ebph.fleet.messages import Answer, Heartbeat, Offer, Question, Refusal, Unreadable
from ebph.fleet.modules import ModuleSharing
from ebph.fleet.orders import Orders
from ebph.fleet.outbox import Outbox
from ebph.fleet.presence import BEATS_IN_A_SILENCE, Presence
from ebph.fleet.receiver import Receiver
from ebph.fleet.results import LinkStatus
from ebph.fleet.settings import FleetSettings
from ebph.fleet.store import FleetStore
from ebph.fleet.streams import BANS, HOSTS, ORDERS
from ebph.fleet.uptake import Uptake
from ebph.footprints.feature import Footprints
from ebph.incidents.feature import Incidents
from ebph.jails.feature import Jails
from ebph.profiles.feature import Profiles
from ebph.signatures.feature import Signatures

_TICK = 1  # seconds, like the next
_GOODBYE = 1
_LARGEST_QUESTION = 4096


class Member:
    """Is made once there are servers to join, and only then is NATS's client imported."""

    def __init__(self, context: Context, local: Handlers) -> None:
        """`local` has the API's methods as they are without a fleet."""
        events = context.events
        self.store = store = FleetStore(context.paths.state / "fleet.sqlite", events.warning)
        self.drops = Drops(events)
        self.connection = Connection(events)
        self.outbox = Outbox(store, events)
        self.bans = FleetBans(context, store, context.feature(Jails).ignored)
        self.orders = Orders(store)
        self.presence = Presence(store, events, self.drops, self._heartbeat)
        self.keeper = context.feature(Incidents).keeper
        self.incidents = IncidentSharing(self.keeper.book, self.drops)
        self._modules = ModuleSharing(context.feature(Signatures), events, self.drops)
        self.settings = FleetSettings()
        self._context = context
        self._local = local
        self._firewall = context.feature(Firewall)
        self._profiles, self._footprints = context.feature(Profiles), context.feature(Footprints)
        self.uptake = Uptake(
            self.orders,
            events,
            self.keeper,
            self._profiles.session,
            self._footprints.watcher,
            local["accept"],
        )
        self._receiver = Receiver(
            store, events, self.drops, self.bans, self.orders, self.uptake.is_due.set, self._unblock
        )
        self._loop = asyncio.get_running_loop()
        self._background = Background("fleet")
        self._staying: asyncio.Future[object] | None = None
        self._access: FleetAccess | None = None

    async def open(self) -> None:
        """Puts the saved bans in its maps, which no filter uses yet."""

        def load() -> None:
            self.store.open()
            for part in (self.outbox, self.bans.table, self.orders, self._receiver, self.presence):
                try:
                    part.load()
                except (Failure, OSError) as error:
                    self._context.events.warning(
                        f"Some of the fleet's state is not in force: {error}"
                    )

        await self.store.run(load)

    def attach(self) -> None:
        """Starts to hear of this host's bans and services."""
        self._context.bans.listener = self.outbox
        self._context.events.listeners.append(self._on_event)
        self._firewall.entry_sources.append(self.bans)
        self._footprints.on_new_service = self.uptake.note_service

    async def configure(self, settings: FleetSettings, access: FleetAccess | None) -> None:
        is_first, is_same = not self._staying, access and access == self._access
        has_new_pace = settings.silent_after != self.settings.silent_after
        self.settings = self.bans.settings = settings
        self._access = access
        if is_first:
            self._background.spawn(self.uptake.keep())
            self._background.repeat(lambda: _TICK, self.bans.tend, self._warn)
        try:
            await self.bans.survey()
            await self.store.run(self.bans.table.trim, settings.max_bans_per_host)
        except (Failure, OSError) as error:
            self._warn(error)
        if is_first or not is_same or has_new_pace:
            await self._disconnect()
            self.connection.problem = None
            staying = self.connection.keep(self._prepare, self._use, self._interval)
            self._staying = self._background.spawn(staying)

    def _warn(self, error: Exception) -> None:
        self._context.events.repeated_warning("fleet", f"The fleet's bans are in trouble: {error}")

    def _interval(self) -> float:
        return self.settings.silent_after / SECOND / BEATS_IN_A_SILENCE

    @property
    def name(self) -> str:
        return self._context.events.host.name

    @property
    def is_revoked(self) -> bool:
        return self.bans.is_revoked(self.name)

    async def read_access(self, other: Path | None = None) -> FleetAccess:
        return await asyncio.to_thread(read_access, self.settings, self.name, other)

    async def _prepare(self) -> FleetAccess:
        await self.bans.find_servers()  # One may have moved to a banned address.
        return await self.read_access()

    def _on_event(self, event: LoggedEvent, _level: str) -> None:
        if event["type"] in ("incident", "command", "fleet_accept"):
            self._loop.call_soon_threadsafe(self.incidents.has_news.set)
        elif event["type"] in ("new_profile", "normal"):
            self._loop.call_soon_threadsafe(self.uptake.note_profile, event)

    def _heartbeat(self) -> Heartbeat:
        session, cases = self._profiles.session(), (case.incident for case in self.keeper.book)
        return Heartbeat(
            self.store.sender,
            __version__,
            self._context.events.host.machine_id,
            self.settings.silent_after / SECOND,
            monitoring=bool(session and session.monitor.is_monitoring),
            filtering=self._firewall.filtering.is_filtering(),
            high_incidents=sum(each.severity == "high" and not each.accepted for each in cases),
            unlisted_incidents=self.incidents.unlisted,
        )

    async def _use(self, link: FleetLink) -> None:
        self._context.events.host.name = link.access.name
        states = {each.name: await link.ensure(each) for each in streams.STREAMS}
        for stream in (ORDERS, BANS):
            self._receiver.resume(stream, states[stream.name])
        self.presence.resume(states[HOSTS.name])
        with contextlib.suppress(Failure, OSError):
            await self.store.run(self.store.note, "sender", self.store.sender)
        has_orders = asyncio.Event()

        async def read_bans() -> None:
            await has_orders.wait()  # Those may revoke some.
            self.connection.note_up(link)
            await self._receiver.read_bans(link, states[BANS.name])

        own = streams.subject_of("questions", link.access.name)
        await link.listen(own, lambda data: self._reply(link, data))
        await until_one_fails(
            self.presence.keep(link),
            self.outbox.send(link),
            self.incidents.keep(link, self._interval),
            self._receiver.read_orders(link, has_orders.set),
            read_bans(),
            self._modules.keep(link),
        )

    async def answer(self, question: Question) -> Answer:
        """Raises Failure if this host has no such thing."""
        session, watcher = self._profiles.session(), self._footprints.watcher()
        if question.wants == "accept":
            known = self.keeper, self._context.history, session, watcher
            return await acceptances.own_acceptance(question.about, self.name, *known)
        if not watcher:
            raise Failure("footprints are switched off")
        return await offers.own_offer(watcher, question.about, self.name)

    async def _reply(self, link: FleetLink, data: bytes) -> None:
        try:
            question: Question = messages.decode(data, Question, _LARGEST_QUESTION)
        except Unreadable as error:
            self.drops.note(streams.subject_of("questions", self.name), error)
            return
        try:
            if len(reply := messages.encode(await self.answer(question))) > ORDERS.largest:
                raise Failure(f"its answer has over {ORDERS.largest >> 10} KiB")
        except (Failure, OSError) as error:
            reply = messages.encode(Refusal(messages.as_text(str(error))))
        await link.send(streams.subject_of(f"answers.{question.id}", link.access.name), reply)

    async def _unblock(self, asked: Mapping[Span, float]) -> None:
        """Carries out an `unblock --fleet` on this host's own entries, unless one is newer."""
        filtering, chosen = self._firewall.filtering, []
        stored = await filtering.background.run(
            lambda: [filtering.lists.store.get("block", span) for span in asked]
        )
        for (span, moment), entry in zip(asked.items(), stored, strict=True):
            added = [entry.added] if entry else []
            for source in (each for each in self._firewall.entry_sources if each is not self.bans):
                found = (e.added for e in await source.covering(span) if e.list == "block")
                added += [datetime.fromisoformat(each).timestamp() for each in found if each]
            chosen += [str(span)] * bool(added and max(added) < moment)
        if chosen:
            await self.unblock_here(chosen)

    async def unblock_here(self, addresses: list[str]) -> RemovedEntries:
        """Unblocks, and ends this host's bans on the others, also those that it no longer has."""
        result: RemovedEntries = await self._local["unblock"](addresses)
        own = (e.address for e in result.entries if e.source in ("automatic", "command", "jail"))
        spans = map(parse_span, dict.fromkeys(filter(None, (*own, *result.missing))))
        self.outbox.lifted([(keys.of_prefix(each), None) for each in spans])
        return result

    def warnings(self) -> list[str]:
        problem, is_idle = self.connection.problem, not self._firewall.filtering.is_filtering()
        return [
            *[f"the fleet is out of reach: {problem}"] * bool(problem),
            *["another host of the fleet has this one's name"] * self.presence.has_twin,
            *["this host is revoked, so no other takes its bans"] * self.is_revoked,
            *["the fleet's bans drop nothing, since no interface is filtered"]
            * (is_idle and self.bans.table.size > 0),
        ]

    def status(self) -> LinkStatus:
        link, dropped = self.connection.link, self.drops.counts
        return LinkStatus(
            name=self.name,
            server=str(link.server) if link else None,
            problem=self.connection.problem,
            backlog=self.outbox.size,
            bans=self.bans.table.size,
            published=sorted(o.service.name for _, o in self.orders.of_type(Offer) if o.footprint),
            sent=self.outbox.sent,
            received=self._receiver.received,
            spared_bans=self.bans.spared,
            lost_fleet_backlog=self.outbox.lost,
            lost_fleet_bans=self.bans.refused,
            lost_fleet_malformed=dropped["malformed"],
            lost_fleet_oversized=dropped["oversized"],
            lost_fleet_newer=dropped["newer"],
            warnings=self.warnings(),
        )

    async def _disconnect(self) -> None:
        while self._staying and self._staying.cancel():
            await asyncio.wait([self._staying], timeout=_GOODBYE)

    async def leave(self, is_stopping: bool) -> None:
        """Stops all its work. A moment is given to the last news, and the rest waits on disk."""
        if link := self.connection.link:
            with contextlib.suppress(Failure, TimeoutError):
                async with asyncio.timeout(_GOODBYE):
                    await self.incidents.send(link)
                    await self.outbox.emptied()
                    self.presence.is_stopping = is_stopping
                    await self.presence.beat(link)
        await self._disconnect()
        self._background.close()

    async def close(self) -> None:
        context = self._context
        if context.bans.listener is self.outbox:
            context.bans.listener = None
            context.bans.fleet_servers.clear()
            context.events.listeners.remove(self._on_event)
            self._firewall.entry_sources.remove(self.bans)
            self._footprints.on_new_service = lambda _: None
        await self.store.close()
        self.bans.maps.close()
