"""Applying published training and acceptances to the services and profiles of this host."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator

from ebph._errors import Failure
from ebph.events.log import EventLog
from ebph.events.types import LoggedEvent
from ebph.fleet import incidents, naming, offers
from ebph.fleet.events import AcceptanceTaken, TrainingTaken
from ebph.fleet.messages import Offer, PairsLesson, ProgramKey, ServiceKey, SharedAcceptance
from ebph.fleet.orders import Orders
from ebph.footprints import decisions, document, views
from ebph.footprints.registry import Watched
from ebph.footprints.watcher import Watcher
from ebph.incidents.keeper import Keeper
from ebph.incidents.summary import likeness_of
from ebph.kernel.loader.calls import ARCH
from ebph.profiles import acceptance, archive
from ebph.profiles.api import ProfilesApi
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.merging import merge_record
from ebph.profiles.record import Record
from ebph.profiles.session import Session

_BETWEEN_PASSES = 0.5  # seconds, like the next
_AT_LEAST_EVERY = 30


def _target(thing: Watched | ProfileEntry) -> str:
    return f"service {thing.id}" if isinstance(thing, Watched) else f"profile {thing.key}"


class _Inventory:
    """This host's services and profiles at one moment, by the keys that other hosts know."""

    def __init__(self, session: Session, watcher: Watcher | None) -> None:
        self._watcher = watcher
        self._services = [
            (naming.service_key(each, session.catalog), each)
            for each in (watcher.registry if watcher else ())
            if each.mode != "ignore"
        ]
        self._entries = [each for each in session.catalog.entries() if not each.ignored]
        self._on_host: defaultdict[ProgramKey, list[ProfileEntry]] = defaultdict(list)
        self._in_service: dict[int, list[ProfileEntry]] = {}

    def services(self, key: ServiceKey | None) -> list[Watched]:
        return [service for own, service in self._services if key and own.matches(key)]

    def programs(self, service: Watched) -> list[ProfileEntry]:
        """Returns the service's profiles that are not of the host's own files."""
        assert self._watcher
        if service.id not in self._in_service:
            found = views.programs_of(self._watcher, service)
            # The kernel says nothing of a brief run that the footprint covers, so its root must.
            threads = self._watcher.registry.processes().get(service.id, ())
            roots = {*(each.root for each in threads), *(each.origin.root for each in found)}
            found += [e for e in self._entries if e.origin.root in roots and e not in found]
            self._in_service[service.id] = [e for e in found if not e.origin.is_host_file]
        return self._in_service[service.id]

    def profiles(self, program: ProgramKey, service: ServiceKey | None) -> list[ProfileEntry]:
        if not program.is_on_host:
            found = (entry for each in self.services(service) for entry in self.programs(each))
            return [entry for entry in found if naming.program_key(entry) == program]
        for entry in () if self._on_host else self._entries:
            self._on_host[naming.program_key(entry)].append(entry)
        return self._on_host.get(program, [])


