"""The services that the daemon knows, kept in step with the kernel's maps and the live copies."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass, field

from ebph.footprints.document import to_document
from ebph.footprints.entries import ACTIONS, AccessEntry, Action
from ebph.footprints.footprint import Footprint, Identity
from ebph.footprints.keys import Keys
from ebph.footprints.sensitive import SensitiveFiles
from ebph.footprints.severity import Judge
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.footprints import FootprintPrograms
from ebph.kernel.monitor.programs import Monitor

MOST_SERVICES_A_USER = 64  # for anyone but root


@dataclass(eq=False)
class Watched:
    """A footprint, and what lasts only while the daemon runs."""

    footprint: Footprint
    judge: Judge
    installed: dict[AccessEntry, tuple[int, int]] = field(default_factory=dict)  # keys and traits
    counted: struct.service_counts = field(default_factory=struct.service_counts)
    mode: str = "respond"
    lost_reported: int = 0

    @property
    def id(self) -> int:
        return self.footprint.identity.id

    @property
    def name(self) -> str:
        return self.footprint.identity.name


class Registry:
    """Every service by its id. Only the event loop uses it."""

    def __init__(self, programs: FootprintPrograms, monitor: Monitor) -> None:
        self.programs = programs
        self.changed: set[int] = set()  # since the live copies were written
        self.reshaped: set[int] = set()  # since the guards were updated
        self.unsaved: set[int] = set()
        self.lost_services = 0
        self._monitor = monitor
        self._keys = Keys(programs.seed)
        self._by_id: dict[int, Watched] = {}

    def __iter__(self) -> Iterator[Watched]:
        return iter(list(self._by_id.values()))

    def get(self, id: int) -> Watched | None:
        return self._by_id.get(id)

    def restore(self, footprints: Iterable[Footprint]) -> None:
        """Makes the kernel hold these footprints and no others, with no gap for those that stay."""
        programs = self.programs
        by_id = {each.identity.id: each for each in footprints}
        latest = sorted(by_id.values(), key=lambda each: -each.last_seen)[: const.MAX_SERVICES]
        self.lost_services += len(by_id) - len(latest)
        for id in set(programs.services.keys()) - {each.identity.id for each in latest}:
            self._forget_in_kernel(id)
        for footprint in latest:
            self._add(footprint)
        wanted = {key for service in self for key, _ in service.installed.values()}
        for key in set(programs.entries.keys()) - wanted:
            programs.entries.discard(key)
        programs.forget_recent()

    def install_markers(self, sensitive: SensitiveFiles) -> None:
        table = self.programs.markers
        wanted = {
            self._keys.marker(*marker): marks for marker, marks in sensitive.markers().items()
        }
        for key, marks in wanted.items():
            table[key] = c_uint32(marks)
        for key in set(table.keys()) - wanted.keys():
            table.discard(key)
        self.programs.forget_recent()

    def _add(self, footprint: Footprint) -> Watched:
        service = self._by_id[footprint.identity.id] = Watched(footprint, Judge(footprint))
        if (earlier := self.programs.services.get(service.id)) is None:
            self.programs.services[service.id] = struct.service()
        else:
            service.counted = earlier.counts
        self.install(service)
        return service

    def admit(self, footprint: Footprint) -> Watched | None:
        """Adds a new service, if need be in place of another."""
        own = [each for each in self if each.footprint.owner == footprint.owner]
        is_over_share = footprint.owner and len(own) >= MOST_SERVICES_A_USER
        if is_over_share or len(self._by_id) >= const.MAX_SERVICES:
            self.lost_services += 1
            running = self.pids()
            spare = [each for each in own if each.id not in running]
            spare += [each for each in self if each.footprint.owner and not footprint.owner]
            if not spare:
                return None

            def worth(each: Watched) -> tuple[bool, bool, int]:
                return (
                    each.id in running,
                    each.footprint.status != "training",
                    each.footprint.last_seen,
                )

            self.remove(min(spare, key=worth))
        footprint.identity = self._named_apart(footprint.identity)
        footprint.last_seen = int(time.time())
        service = self._add(footprint)
        self.note_change(service)
        return service

    def _named_apart(self, identity: Identity) -> Identity:
        is_taken = any(each.name == identity.name for each in self)
        return (
            identity._replace(name=f"{identity.name}#{identity.id % 16**6:06x}")
            if is_taken
            else identity
        )

    def remove(self, service: Watched) -> None:
        service.footprint.entries.clear()
        self.install(service)
        self._forget_in_kernel(service.id)
        del self._by_id[service.id]
        self.note_change(service)

    def _forget_in_kernel(self, id: int) -> None:
        self.programs.services.discard(id)
        self._monitor.set_condition(const.CONDITION_SERVICE, id, 0)
        for origin, service in list(self.programs.service_of_origin.items()):
            if service.value == id:
                self.programs.service_of_origin.discard(origin)

    def assign(self, origin: int, service: Watched | None) -> None:
        self.programs.service_of_origin[origin] = c_uint64(
            service.id if service else const.NO_SERVICE
        )

    def service_id(self, member: struct.member) -> int:
        """Returns the id of a process's service, NO_SERVICE, or 0 if that is not settled."""
        if member.service or not member.origin:
            return int(member.service)
        return (self.programs.service_of_origin.get(member.origin) or c_uint64()).value

    def install(self, service: Watched, narrows: bool = False) -> None:
        """Brings the kernel in line with the footprint, which covers less if it `narrows`."""
        table, entries, installed = (
            self.programs.entries,
            service.footprint.entries,
            service.installed,
        )
        stale = installed.keys() - entries.keys()
        for entry, known in entries.items():
            key, traits = installed.get(entry) or (self._keys.entry(service.id, entry), None)
            if traits != known.traits:
                if stale and len(installed) >= const.MAX_ENTRIES:
                    table.discard(installed.pop(stale.pop())[0])
                table[key], installed[entry] = c_uint32(known.traits), (key, known.traits)
        for entry in stale:
            table.discard(installed.pop(entry)[0])
        if narrows:
            self.programs.forget_recent()

    def note_change(self, service: Watched) -> None:
        self.changed.add(service.id)
        self.reshaped.add(service.id)
        self.unsaved.add(service.id)

    def documents(self, ids: Iterable[int]) -> dict[int, object]:
        """Returns each service as it is stored, or None for one that was removed."""
        found = ((id, self._by_id.get(id)) for id in ids)
        return {id: service and to_document(service.footprint) for id, service in found}

    def take_counts(self, service: Watched) -> bool:
        """Adds the kernel's latest counts to the footprint, and returns whether there were any."""
        counts, earlier = self.programs.services[service.id].counts, service.counted
        news = Counter[Action](
            {a: counts.accesses[n] - earlier.accesses[n] for n, a in enumerate(ACTIONS)}
        )
        service.counted, footprint = counts, service.footprint
        footprint.counts += news
        if news["listen"] and service.judge.awaits_listening:
            footprint.has_seen_start, service.judge.awaits_listening = True, False
        footprint.has_served |= counts.accepts > 0
        if is_active := bool(news.total() or counts.accepts != earlier.accepts):
            footprint.last_seen = int(time.time())
            self.unsaved.add(service.id)
        return is_active

    def processes(self) -> dict[int, list[struct.thread]]:
        """Returns the main thread of every process that is charged to a service, by its id."""
        members, found = self._monitor.members(), defaultdict(list)
        for thread in self._monitor.tables.threads():
            if (
                thread.owner in members
                and (id := self.service_id(members[thread.owner])) in self._by_id
            ):
                found[id].append(thread)
        return dict(found)

    def outside(self) -> dict[int, int]:
        """Returns the origin of each process whose origin has turned out to be no service."""
        members = self._monitor.members()
        placed = ((each.pid, members.get(each.owner)) for each in self._monitor.tables.threads())
        return {
            pid: member.origin
            for pid, member in placed
            if member and self.service_id(member) == const.NO_SERVICE
        }

    def pids(self) -> dict[int, list[int]]:
        return {
            id: sorted(thread.pid for thread in threads) for id, threads in self.processes().items()
        }
