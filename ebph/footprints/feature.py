"""Footprints as a feature of the daemon. They build on profiles, and run only while those do."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from pathlib import Path

from ebph._errors import Failure, explain_os_error
from ebph._paths import Paths
from ebph.feature import Cause, Context, Feature, Method
from ebph.footprints import store
from ebph.footprints.api import FootprintsApi
from ebph.footprints.events import FOOTPRINT_EVENTS, NewAccess
from ebph.footprints.footprint import STATUSES
from ebph.footprints.registry import Watched
from ebph.footprints.results import FootprintsStatus
from ebph.footprints.settings import FootprintsConfig
from ebph.footprints.watcher import Watcher
from ebph.kernel.loader.objects import CompiledObject
from ebph.kernel.monitor.enforcers import methods_by_action
from ebph.kernel.monitor.footprints import (
    FootprintPrograms,
    compile_footprints,
    remove_footprints,
    were_saving,
)
from ebph.metrics import Metric, counter, gauge, losses
from ebph.profiles.api import ProfilesApi
from ebph.profiles.feature import Profiles
from ebph.profiles.session import Session


class Footprints(Feature[FootprintsConfig, FootprintsStatus]):
    """Learns what each service runs, opens and connects to, and reports what is new."""

    settings = FootprintsConfig
    events = FOOTPRINT_EVENTS

    def __init__(self, context: Context) -> None:
        # This is called before any of a new service's accesses is judged.
        self.on_new_service: Callable[[Watched], None] = lambda _: None
        self._context = context
        self._profiles = context.feature(Profiles)
        self._profiles.before_close = self._switch_off
        self._watcher: Watcher | None = None
        self._loads = context.options.load
        self._problem: str | None = None
        context.events.count_from_zero(NewAccess, "low", "high")

    def watcher(self) -> Watcher | None:
        return self._watcher

    def methods(self) -> Iterable[Method]:
        profiles = self._profiles
        return FootprintsApi(
            self._context, self.watcher, ProfilesApi(profiles.session), profiles.methods()
        ).methods()

    @contextlib.asynccontextmanager
    async def change(self, new: FootprintsConfig, cause: Cause) -> AsyncIterator[None]:
        context, code = self._context, None
        is_wanted = new.footprints.enabled and new.profiles.enabled
        if is_wanted and not self._watcher:
            code = await asyncio.to_thread(compile_footprints, context.paths.cache)
        # Profiles may discard the pins as they commit, and with them the live copies.
        if cause.is_start and context.options.save and were_saving(context.pins):
            with contextlib.suppress(OSError):
                await asyncio.to_thread(store.save_leftovers, context.paths)
        yield
        session, self._problem = self._profiles.session(), None
        if not is_wanted or not session:
            await self._switch_off()
            if new.response.on_high == "refuse":
                self._problem = "response.on_high refuses nothing while footprints are off"
        elif self._watcher:
            self._watcher.reconfigure(new)
            await self._watcher.enforce()
        elif code:
            await self._open(session, new, code)

    async def _open(self, session: Session, config: FootprintsConfig, code: CompiledObject) -> None:
        context = self._context
        try:
            programs = FootprintPrograms(code, session.monitor, context.options.save)
            self._watcher = Watcher(
                context, session, programs, config, lambda new: self.on_new_service(new)
            )
            await self._watcher.open(self._loads)
            self._loads = True  # --noload is only for the start.
            if session.monitor.is_monitoring:
                await self._watcher.switch_on()
        except OSError as error:  # A kernel that lacks a hook can still have profiles.
            self._problem = (
                f"footprints are off, since this kernel refuses them: {explain_os_error(error)}"
            )
            context.events.warning(self._problem)
            await self._switch_off()

    async def _switch_off(self) -> None:
        await self.close(restarting=False, save=True)
        if session := self._profiles.session():
            session.monitor.forget_members()
        remove_footprints(self._context.pins)

    def warnings(self) -> Iterable[str]:
        return [self._problem] if self._problem else []

    async def status(self) -> FootprintsStatus:
        if not (watcher := self._watcher):
            return FootprintsStatus(dict.fromkeys(STATUSES, 0), refusal=methods_by_action("report"))
        footprints = [each.footprint for each in watcher.registry if each.mode != "ignore"]
        by_status = Counter(each.status for each in footprints)
        return FootprintsStatus(
            services_by_status={status: by_status[status] for status in STATUSES},
            services=len(footprints),
            footprint_hooks=watcher.registry.programs.hooks,
            footprint_entries=sum(len(each.entries) for each in footprints),
            access_records=watcher.records,
            lost_accesses=watcher.lost_accesses,
            lost_entries=watcher.learner.lost_entries,
            lost_services=watcher.registry.lost_services,
            refusal=methods_by_action(watcher.registry.programs.refusal),
            unguarded_services=watcher.guards.unguarded,
            lost_checks=watcher.registry.programs.lost_checks,
        )

    @staticmethod
    def metrics(status: FootprintsStatus) -> Iterator[Metric]:
        yield gauge("services", "Services by status.", status.services_by_status, "status")
        yield gauge("footprint_entries", "Entries in all footprints.", status.footprint_entries)
        yield counter(
            "access_records", "Accesses that the kernel did not know.", status.access_records
        )
        yield losses(status)

    async def close(self, restarting: bool, save: bool) -> None:
        if watcher := self._watcher:
            self._watcher = None
            await watcher.close(save)
        if not restarting:
            await asyncio.to_thread(store.live(self._context.paths).clear)

    @staticmethod
    def clean_up(paths: Paths, pins: Path, save: bool) -> None:
        try:
            if save and were_saving(pins):
                store.save_leftovers(paths)
        except OSError as error:
            raise Failure(
                f"cannot save footprints ({explain_os_error(error)}); make room and stop again, or"
                " drop them with ebphd stop --nosave"
            ) from error
        store.live(paths).clear()