class Uptake:
    """Applies each order once to each thing that it is for, also to one that comes later."""

    def __init__(
        self,
        orders: Orders,
        events: EventLog,
        keeper: Keeper,
        session: Callable[[], Session | None],
        watcher: Callable[[], Watcher | None],
        accept: Callable[[str, bool], Awaitable[object]],
    ) -> None:
        self.is_due = asyncio.Event()
        self._orders = orders
        self._events = events
        self._keeper = keeper
        self._session = session
        self._watcher = watcher
        self._accept = accept
        self._passing = asyncio.Lock()
        self._new_profiles: list[str] = []
        self._has_changed_footprints = False

    def note_profile(self, event: LoggedEvent) -> None:
        if event["type"] == "new_profile":
            self._new_profiles.append(f"profile {event['key']}")
        self.is_due.set()

    def note_service(self, service: Watched) -> None:
        """Gives a new service its footprint before the first of its accesses is judged."""
        if (watcher := self._watcher()) and service.mode != "ignore":
            self._orders.forget([_target(service)])
            key = naming.service_key(service, watcher.session.catalog)
            self._teach_service(watcher, lambda other: [service] * key.matches(other))
            self.is_due.set()

    @contextlib.contextmanager
    def _warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Failure, OSError) as error:
            self._events.repeated_warning("uptake", f"Cannot take up {what}: {error}")

    def _teach_service(self, watcher: Watcher, find: Callable[[ServiceKey], list[Watched]]) -> None:
        changed = set[Watched]()
        for _, offer in self._orders.of_type(Offer):
            for service in find(offer.service) if offer.footprint else ():
                if self._orders.claim(offer, _target(service)):
                    with self._warning(f"the training of {offer.service.name}"):
                        self._merge_footprint(watcher, service, offer)
                        changed.add(service)
        for _, shared in self._orders.of_type(SharedAcceptance):
            for service in {each for lesson in shared.accesses for each in find(lesson.service)}:
                if self._orders.claim(shared, _target(service)):
                    with self._warning(f"the acceptance of {shared.id}"):
                        self._accept_accesses(watcher, service, shared)
                        changed.add(service)
        for service in changed:
            self._has_changed_footprints = True
            watcher.put_in_force(service)

    def _merge_footprint(self, watcher: Watcher, service: Watched, offer: Offer) -> None:
        footprint, incoming = service.footprint, offers.footprint_in(offer)
        watcher.learner.lost_entries += decisions.merge(footprint, incoming)
        footprint.novelties |= {
            danger: [footprint.activity] * len(times)
            for danger, times in incoming.novelties.items()
        }
        message = f"Service {service.name} takes up the training that {offer.origin} published"
        self._events.write(TrainingTaken(service.name, offer.origin), message)

    def _accept_accesses(
        self, watcher: Watcher, service: Watched, shared: SharedAcceptance
    ) -> None:
        footprint, key = service.footprint, naming.service_key(service, watcher.session.catalog)
        for lesson in (each for each in shared.accesses if key.matches(each.service)):
            exact, traits = document.entry_from_text(lesson.action, lesson.entry)
            if not shared.undo:
                is_sensitive = bool(watcher.learner.kind_of(exact))
                decisions.accept(footprint, lesson.event, exact, traits, is_sensitive)
            elif made := next((e for e in footprint.accepted if e.event == lesson.event), None):
                decisions.undo(footprint, made)
        self._announce(shared)

    def _announce(self, shared: SharedAcceptance) -> None:
        if self._orders.claim(shared, "the log"):
            verb = "took back the acceptance of" if shared.undo else "accepted"
            message = f"{shared.origin} {verb} {shared.id} for the fleet"
            self._events.write(AcceptanceTaken(shared.id, shared.origin, shared.undo), message)

    async def keep(self) -> None:
        while True:
            self.is_due.clear()
            try:
                await self.apply_all()
            except Exception as error:  # A bug in one pass must not silently end all the rest.
                details = {"message": "Taking up the fleet's training failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(details)
            await asyncio.sleep(_BETWEEN_PASSES)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_AT_LEAST_EVERY):
                    await self.is_due.wait()

    async def apply_all(self) -> None:
        async with self._passing:
            with self._warning("the fleet's training"):
                await self._pass()

    async def _pass(self) -> None:
        new, self._new_profiles = self._new_profiles, []
        self._orders.forget(new)
        published = [offer for _, offer in self._orders.of_type(Offer) if offer.footprint]
        accepted = list(self._orders.of_type(SharedAcceptance))
        session, watcher = self._session(), self._watcher()
        if session and (published or accepted):
            if watcher:
                watcher.catch_up()
            here = _Inventory(session, watcher)
            if watcher:
                self._teach_service(watcher, here.services)
            for offer in published:
                await self._take_profiles(session, here, offer)
            here = _Inventory(session, watcher)
            for _, shared in accepted:
                for lesson in shared.bursts:
                    await self._accept_pairs(session, here, shared, lesson)
        for _, shared in accepted:
            if shared.incident and self._orders.claim(shared, "the incidents"):
                await self._close_incidents(shared)
        if watcher and self._has_changed_footprints:
            self._has_changed_footprints = False
            await watcher.save()
        await self._orders.save_applied()

    async def _take_profiles(self, session: Session, here: _Inventory, offer: Offer) -> None:
        """A host's file gets its profile at once. A container's gets it when it first runs."""
        services = here.services(offer.service)
        programs = (entry for service in services for entry in here.programs(service))
        waiting = [entry for entry in programs if self._orders.claim(offer, _target(entry))]
        is_first = bool(services) and self._orders.claim(offer, "the host's files")
        if not waiting and not is_first:
            return
        records = await asyncio.to_thread(offers.records_in, await self._orders.whole(offer))
        for record in (each for each in records if each.arch == ARCH):
            key = naming.name_key(record.origin, record.unit)
            with self._warning(f"the profile of {key.exe}"):
                if key.is_on_host and is_first:
                    await self._take_host_profile(session, record)
                for entry in waiting:
                    if naming.program_key(entry) == key:
                        await _merge_profile(session, entry, record)

    @staticmethod
    async def _take_host_profile(session: Session, record: Record) -> None:
        entry = await session.background.run(archive.counterpart, session.catalog, record)
        if not entry:
            await ProfilesApi(lambda: session).import_record(record, False, {})
        elif not entry.ignored:
            await _merge_profile(session, entry, record)

    async def _accept_pairs(
        self, session: Session, here: _Inventory, shared: SharedAcceptance, lesson: PairsLesson
    ) -> None:
        for entry in here.profiles(lesson.program, lesson.service):
            target = f"{_target(entry)} {lesson.burst}"
            if self._orders.is_applied(shared, target):
                continue
            # Until it is normal, a profile has no set of pairs to accept them into.
            if (
                not (profile := session.catalog.tables.profiles.get(entry.id))
                or not profile.was_normal
            ):
                continue
            self._orders.claim(shared, target)
            with self._warning(f"the acceptance of {shared.id}"):
                run, monitor = session.background.run, session.monitor
                if not shared.undo:
                    alert = LoggedEvent(
                        id=lesson.event, time="", type="anomaly", pairs=lesson.pairs
                    )
                    cells = acceptance.cells_of([alert])
                    await run(acceptance.accept, monitor, entry, lesson.burst, lesson.event, cells)
                    session.listener.profile_pardoned(entry)
                elif made := acceptance.find(entry, lesson.burst):
                    await run(acceptance.undo, monitor, entry, made)
                await session.keep([entry])
                self._announce(shared)

    async def _close_incidents(self, shared: SharedAcceptance) -> None:
        """Accepts the same incident here, unless it has a high alert that nobody has looked at."""
        for case in self._keeper.book:
            if (
                incidents.likeness_of(case) != shared.incident
                or case.incident.accepted != shared.undo
            ):
                continue
            alerts = await self._keeper.alerts_of(case)
            high = {likeness_of(each) for each in alerts if each["severity"] == "high"}
            if high.issubset(shared.alerts):
                with self._warning(f"the acceptance of {shared.id}"):
                    await self._accept(case.incident.id, shared.undo)
                    self._announce(shared)


async def _merge_profile(session: Session, entry: ProfileEntry, record: Record) -> None:
    own = session.catalog.tables.profiles.get(entry.id)
    if own and not own.was_normal and own.episodes < record.episodes:
        archive.adopt_calibration(session.monitor, entry, record)
    await merge_record(session, entry, record, replace=False)
