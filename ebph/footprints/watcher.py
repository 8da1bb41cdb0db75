"""Footprints at work: loading them, reading the kernel's records, and saving them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from ebph._background import Background
from ebph._errors import Failure, explain_os_error
from ebph._times import SECOND
from ebph.events.types import LoggedEvent
from ebph.feature import Context
from ebph.footprints import dangers, origins, store
from ebph.footprints.access import parse_record
from ebph.footprints.clock import Clock, tick_seconds
from ebph.footprints.guards import Guards
from ebph.footprints.learner import Learner
from ebph.footprints.live import LiveCopies
from ebph.footprints.registry import Registry, Watched
from ebph.footprints.settings import FootprintsConfig
from ebph.footprints.upgrades import Upgrades, replaced_files
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.footprints import FootprintPrograms
from ebph.profiles.program_rules import service_mode, service_rules
from ebph.profiles.session import FootprintView, Session

_RECORDS_A_TURN = 64
_CHECK_SECONDS = 10
_MOST_SUPERVISORS = 4  # one below the other


class Watcher:
    """The footprints of one session of the monitor."""

    def __init__(
        self,
        context: Context,
        session: Session,
        programs: FootprintPrograms,
        config: FootprintsConfig,
        on_new_service: Callable[[Watched], None],
    ) -> None:
        self.session = session
        self.config = config
        self.registry = Registry(programs, session.monitor)
        self.clock = Clock(self.registry, context.events)
        self.upgrades = Upgrades(self.registry, context.events)
        self.guards = Guards(self.registry, context.events)
        self.records = 0
        self._programs = programs
        self._events = context.events
        self._background = Background("footprints")
        self._saved = store.saved(context.paths) if context.options.save else None
        self._paths = context.paths
        self.live = LiveCopies(store.live(context.paths), context.events)
        self.learner = Learner(session, self.registry, self.upgrades, self._background, self.keep)
        self._origins = origins.Origins(session, self.registry, self._found)
        self._on_new_service = on_new_service
        self._warned_of = 0

    @property
    def learning_time(self) -> int:
        return self.config.footprints.learning_time

    @property
    def lost_accesses(self) -> int:
        in_kernel = sum(map(self._programs.counter, range(const.FOOTPRINT_COUNTERS)))
        return in_kernel + self.learner.alerts.lost + self._programs.records.lost

    async def open(self, loads: bool) -> None:
        registry, warn = self.registry, self._events.warning
        run, stored = self._background.run, self._saved or store.saved(self._paths)
        if not self._programs.is_inherited:
            await run(self.live.store.clear)
        saved = await run(lambda: list(stored.load(warn))) if loads else []
        live = await run(lambda: list(self.live.store.load(warn)))
        registry.restore([*saved, *live])
        registry.unsaved |= {each.identity.id for each in live}
        self.reconfigure(self.config)
        self._loop = asyncio.get_running_loop()
        self._programs.records.after_written = self._events.writer.after
        self._programs.records.recover(lambda _: 0)
        self._loop.add_reader(self._programs.records.descriptor, self.read)
        self._loop.call_soon(self.read)  # for what a crash left unfinished
        self._events.listeners.append(self._on_event)
        self.session.footprint_of = self._view
        self.session.on_new_version = self.upgrades.note_new_version
        self._repeat(lambda: tick_seconds(self.learning_time), self._tick)
        self._repeat(lambda: _CHECK_SECONDS, self._check)
        self._repeat(lambda: _CHECK_SECONDS, self.upgrades.check_all)
        if self._saved:
            self._repeat(lambda: self.config.profiles.save_interval / SECOND, self.save)

    def _repeat(self, interval: Callable[[], float], job: Callable[[], Awaitable[object]]) -> None:
        warn = self._events.repeated_warning
        self._background.repeat(
            interval, job, lambda error: warn(f"footprints{job.__name__}", str(error))
        )

    async def switch_on(self) -> None:
        programs, run = self._programs, self._background.run
        await run(programs.attach)
        charged = await run(origins.adopt_all, programs, self.session.monitor.tables)
        # Below a supervisor, a server is seen for itself only once that is known to be no service.
        settled: set[int] = set()
        for _ in range(_MOST_SUPERVISORS):
            self.catch_up()
            outside = self.registry.outside()
            if settled.issuperset(outside.values()):
                break
            settled.update(outside.values())
            charged += await run(origins.adopt_in_order, programs, outside, True)
        for pid in dict.fromkeys(charged):
            await run(origins.adopt_files, programs, pid)
            self.catch_up()  # The ring must not fill meanwhile.
        for id, pids in self.registry.pids().items():
            for pid in set(pids).intersection(charged):
                if service := self.registry.get(id):
                    self._origins.learn_running(service, pid)
        await self.enforce()

    async def enforce(self) -> None:
        """Attaches or removes the programs that refuse, as the settings ask."""
        if self._refuses:
            cgroup = self.session.scope.enclosing_cgroup()
            await self._background.run(self._programs.attach_enforcers, cgroup)
        else:
            await self._background.run(self._programs.detach_enforcers)

    @property
    def _refuses(self) -> bool:
        return self.config.response.on_high == "refuse"

    async def switch_off(self) -> None:
        await self._background.run(self._programs.detach)

    def reconfigure(self, config: FootprintsConfig) -> None:
        self.config = config
        self.learner.configure(config.footprints)
        for service in self.registry:
            self._apply_rules(service)
        self.guards.configure(self._refuses, self.learning_time, self.learner.sensitive)

    def _found(self, service: Watched, is_new: bool) -> None:
        self._apply_rules(service)
        if is_new:
            self._on_new_service(service)

    def put_in_force(self, service: Watched) -> None:
        """Tells the kernel of a footprint that an administrator has changed."""
        self.registry.install(service, narrows=True)
        self.registry.note_change(service)
        self.keep()

    def _apply_rules(self, service: Watched) -> None:
        rules, identity = self.config.programs, service.footprint.identity
        service.mode = service_mode(rules, service.name, identity.container)
        self.session.monitor.set_condition(
            const.CONDITION_SERVICE,
            service.id,
            service_rules(rules, service.name, identity.container),
        )

    def read(self) -> bool:
        """Handles one turn's worth of records, and returns whether there may be more."""
        for record in map(parse_record, self._programs.records.read(_RECORDS_A_TURN)):
            self.records += 1
            if record.action >= const.ACTIONS:
                self._origins.found(record)
            else:
                self.learner.handle(record)
        self.keep()
        return self._programs.records.is_behind

    def catch_up(self) -> None:
        """Reads one ring's worth at most, since a flood may never end."""
        for _ in range(const.ACCESS_RING_BYTES // const.COMMAND_LINE_BYTES // _RECORDS_A_TURN):
            if not self.read():
                return

    def _view(self, context: struct.context_event) -> FootprintView | None:
        member = struct.member(service=context.service, origin=context.origin)
        if not (service := self.registry.get(self.registry.service_id(member))):
            return None
        self.catch_up()  # Its verdict on the same request may still be in the ring.
        judges = service.footprint.status != "training" and service.mode != "ignore"
        knows_folder = partial(dangers.knows_folder, service.footprint)
        return FootprintView(service.name, knows_folder if judges else None)

    def _on_event(self, event: LoggedEvent, _level: str) -> None:
        if event["type"] == "upgraded":
            self._loop.call_soon_threadsafe(self._upgraded, dict(event))

    def _upgraded(self, event: dict[str, object]) -> None:
        """Reopens learning for the services whose own program, or a library of it, was upgraded."""
        for service in self.registry:
            if event["exe"] in service.footprint.files and service.footprint.status == "normal":
                service.footprint.files |= replaced_files(service.footprint.files)
                self.upgrades.reopen(service, str(event["file"]), str(event["voucher"]))

    async def _tick(self) -> None:
        self.clock.tick(self.learning_time, is_watching=self.session.monitor.is_monitoring)
        self.keep()
        if self._programs.needs_backups():
            await self._background.run(self._programs.attach_backups)

    async def _check(self) -> None:
        for service in self.registry:
            if self.registry.take_counts(service) or service.id in self.registry.unsaved:
                self.registry.changed.add(service.id)
            if (more := service.counted.lost - service.lost_reported) > 0:
                service.lost_reported += more
                self._events.crowding.note("ring", service.name, None, more)
        self.guards.renew()
        if (lost := self.lost_accesses) > self._warned_of:
            self._warned_of = lost
            message = (
                f"{lost} new accesses went unreported, since they came too fast; see ebph-ps -s"
            )
            self._events.repeated_warning("lost_accesses", message)

    def keep(self) -> None:
        """Tells the kernel what has changed, and writes the live copies of it."""
        self.guards.update(self.registry.reshaped)
        self.registry.reshaped.clear()
        self.live.update(self.registry.documents(self.registry.changed))
        self.registry.changed.clear()

    async def save(self) -> int:
        """Saves the footprints that have changed, and returns how many."""
        if not self._saved:
            return 0
        ids, self.registry.unsaved = self.registry.unsaved, set()
        try:
            await self._background.run(self._saved.write, self.registry.documents(ids))
        except BaseException as error:
            self.registry.unsaved |= ids
            if not isinstance(error, OSError):
                raise
            raise Failure(
                f"cannot save footprints ({explain_os_error(error)}); earlier saves are intact"
            ) from error
        return len(ids)

    async def close(self, save: bool) -> None:
        """Closes, and leaves the pins and the live copies."""
        self._loop.remove_reader(self._programs.records.descriptor)
        self._events.listeners.remove(self._on_event)
        self.session.footprint_of = lambda _: None
        self.session.on_new_version = lambda *_: None
        self.catch_up()
        self.upgrades.close()
        self._background.cancel()
        await asyncio.sleep(0)  # An access that was held for a verdict is reported now.
        self.learner.alerts.close()
        for service in self.registry:
            self.registry.take_counts(service)
        self.registry.changed |= self.registry.unsaved
        self.keep()
        await self.live.written()
        with contextlib.closing(self._programs), contextlib.closing(self._background):
            if save:
                await self.save()
