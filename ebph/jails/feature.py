"""The jails as a part of the daemon."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path

from ebph._addresses import Span
from ebph._errors import Failure
from ebph._paths import Paths
from ebph.bans import keys
from ebph.events.log import EventLog
from ebph.firewall.feature import Filtering
from ebph.jails import messages
from ebph.jails.ban_table import Spared
from ebph.jails.bans import JailBans
from ebph.jails.late_names import LateNames
from ebph.jails.run import JailRun
from ebph.jails.settings import JailPlan, as_range
from ebph.jails.sockets import ReportSocket
from ebph.jails.store import Ban
from ebph.kernel.network import bans as kernel_bans
from ebph.kernel.network.bans import BanMaps, JailScope

_TICK = 1
_SWEPT_A_TICK = 20_000
_SURVEY_SECONDS = 30
_FORGET_SECONDS = 600
_MOST_ALLOWED = 10_000


def scopes_of(plan: JailPlan) -> tuple[JailScope, ...]:
    enforced = (jail for jail in plan.jails if not jail.dry_run)
    return tuple(JailScope(j.name, j.ipv6_prefix, j.protocols, j.ports) for j in enforced)


class Jailing:
    def __init__(self, paths: Paths, journal: EventLog, filtering: Filtering, pins: Path) -> None:
        self.plan = JailPlan()
        self.run: JailRun | None = None
        self.maps: BanMaps | None = None
        self.bans = JailBans(paths.state / "jails.sqlite", journal, self._on_saved)
        self.on_tick: Callable[[], None] = lambda: None
        self._journal = journal
        self._filtering = filtering
        self._pins = pins
        self._syslog = ReportSocket(paths.syslog_socket, socket.SOCK_DGRAM)
        self._reports = ReportSocket(paths.report_socket, socket.SOCK_SEQPACKET)
        self._late_names = LateNames(self.survey_soon)
        self._changing = asyncio.Lock()
        self._keeper: asyncio.Task[None] | None = None
        self._sends: set[asyncio.Task[None]] = set()
        self._survey_at = self._forget_at = 0.0

    def prepare(self, plan: JailPlan) -> None:
        """Before the filter is loaded, which needs the maps."""
        if plan.jails and not self.maps:
            self.maps = BanMaps(self._pins)
            self._filtering.ban_maps = self.maps.descriptors

    async def switch_to(self, plan: JailPlan, anew: bool) -> None:
        """With `anew`, it says again what is not supported."""
        async with self._changing:
            earlier, self.plan = self.plan, plan
            if anew or plan != earlier:
                self._late_names.await_names(plan.unresolved)
                for name, reason in plan.failed.items():
                    self._journal.warning(f"The jail {name} does not run: {reason}")
                for note in plan.unsupported:
                    self._journal.warning(f"fail2ban_dir: {note}")
            if plan.jails:
                await self._survey()
            if (plan.jails, plan.group) != (earlier.jails, earlier.group):
                await self._end_run()
                await self.bans.serve(plan.jails, self.maps)
                await self._lift_bans_on(self.bans.spared.reasons)
                await self._lift_ignored()
                await self._begin_run()
            if not plan.jails:
                self._close_maps()
                kernel_bans.remove_pins(self._pins)
            elif not self._keeper or self._keeper.done():
                self._keeper = asyncio.create_task(self._keep())

    async def _begin_run(self) -> None:
        jails, descriptors = self.plan.jails, list[int | None]()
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
            self.run = JailRun(jails, saved, self.bans, descriptors[0], descriptors[1])
            await self.run.begin()

    async def _end_run(self) -> None:
        if self.run:
            await self.run.end()
        self.run = None

    async def _keep(self) -> None:
        while self.plan.jails:
            await asyncio.sleep(_TICK)
            try:
                async with self._changing:
                    await self._tick()
            except (Failure, OSError) as error:
                self._journal.repeated_warning("jails", f"The jails are in trouble: {error}")

    async def _tick(self) -> None:
        if not self.plan.jails:
            return
        if self.run and self.run.listening.done():
            why = self.run.listening.result()
            self._journal.repeated_warning("worker", f"Restarting the jails' worker: {why}")
            await self._end_run()
        if not self.run:
            await self._begin_run()
        self.bans.table.sweep(_SWEPT_A_TICK)
        if time.monotonic() >= self._survey_at:
            await self._survey()
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_SECONDS
            await self.bans.with_store(lambda store: store.forget_the_old(time.time()))
        self.on_tick()

    def survey_soon(self) -> None:
        self._survey_at = 0

    async def _survey(self) -> None:
        """Too slow to come before each ban, so it follows them, and lifts any that were wrong."""
        self._survey_at = time.monotonic() + _SURVEY_SECONDS
        filtering = self._filtering
        added = await filtering.in_worker(
            lambda: filtering.lists.store.newest_allowed(time.time(), _MOST_ALLOWED)
        )
        allowed = dict.fromkeys([*filtering.ruleset.settings.allow, *added], "on the allow list")
        spans = allowed | await self._filtering.spared_from_bans()
        reasons = self._late_names.spared() | {as_range(span): why for span, why in spans.items()}
        earlier = self.bans.spared
        if reasons != earlier.reasons:
            self.bans.spared = Spared(reasons)
            self._send(messages.Spare(self.bans.spared.ranges))
            await self._lift_bans_on(reasons.keys() - earlier.reasons.keys())

    async def _lift_bans_on(self, ranges: Iterable[tuple[int, int]]) -> None:
        table, spared, ranges = self.bans.table, self.bans.spared, list(ranges)

        def find() -> list[tuple[bytes, str]]:
            if all(first == last for first, last in ranges):
                return list({found for each in ranges for found in table.covering(each)})
            every = ((key, name) for name, bans in table.expiries.items() for key in list(bans))
            return [(key, name) for key, name in every if spared.reason(key)]

        if found := await asyncio.to_thread(find):
            await self._lift(await self.bans.find(found))
        for key, _ in found[:20]:
            self._journal.warning(
                f"The ban on {keys.as_text(key)} is lifted: it is {spared.reason(key)}"
            )

    async def _lift_ignored(self) -> None:
        def find() -> list[tuple[bytes, str]]:
            found = []
            for jail in (each for each in self.plan.jails if each.ignore):
                ignored = Spared(dict.fromkeys(jail.ignore, "ignored"))
                banned = list(self.bans.table.expiries[jail.name])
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
            lifted[span] = await self.bans.covering(as_range(span))
            await self._lift(lifted[span])
        return lifted

    def _on_saved(self, bans: list[Ban]) -> None:
        if bans:
            self.survey_soon()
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
            self._in_background(self.run.worker.send(order))

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._sends.add(task)
        task.add_done_callback(self._sends.discard)

    def _close_maps(self) -> None:
        self._filtering.ban_maps = {}
        if self.maps:
            self.maps.close()
        self.maps = None

    async def close(self) -> None:
        """The bans stay in the kernel."""
        async with self._changing:
            if self._keeper:
                self._keeper.cancel()
            self._late_names.await_names(())
            await self._end_run()
            for end in (self._syslog, self._reports):
                with contextlib.suppress(OSError):
                    end.close()
            await self.bans.close()
            self._close_maps()
