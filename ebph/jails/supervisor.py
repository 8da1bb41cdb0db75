"""Keeping the jails running, from one plan to the next."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from ebph._addresses import Span
from ebph._background import Background
from ebph.bans import keys
from ebph.bans.exemptions import SparedRanges
from ebph.feature import Context
from ebph.jails import messages
from ebph.jails.bans import JailBans
from ebph.jails.definitions import Jail
from ebph.jails.ignore_files import IgnoreFiles
from ebph.jails.late_names import LateNames
from ebph.jails.loading import JailPlan
from ebph.jails.run import JailRun
from ebph.jails.sockets import ReportSocket
from ebph.jails.store import Ban
from ebph.kernel.network import bans as kernel_bans
from ebph.kernel.network.bans import BanMaps

_TICK = 1
_SWEPT_A_TICK = 20_000
_FORGET_SECONDS = 600


class Supervisor:
    """Runs the jails of a plan: restarts their worker, sweeps their bans, and lifts wrong ones."""

    def __init__(self, context: Context, clear_cache: Callable[[], None]) -> None:
        self._clear_cache = clear_cache
        self.plan = JailPlan()
        self.run: JailRun | None = None
        self.maps: BanMaps | None = None
        self.bans = JailBans(context, self._on_saved)
        self.ignore_files = IgnoreFiles()
        self.on_tick: Callable[[], None] = lambda: None
        self._events = context.events
        self._exemptions = context.bans.exemptions
        self._pins = context.pins
        self._syslog = ReportSocket(context.paths.syslog_socket, socket.SOCK_DGRAM)
        self._reports = ReportSocket(context.paths.report_socket, socket.SOCK_SEQPACKET)
        self._background = Background("supervisor")
        self._late_names = LateNames(self._background, self._exemptions.mark_stale)
        self._changing = asyncio.Lock()
        self._tickers: list[asyncio.Future[object]] = []
        self._forget_at = 0.0

    def prepare(self, plan: JailPlan) -> None:
        """Opens the maps, which the filter needs before it is loaded."""
        if plan.jails and not self.maps:
            self.maps = BanMaps(self._pins, self._clear_cache)

    async def switch_to(self, plan: JailPlan, anew: bool) -> None:
        """Puts a plan in force. With `anew`, it says again what is not supported."""
        async with self._changing:
            earlier, self.plan = self.plan, plan
            if anew or plan != earlier:
                self._late_names.await_names(plan.unresolved)
                for name, reason in plan.failed.items():
                    self._events.warning(f"The jail {name} does not run: {reason}")
                for note in plan.unsupported:
                    self._events.warning(f"fail2ban_dir: {note}")
            if plan.jails:
                await self._survey()
            await self._read_ignore_files(anew)
            if (plan.jails, plan.group) != (earlier.jails, earlier.group):
                await self._end_run()
                await self.bans.serve(plan.jails, self.maps)
                await self._lift_bans_on(self._exemptions.latest.reasons)
                await self._lift_ignored()
                await self._begin_run()
            if not plan.jails:
                self._close_maps()
                kernel_bans.remove_pins(self._pins)
                self._stop_ticking()
            elif not self._tickers:
                self._tickers = [
                    self._background.repeat(lambda: _TICK, job, self._warn)
                    for job in (self._tick, self._read_ignore_files)
                ]

    async def _read_ignore_files(self, anew: bool = False) -> None:
        jails = self.plan.jails
        if any(jail.ignore_files for jail in jails) and await self._background.run(
            self.ignore_files.refresh, jails, anew
        ):
            for number, jail in enumerate(self.run.jails if self.run else ()):
                if jail.ignore_files and (now := self._current(jail.name)):
                    self._send(messages.Ignore(number, list(self.ignore_files.ignored_by(now))))
            await self._lift_ignored()

    def _current(self, name: str) -> Jail | None:
        return next((jail for jail in self.plan.jails if jail.name == name), None)

    async def _begin_run(self) -> None:
        jails = [replace(j, ignore=self.ignore_files.ignored_by(j)) for j in self.plan.jails]
        descriptors = list[int | None]()
        for end, is_used in (
            (self._syslog, any(jail.syslog for jail in jails)),
            (self._reports, any(jail.channel for jail in jails)),
        ):
            if not is_used:
                end.close()
            descriptors.append(end.open_to(self.plan.group) if is_used else None)
        if jails:
            self.bans.save()
            saved = await self.bans.with_store(lambda store: store.checkpoints())
            spared = self._exemptions.latest.ranges
            self.run = JailRun(jails, saved, self.bans, spared, descriptors[0], descriptors[1])
            await self.run.begin()

    async def _end_run(self) -> None:
        if self.run:
            await self.run.end()
        self.run = None

    def _stop_ticking(self) -> None:
        while self._tickers:
            self._tickers.pop().cancel()

    def _warn(self, error: Exception) -> None:
        self._events.repeated_warning("jails", f"The jails are in trouble: {error}")

    async def _tick(self) -> None:
        async with self._changing:
            await self._tend()

    async def _tend(self) -> None:
        if self.run and self.run.listening.done():
            why = self.run.listening.result()
            self._events.repeated_warning("worker", f"Restarting the jails' worker: {why}")
            await self._end_run()
        if not self.run:
            await self._begin_run()
        self.bans.table.sweep(_SWEPT_A_TICK)
        if self._exemptions.is_stale:
            await self._survey()
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_SECONDS
            await self.bans.with_store(lambda store: store.forget_the_old(time.time()))
        self.on_tick()

    async def _survey(self) -> None:
        """Refreshes who is spared, and lifts the bans that turn out to be wrong.

        A survey is too slow to come before each ban.
        """
        if (newly_spared := await self._exemptions.refresh(self._late_names.spared())) is not None:
            self._send(messages.Spare(self._exemptions.latest.ranges))
            await self._lift_bans_on(newly_spared)

    async def _lift_bans_on(self, ranges: Iterable[tuple[int, int]]) -> None:
        table, spared, ranges = self.bans.table, self._exemptions.latest, list(ranges)

        def find() -> list[tuple[bytes, str]]:
            if all(first == last for first, last in ranges):
                return list({found for each in ranges for found in table.covering(each)})
            every = ((key, name) for name, bans in table.expiries.items() for key in list(bans))
            return [(key, name) for key, name in every if spared.reason(key)]

        if found := await asyncio.to_thread(find):
            await self._lift(await self.bans.find(found))
        for key, _ in found[:20]:
            self._events.warning(
                f"The ban on {keys.as_text(key)} is lifted: it is {spared.reason(key)}"
            )

    async def _lift_ignored(self) -> None:
        def find() -> list[tuple[bytes, str]]:
            found = []
            for jail in (each for each in self.plan.jails if each.ignore or each.ignore_files):
                ignored = SparedRanges(dict.fromkeys(self.ignore_files.ignored_by(jail), "ignored"))
                banned = list(self.bans.table.expiries.get(jail.name, ()))
                found += [(key, jail.name) for key in banned if ignored.reason(key)]
            return found

        if found := await asyncio.to_thread(find):
            await self._lift(await self.bans.find(found))

    async def _lift(self, bans: list[Ban]) -> None:
        numbers = {
            jail.name: number for number, jail in enumerate(self.run.jails if self.run else ())
        }
        for ban in bans:
            if self.run and ban.jail in numbers:
                await self.run.worker.send(messages.Forget(numbers[ban.jail], ban.key))
        await self.bans.lift(bans)

    async def unban(self, spans: Iterable[Span]) -> dict[Span, list[Ban]]:
        """Lifts every ban that covers one of these."""
        lifted = {}
        for span in spans if self.plan.jails else ():
            lifted[span] = await self.bans.covering(keys.range_of(span))
            await self._lift(lifted[span])
        return lifted

    def _on_saved(self, bans: list[Ban]) -> None:
        if bans:
            self._exemptions.mark_stale()
        readers = {jail.name for jail in self.plan.jails if jail.reads_bans}
        if bans and readers:
            # As fail2ban logs them, which is what a `recidive` filter expects.
            start = f"{time.strftime('%Y-%m-%d %H:%M:%S')} fail2ban.actions [1]: NOTICE"
            lines = (
                f"{start} [{ban.jail}] Ban {keys.as_text(ban.key).partition('/')[0]}\n"
                for ban in bans
                if ban.jail not in readers
            )
            self._send(messages.BanLines("".join(lines).encode()))

    def _send(self, order: object) -> None:
        if self.run and not self.run.listening.done():
            self._background.spawn(self.run.worker.send(order))

    def _close_maps(self) -> None:
        if self.maps:
            self.maps.close()
        self.maps = None

    async def close(self) -> None:
        """Ends the worker and saves. The bans stay in the kernel."""
        async with self._changing:
            self._background.cancel()
            await self._end_run()
            for end in (self._syslog, self._reports):
                with contextlib.suppress(OSError):
                    end.close()
            await self.bans.close()
            self._close_maps()
