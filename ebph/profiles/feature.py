"""Profiles as a feature of the daemon: opening the monitor, and closing it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ebph._errors import Failure, explain_os_error
from ebph._paths import Paths
from ebph.feature import Cause, Context, Feature, Method
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.objects import CompiledObject
from ebph.kernel.monitor.programs import Monitor, compile_monitor
from ebph.metrics import Metric, counter, gauge, losses
from ebph.profiles import archive, recovery, switching, views
from ebph.profiles.api import ProfilesApi
from ebph.profiles.catalog import STATUSES
from ebph.profiles.events import PROFILE_EVENTS, Anomaly
from ebph.profiles.kernel_records import RecordReader
from ebph.profiles.results import ProfilesStatus
from ebph.profiles.session import Session
from ebph.profiles.settings import ProfilesConfig
from ebph.profiles.store import Store
from ebph.profiles.triage import TriageApi
from ebph.profiles.upkeep import Upkeep


class _Opened(NamedTuple):
    """A session, and the parts that work on it."""

    session: Session
    records: RecordReader
    upkeep: Upkeep


class Profiles(Feature[ProfilesConfig, ProfilesStatus]):
    """Learns and checks each program's system calls."""

    settings = ProfilesConfig
    events = PROFILE_EVENTS

    def __init__(self, context: Context) -> None:
        # Each is called for every new session, before the first of its records is read.
        self.on_open: list[Callable[[Session, RecordReader], None]] = []
        # This is awaited before a session closes that a change of settings has switched off.
        self.before_close: Callable[[], Awaitable[None]] | None = None
        self._context = context
        self._opened: _Opened | None = None
        self._loads = context.options.load
        context.events.count_from_zero(Anomaly, "low", "high")

    def session(self) -> Session | None:
        return self._opened.session if self._opened else None

    def methods(self) -> Iterable[Method]:
        apis = ProfilesApi(self.session), TriageApi(self._context, self.session)
        return [method for api in apis for method in api.methods()]

    @contextlib.asynccontextmanager
    async def change(self, new: ProfilesConfig, cause: Cause) -> AsyncIterator[None]:
        context, code = self._context, None
        if new.profiles.enabled and not self._opened:
            code = await asyncio.to_thread(compile_monitor, context.paths.cache)
        yield
        if code:
            await self._open(new, code)
        elif self._opened and new.profiles.enabled:
            await self._opened.session.reconfigure(new)
        else:
            if self._opened:
                if self.before_close:
                    await self.before_close()
                await self.close(restarting=False, save=True)
            elif context.options.save:
                await asyncio.to_thread(recovery.save_leftovers, context.pins, context.paths.state)
            recovery.discard_monitor(context.pins)

    async def _open(self, config: ProfilesConfig, code: CompiledObject) -> None:
        context, events, pins = self._context, self._context.events, self._context.pins
        events.note("DEBUG", f"The kernel programs are build {code.build}, pinned in {pins}")
        # What a --nosave run learned must not come to replace the saved profiles.
        if not self._loads or (context.options.save and recovery.is_throwaway(pins)):
            recovery.discard_monitor(pins)
        session = Session(context, config, monitor := Monitor(code, pins))
        if monitor.discarded_other_layout:
            events.warning(
                "Another build left its state in the kernel; going on from the last save"
            )
        session.install()
        events.digest_of = session.digest_of
        if self._loads:
            store = session.store or Store(context.paths.state)
            await session.background.run(archive.load, session.catalog, store, events.warning)
        for entry in session.catalog.entries():  # It may have turned normal while no daemon ran.
            session.lessons.enforce(entry)
        session.room.recount()
        session.name_multi_call_files()
        monitor.attach_process_hooks()
        session.adopter.exclude_ourselves()
        records = RecordReader(session)
        for extend in self.on_open:
            extend(session, records)
        asyncio.get_running_loop().add_reader(monitor.events.descriptor, records.read)
        asyncio.get_running_loop().call_soon(records.read)  # for what a crash left unfinished
        await switching.switch_on(session)
        self._opened = _Opened(session, records, Upkeep(session, records.vouching))
        self._opened.upkeep.start()
        self._loads = True  # --noload is only for the start.

    async def status(self) -> ProfilesStatus:
        if not self._opened:
            return ProfilesStatus(dict.fromkeys(STATUSES, 0))
        return await asyncio.to_thread(_count, self._opened.session, self._opened.upkeep)

    @staticmethod
    def metrics(status: ProfilesStatus) -> Iterator[Metric]:
        yield gauge("monitoring", "Whether system calls are watched.", status.monitoring)
        yield counter("calls", "System calls seen.", status.calls)
        yield gauge("processes", "Processes watched.", status.processes)
        yield gauge("threads", "Threads watched.", status.threads)
        yield gauge("profiles", "Profiles by status.", status.profiles_by_status, "status")
        yield counter("evicted_profiles", "Profiles evicted for room.", status.evicted)
        yield losses(status)

    async def close(self, restarting: bool, save: bool) -> None:
        """Saves and closes the session, and leaves the kernel learning.

        The daemon removes the pins only if this has saved.
        """
        if not self._opened:
            return
        (session, records, _), self._opened = self._opened, None
        asyncio.get_running_loop().remove_reader(session.monitor.events.descriptor)
        records.finish()
        session.lessons.close()
        session.background.cancel()
        session.listener.closing()
        try:
            if save and session.store:
                await session.save()
        finally:
            self._context.events.digest_of = lambda _: None
            session.background.close()
            session.monitor.close()

    @staticmethod
    def clean_up(paths: Paths, pins: Path, save: bool) -> None:
        try:
            if save:
                recovery.save_leftovers(pins, paths.state)
        except OSError as error:
            raise Failure(
                f"cannot save profiles ({explain_os_error(error)}). They stay in the kernel, which"
                " goes on learning; make room and stop again, or drop them with ebphd stop --nosave"
            ) from error


def _count(session: Session, upkeep: Upkeep) -> ProfilesStatus:
    threads, by_status = views.watched_threads(session.catalog), dict.fromkeys(STATUSES, 0)
    for entry, profile in session.catalog.profiles().items():
        by_status[STATUSES[profile.state]] += not entry.ignored
    handed_in = session.monitor.tables.counter(const.COUNT_CALLS)
    return ProfilesStatus(
        profiles_by_status=by_status,
        monitoring=session.monitor.is_monitoring,
        calls=handed_in + sum(thread.pending for thread in threads),
        processes=len({thread.pid for thread in threads}),
        threads=len(threads),
        profiles=sum(by_status.values()),
        evicted=session.room.evicted,
        backup_hooks=session.monitor.has_backups,
        **upkeep.losses(),
    )
