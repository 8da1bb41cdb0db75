"""The system-call side of the daemon: brings the monitor up, and keeps it in order."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from ebph._errors import BadInput, Failure, explain_os_error
from ebph._times import SECOND
from ebph.config.schema import Config
from ebph.daemon.options import Options
from ebph.events.log import EventLog
from ebph.events.reader import Event
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.programs import Monitor, compile_monitor
from ebph.kernel.monitor.tables import HoldTables, blank_pairs
from ebph.profiles import archive, housekeeping, recovery, upgrades
from ebph.profiles.catalog import Catalog, ProfileEntry
from ebph.profiles.kernel_records import Reporter
from ebph.profiles.pairs import set_ignored
from ebph.profiles.policy import Policy
from ebph.profiles.progress import is_frozen
from ebph.profiles.scope import Adopter
from ebph.profiles.store import Store
from ebph.response.holds import Chooser, Holds, everyone

_T = TypeVar("_T")
_LEASE = 3 * SECOND
_TICK = 0.5
_TIDY_INTERVAL = 60
_DELAY_STEP = SECOND // 100
LOSSES = {
    "lost_events": (const.COUNT_LOST_EVENTS, "events were lost because they came too fast"),
    "lost_threads": (const.COUNT_LOST_THREADS, "threads went unwatched for lack of room"),
    "lost_profiles": (const.COUNT_LOST_PROFILES, "programs went unprofiled for lack of room"),
    "lost_pairs": (const.COUNT_LOST_PAIRS, "pairs were not learned for lack of room"),
    "lost_responses": (const.COUNT_LOST_HOLDS, "delays or refusals could not be made"),
}


class Profiling:
    """Lives on the daemon's loop. Whatever takes long goes to one worker, in order."""

    @classmethod
    async def open(cls, options: Options, config: Config, journal: EventLog, pins: Path) -> Self:
        recovery.release_everyone(pins)
        code = await asyncio.to_thread(compile_monitor, options.paths.cache)
        journal.note("DEBUG", f"The kernel programs are build {code.build}, pinned in {pins}")
        # What a --nosave run learned must not come to replace the saved profiles.
        if not options.load or (options.save and recovery.is_throwaway(pins)):
            recovery.discard_monitor(pins)
        profiling = cls(options, config, journal, Monitor(code, pins))
        await profiling._start()
        return profiling

    def __init__(
        self, options: Options, config: Config, journal: EventLog, monitor: Monitor
    ) -> None:
        self.monitor = monitor
        self.config = config
        self.journal = journal
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._worker = ThreadPoolExecutor(1)
        self._package_worker = ThreadPoolExecutor(1)
        self._tasks: set[asyncio.Future[Any]] = set()
        self._resume_timer: asyncio.TimerHandle | None = None
        self._policy = Policy(config["programs"])
        self._evicting = False
        self._closing = False
        self._readopted_after = 0
        self.evicted = 0
        self.on_guilty_peer: Callable[[Event, Config], None] = lambda _alert, _config: None
        self.store = Store(options.paths.state) if options.save else None
        self.holds = Holds(HoldTables(monitor.pins))
        self.catalog = Catalog(self.monitor.tables, self._classify)
        self.adopter = Adopter(self.monitor, options.scope)
        self.reporter = Reporter(self)
        self.exec_refusal = "kill"
        self._warned = dict.fromkeys(LOSSES, 0)

    async def _start(self) -> None:
        if self.monitor.discarded_other_layout:
            self.journal.warning(
                "Another build left its state in the kernel; going on from the last save"
            )
        self._set_scope()
        self._push_settings()
        self._policy.install(self.monitor)
        if self._options.load:
            store = self.store or Store(self._options.paths.state)
            archive.load(self.catalog, store, self.journal.warning)
        self.monitor.attach_process_hooks()
        self.adopter.exclude_ourselves()
        if self.monitor.attach_exec_check():
            self.exec_refusal = "lsm"
        self._loop.add_reader(self.monitor.events.descriptor, self.reporter.read)
        await self.switch_on()
        self.spawn(self._every(lambda: _TICK, self._tick))
        self.spawn(self._every(self._advance_interval, self._advance))
        self.spawn(self._every(lambda: _TIDY_INTERVAL, self._tidy))
        if self.store:
            interval = lambda: self.config["profiles.save_interval"] / SECOND  # noqa: E731
            self.spawn(self._every(interval, self.save))

    def _set_scope(self) -> None:
        scope, earlier = self._options.scope, self.monitor.settings
        same_kind = earlier.scope == scope.kind
        id = scope.identify(earlier.scope_id if same_kind else 0)
        changed = not same_kind or earlier.scope_id != id
        self.monitor.configure(scope=scope.kind, scope_id=id, saving=self._options.save)
        if changed or not self.monitor.threads_are_current:
            self.monitor.forget_threads()

    def _push_settings(self) -> None:
        config = self.config
        if config["response.delay_factor"]:
            self.monitor.attach_stop_hooks()
        self.monitor.tables.blank_pairs[0] = blank_pairs(config["profiles.ignore_calls"])
        self.monitor.configure(
            normal_wait=config["profiles.normal_wait"],
            upgrade_wait=config["profiles.upgrade_probation"],
            min_stable_calls=config["profiles.min_stable_calls"],
            anomaly_limit=config["profiles.anomaly_limit"],
            tolerize_limit=config["profiles.tolerize_limit"],
            log_new_sequences=config["profiles.log_new_sequences"],
            log_command_lines=config["log.command_lines"],
            delay_unit=round(config["response.delay_factor"] * _DELAY_STEP),
            max_delay=config["response.max_delay"],
            max_hold=config["response.max_hold"],
            deny_exec_lfc=config["response.deny_exec_lfc"],
            dry_run=config["response.dry_run"],
        )

    async def reconfigure(self, config: Config) -> None:
        changed = {key for key in config if config[key] != self.config[key]}
        self.config = config
        self._push_settings()
        if "programs" in changed:
            self._policy = Policy(config["programs"])
            await self.in_worker(self._reapply_policy)
        if any(key.startswith(("response.", "programs")) for key in changed):
            self.release(everyone)

    def _reapply_policy(self) -> None:
        self._policy.install(self.monitor)
        for entry in self.catalog.entries():
            self._classify(entry)
        self.adopter.adopt_all()

    def _classify(self, entry: ProfileEntry) -> None:
        if self._policy.classify(self.monitor, entry) and self.monitor.settings.delay_unit:
            # Until now the kernel could not know that this new program is to be spared.
            self._loop.call_soon_threadsafe(self.release, lambda hold: hold.profile == entry.id)

    @property
    def is_monitoring(self) -> bool:
        return bool(self.monitor.settings.monitoring)

    async def switch_on(self) -> None:
        await self.in_worker(self._attach)
        self._renew_lease()

    def _attach(self) -> None:
        settings = self.monitor.settings
        if not self.monitor.has_call_hooks():
            pause = time.monotonic_ns() - settings.paused_at if settings.paused_at else 0
            self.monitor.configure(
                paused=settings.paused + pause, paused_at=0, generation=settings.generation + 1
            )
        self.monitor.configure(monitoring=1)
        self.adopter.adopt_all()
        self.monitor.attach_call_hooks()
        for thread in self.monitor.tables.threads():
            entry = self.catalog.entry(thread.profile) if thread.pid == thread.tid else None
            if entry and thread.root == const.ROOT_HOST:
                upgrades.note_running_libraries(entry, thread.pid)

    async def reattach(self) -> bool:
        def if_monitoring() -> bool:
            if self.is_monitoring:
                self.monitor.reattach_call_hook()
            return self.is_monitoring

        return await self.in_worker(if_monitoring)

    async def switch_off(self) -> None:
        await self.in_worker(self._detach)
        self.release(everyone)
        if self.store:
            await self.save()

    def _detach(self) -> None:
        self.monitor.detach_call_hooks()
        if self.is_monitoring:
            self.monitor.configure(monitoring=0, paused_at=time.monotonic_ns())

    async def save(self) -> int:
        return await self._save_with(archive.save)

    async def save_one(self, entry: ProfileEntry) -> None:
        await self._save_with(archive.save_one, entry)

    async def _save_with(self, saver: Callable[..., _T], *arguments: Any) -> _T:
        if not self.store:
            raise Failure("ebphd was started with --nosave")
        try:
            return await self.in_worker(saver, self.catalog, self.store, *arguments)
        except OSError as error:
            reason = explain_os_error(error)
            raise Failure(f"cannot save profiles ({reason}); earlier saves are intact") from error

    def command(self, name: str, entry: ProfileEntry) -> None:
        self.monitor.command(name, entry.id)
        if name != "sensitize":
            self.release_profile(entry)

    def release_profile(self, entry: ProfileEntry) -> None:
        self.release(lambda hold: entry.id in (hold.profile, hold.source))

    def reset(self, entry: ProfileEntry, ignored_calls: Collection[int]) -> None:
        self.monitor.command("tolerize", entry.id)  # or the change itself would be reported
        set_ignored(self.monitor, entry.id, ignored_calls)
        self.command("reset", entry)
        entry.accepted, entry.trained_since = (), int(time.time())

    def release(self, chosen: Chooser) -> None:
        now = time.monotonic_ns()

        def is_released(hold: struct.hold) -> bool:
            return hold.decided < now and chosen(hold)

        self.resume(is_released)
        # Again, for a thread that had decided to stop but not yet done so.
        self.spawn(self._resume_soon(is_released))

    async def _resume_soon(self, chosen: Chooser) -> None:
        await asyncio.sleep(0.02)
        self.resume(chosen)

    def resume(self, early: Chooser | None = None) -> None:
        if self._resume_timer:
            self._resume_timer.cancel()
        if due := self.holds.resume(early):
            self._resume_timer = self._loop.call_at(due / SECOND, self.resume)

    def losses(self) -> dict[str, int]:
        return {name: self.monitor.tables.counter(which) for name, (which, _) in LOSSES.items()}

    def _renew_lease(self) -> None:
        if not self._closing:
            self.monitor.configure(lease_until=time.monotonic_ns() + _LEASE)

    async def _tick(self) -> None:
        self.resume()  # in case the event was lost
        self._renew_lease()
        for name, count in self.losses().items():
            if count > self._warned[name]:
                self.journal.repeated_warning(name, f"{count} {LOSSES[name][1]}")
                self._warned[name] = count
        if len(self.catalog) > self.config["profiles.max_profiles"] and not self._evicting:
            self._evicting = True
            self.spawn(self._evict())
        self._follow_recreated_cgroup()

    async def _evict(self) -> None:
        def evict() -> int:
            chosen = housekeeping.choose_evictions(
                self.catalog, self.config["profiles.max_profiles"]
            )
            housekeeping.remove(self.catalog, self.store, chosen)
            return len(chosen)

        try:
            count = await self.in_worker(evict)
            self.evicted += count
            outcome = "evicting the least established" if count else "none can be evicted"
            self.journal.repeated_warning(outcome, f"Over profiles.max_profiles; {outcome}")
            if not count:
                await asyncio.sleep(10)
        finally:
            self._evicting = False

    def _follow_recreated_cgroup(self) -> None:
        """systemd removes a unit's cgroup at every stop."""
        with contextlib.suppress(BadInput, OSError):
            scope = self._options.scope
            if scope.cgroup and (id := scope.identify()) != self.monitor.settings.scope_id:
                self.monitor.configure(scope_id=id)
                self.in_background(self.adopter.adopt_all)

    def _advance_interval(self) -> float:
        shortest = min(
            self.config["profiles.normal_wait"], self.config["profiles.upgrade_probation"]
        )
        return float(min(30, max(0.2, shortest / SECOND / 10)))

    async def _advance(self) -> None:
        for entry in await self.in_worker(self._advance_idle_profiles):
            self.reporter.vouching.check_script(entry)

    def _advance_idle_profiles(self) -> list[ProfileEntry]:
        """A running thread moves its own profile on. Returns the scripts that have run again."""
        clock, scripts = self.catalog.training_clock(), []
        for entry, profile in self.catalog.profiles().items() if self.is_monitoring else ():
            if is_frozen(profile) and profile.normal_time <= clock:
                self.monitor.control(const.CONTROL_ADVANCE, entry.id)
            if entry.origin.is_script and entry.checked_runs != profile.runs and profile.last_run:
                scripts.append(entry)
        return scripts

    async def _tidy(self) -> None:
        await self.in_worker(housekeeping.drop_stale_names, self.catalog)
        await self.in_worker(self.holds.forget_the_dead)
        losses = self.losses()
        unwatched = losses["lost_threads"] + losses["lost_profiles"]
        if unwatched > self._readopted_after and self.is_monitoring:
            self._readopted_after = unwatched  # there may be room for them by now
            await self.in_worker(self.adopter.adopt_all)

    async def _every(
        self, interval: Callable[[], float], job: Callable[[], Coroutine[Any, Any, Any]]
    ) -> None:
        while True:
            began = time.monotonic()
            while (left := began + interval() - time.monotonic()) > 0:
                await asyncio.sleep(min(left, _TICK))  # the interval may be set shorter meanwhile
            try:
                await job()
            except (Failure, OSError) as error:
                self.journal.repeated_warning(job.__name__, str(error))

    def in_worker(self, job: Callable[..., _T], *arguments: Any) -> asyncio.Future[_T]:
        return self._loop.run_in_executor(self._worker, job, *arguments)

    def ask_packages(self, job: Callable[..., _T], *arguments: Any) -> asyncio.Future[_T]:
        return self._loop.run_in_executor(self._package_worker, job, *arguments)

    def in_background(self, job: Callable[..., Any], *arguments: Any) -> None:
        self.spawn(self.in_worker(job, *arguments))

    def spawn(self, job: Coroutine[Any, Any, Any] | asyncio.Future[Any]) -> None:
        task = asyncio.ensure_future(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Saves, and leaves the kernel learning but not responding."""
        self._closing = True
        self._loop.remove_reader(self.monitor.events.descriptor)
        self.reporter.finish()
        for pending in (*self._tasks, self._resume_timer):
            if pending:
                pending.cancel()
        self.monitor.configure(lease_until=0)
        recovery.release_everyone(self.monitor.pins)
        try:
            if self.store:
                await self.save()
        finally:
            self._worker.shutdown()
            self._package_worker.shutdown(wait=False, cancel_futures=True)
            self.holds.tables.close()
            self.monitor.close()
