"""The jobs that a session repeats: saving, evicting, advancing idle profiles, noticing losses."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from ebph._errors import BadInput
from ebph._times import SECOND
from ebph.kernel.loader.layout import const
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.progress import is_frozen
from ebph.profiles.session import Session
from ebph.profiles.vouching import Vouching

_TICK = 0.5
_TIDY_INTERVAL = 60
_PAUSE_WHEN_STUCK = 10
_LOST_CALLS = "calls went unchecked, as the kernel skipped our hooks"
_LOSSES = {
    "lost_events": (const.COUNT_LOST_EVENTS, "events were lost because they came too fast"),
    "lost_threads": (const.COUNT_LOST_THREADS, "threads went unwatched for lack of room"),
    "lost_profiles": (const.COUNT_LOST_PROFILES, "programs went unprofiled for lack of room"),
    "lost_pairs": (const.COUNT_LOST_PAIRS, "pairs were not learned for lack of room"),
    "lost_responses": (const.COUNT_LOST_HOLDS, "delays or refusals could not be made"),
}


class Upkeep:
    """Runs a session's periodic jobs, such as saving and evicting, until the session closes."""

    def __init__(self, session: Session, vouching: Vouching) -> None:
        self._room = session.room
        self._session = session
        self._vouching = vouching
        self._catalog = session.catalog
        self._warned = Counter[str]()
        self._unsure_exits = 0
        self._lost_by_sender: dict[tuple[int, int], int] = {}
        self._readopted_after = 0

    def start(self) -> None:
        session = self._session
        self._repeat(lambda: _TICK, self._tick)
        self._repeat(lambda: _TICK, self._make_up_for_skips)
        self._repeat(lambda: _TICK, self._evict)
        self._repeat(lambda: _TICK, self._make_room)
        self._repeat(self._advance_interval, self._advance)
        self._repeat(lambda: _TIDY_INTERVAL, self._tidy)
        if session.store:
            self._repeat(lambda: session.config.profiles.save_interval / SECOND, session.save)

    def _repeat(self, interval: Callable[[], float], job: Callable[[], Awaitable[object]]) -> None:
        warn = self._session.events.repeated_warning
        self._session.background.repeat(interval, job, lambda error: warn(job.__name__, str(error)))

    def losses(self) -> dict[str, int]:
        monitor = self._session.monitor
        counted = {name: monitor.tables.counter(which) for name, (which, _) in _LOSSES.items()}
        counted["lost_events"] += monitor.events.lost
        return counted | {"lost_calls": monitor.skips.lost_calls}

    async def _tick(self) -> None:
        for name, count in self.losses().items():
            if count > self._warned[name]:
                what = _LOSSES[name][1] if name in _LOSSES else _LOST_CALLS
                self._session.events.repeated_warning(name, f"{count} {what}")
                self._warned[name] = count
                if name == "lost_events":
                    self._name_senders()
        self._follow_recreated_cgroup()

    def _name_senders(self) -> None:
        earlier, self._lost_by_sender = (
            self._lost_by_sender,
            self._session.monitor.shares.lost_events(),
        )
        for (profile, user), count in self._lost_by_sender.items():
            if (more := count - earlier.get((profile, user), 0)) > 0:
                entry = self._catalog.entry(profile)
                self._session.events.crowding.note(
                    "ring", entry.origin.exe if entry else None, user, more
                )

    async def _make_room(self) -> None:
        if self._room.crowded():
            began = time.monotonic()
            await self._tidy()
            # What cannot be taken back must not keep the daemon busy.
            if self._room.crowded():
                await asyncio.sleep(max(_PAUSE_WHEN_STUCK, 10 * (time.monotonic() - began)))

    async def _make_up_for_skips(self) -> None:
        session = self._session
        if session.monitor.needs_backups():
            await session.background.run(session.monitor.attach_backups)
            session.events.note("INFO", "This kernel preempts hooks, so each now has a backup")
        if (unsure := session.monitor.unsure_exits()) != self._unsure_exits:
            self._unsure_exits = unsure
            gone = await session.background.run(session.adopter.threads_gone)
            await asyncio.sleep(_TICK)  # One that is in the middle of an exec seems gone too.
            await session.background.run(session.adopter.forget, gone)

    def _follow_recreated_cgroup(self) -> None:
        """Follows the watched cgroup if it is made anew. systemd removes a unit's at every stop."""
        session = self._session
        with contextlib.suppress(BadInput, OSError):
            known = session.monitor.settings.scope_id
            if session.scope.cgroup and (id := session.scope.identify()) != known:
                session.monitor.configure(scope_id=id)
                session.background.spawn(session.background.run(session.adopter.adopt_all))

    async def _evict(self) -> None:
        session, limit = self._session, self._session.config.profiles.max_profiles
        if len(self._catalog) <= limit:
            return
        count = await session.background.run(self._room.evict_down_to, limit)
        outcome = "evicting the least established" if count else "none can be evicted"
        session.events.repeated_warning(outcome, f"Over profiles.max_profiles; {outcome}")
        if not count:
            await asyncio.sleep(_PAUSE_WHEN_STUCK)

    def _advance_interval(self) -> float:
        settings = self._session.config.profiles
        shortest = min(settings.normal_wait, settings.upgrade_probation)
        return min(30, max(0.2, shortest / SECOND / 10))

    async def _advance(self) -> None:
        for entry in await self._session.background.run(self._advance_idle_profiles):
            self._vouching.check_script(entry)

    def _advance_idle_profiles(self) -> list[ProfileEntry]:
        """Moves on the frozen profiles whose wait is over, as a running thread does for its own.

        Returns the scripts that have run again.
        """
        monitor, clock, scripts = self._session.monitor, self._catalog.training_clock(), []
        for entry, profile in self._catalog.profiles().items() if monitor.is_monitoring else ():
            if is_frozen(profile) and profile.normal_time <= clock:
                monitor.control(const.CONTROL_ADVANCE, entry.id)
            if entry.origin.is_script and entry.checked_runs != profile.runs and profile.last_run:
                scripts.append(entry)
        return scripts

    async def _tidy(self) -> None:
        session = self._session
        await session.background.run(self._room.tidy)
        losses = self.losses()
        unwatched = losses["lost_threads"] + losses["lost_profiles"]
        if unwatched > self._readopted_after and session.monitor.is_monitoring:
            self._readopted_after = unwatched  # There may be room for them by now.
            await session.background.run(session.adopter.adopt_all)
