"""Response while the monitor is open: its settings in the kernel, its lease, and its events."""

import asyncio
import time

from msgspec.structs import asdict

from ebph._times import SECOND
from ebph.bans.owner import Bans
from ebph.events.types import LoggedEvent
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.lease import LEASE, RENEWAL_SECONDS
from ebph.kernel.monitor.tables import HoldTables
from ebph.profiles.bursts import burst_id
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.kernel_records import RecordReader
from ebph.profiles.names import Name
from ebph.profiles.session import Listener, Session
from ebph.response.events import Delayed, ExecRefused
from ebph.response.holds import Chooser, Holds, everyone, release_everyone
from ebph.response.peer_bans import ban_peer
from ebph.response.settings import ResponseSettings

_TIDY_INTERVAL = 60
_DELAY_STEP = SECOND // 100
_STOP_UNDER_WAY = 0.02
_REFUSALS = {const.REFUSAL_DRY_RUN: None, const.REFUSAL_LSM: "lsm", const.REFUSAL_KILL: "kill"}


class Responder(Listener):
    """Resumes each held process on time. The kernel responds only while this renews its lease."""

    def __init__(
        self, session: Session, records: RecordReader, bans: Bans, settings: ResponseSettings
    ) -> None:
        self._session = session
        self._monitor = session.monitor
        self._alerts = records.alerts
        self._delayed_bursts = records.delayed_bursts
        self._bans = bans
        self._loop = asyncio.get_running_loop()
        self._holds = Holds(HoldTables(self._monitor.pins))
        self._timer: asyncio.TimerHandle | None = None
        self._is_leased = self._is_closed = False
        self.configure(settings)
        self.exec_refusal = "lsm" if self._monitor.attach_exec_check() else "kill"
        records.handle(const.EVENT_DELAY, self._report_delay)
        records.handle_named(const.EVENT_REFUSAL, self._report_refusal)
        records.handle_once_a_turn(const.EVENT_STOPPED, lambda _pids: self._resume())

    def configure(self, settings: ResponseSettings) -> None:
        self._settings = settings
        if settings.delay_factor:
            self._monitor.attach_stop_hooks()
        self._monitor.configure(
            delay_unit=round(settings.delay_factor * _DELAY_STEP),
            max_delay=settings.max_delay,
            max_hold=settings.max_hold,
            deny_exec_lfc=settings.deny_exec_lfc,
            dry_run=settings.dry_run,
        )

    def take_lease(self) -> None:
        """Lets the kernel respond from now on."""
        if self._is_leased:
            return
        self._is_leased = True
        self._renew_lease()
        background, warn = self._session.background, self._session.events.repeated_warning
        for interval, job in (
            (lambda: RENEWAL_SECONDS, self._tick),
            (lambda: _TIDY_INTERVAL, self._tidy),
        ):
            background.repeat(interval, job, lambda error: warn("holds", str(error)))

    def _renew_lease(self) -> None:
        self._monitor.configure(lease_until=time.monotonic_ns() + LEASE)

    async def _tick(self) -> None:
        self._resume()  # The record of a stop may have been lost.
        self._renew_lease()

    async def _tidy(self) -> None:
        await self._session.background.run(self._holds.forget_the_dead)

    def release(self, chosen: Chooser) -> None:
        """Ends the chosen holds early."""
        now = time.monotonic_ns()

        def is_released(hold: struct.hold) -> bool:
            return hold.decided < now and chosen(hold)

        self._resume(is_released)
        # This is for a thread that had decided to stop, but had not yet done so.
        self._loop.call_later(_STOP_UNDER_WAY, self._resume, is_released)

    def _resume(self, early: Chooser | None = None) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._is_closed and (due := self._holds.resume(early)):
            self._timer = self._loop.call_at(due / SECOND, self._resume)

    def held_until(self) -> dict[int, int]:
        return self._holds.held_until()

    def profile_spared(self, entry: ProfileEntry) -> None:
        if self._settings.delay_factor:
            self._loop.call_soon_threadsafe(self.release, lambda hold: hold.profile == entry.id)

    def profile_pardoned(self, entry: ProfileEntry) -> None:
        self.release(lambda hold: entry.id in (hold.profile, hold.source))

    def peer_is_guilty(self, alert: LoggedEvent) -> None:
        ban_peer(self._bans, alert, self._settings)

    def switched_off(self) -> None:
        self.release(everyone)

    def closing(self) -> None:
        self._is_closed = True
        self._monitor.configure(lease_until=0)
        release_everyone(self._monitor.pins)
        # This waits its turn behind any tidying that still reads them.
        self._session.background.run(self._holds.tables.close)

    def _report_delay(self, entry: ProfileEntry, event: struct.event) -> None:
        if not event.dry_run:
            self._delayed_bursts.note_delay(event.burst)
        delayed = Delayed(
            **asdict(self._alerts.process(entry, event)),
            lfc=event.lfc,
            seconds=event.delay / SECOND,
            dry_run=bool(event.dry_run),
            burst=burst_id(event.burst),
        )
        verb = "Would delay" if event.dry_run else "Delaying"
        message = f"{verb} PID {event.pid} ({entry.label}) from LFC {event.lfc}"
        self._session.events.write(delayed, message, "WARNING")

    def _report_refusal(self, entry: ProfileEntry, event: struct.event, target: Name) -> None:
        method = _REFUSALS[event.refusal]
        alert, situation = self._alerts.describe_exec(entry, event)
        verb = "Refused" if method else "Would refuse"
        self._alerts.write(
            ExecRefused(
                **asdict(alert), target=target.exe, lfc=event.lfc, method=method, dry_run=not method
            ),
            f"{verb} exec of {target.exe} in PID {event.pid} ({entry.label})",
            self._alerts.provenance_of_exec(alert, situation, event),
            self._alerts.peer_at_exec(event),
        )
