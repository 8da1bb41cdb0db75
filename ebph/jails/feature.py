"""Jails as a feature of the daemon."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from ebph.bans.keys import Range
from ebph.feature import Cause, Context, Feature
from ebph.firewall.feature import Firewall
from ebph.jails.results import JailsStatus
from ebph.jails.settings import JailsConfig
from ebph.kernel.network.bans import remove_pins
from ebph.metrics import Metric, counter, gauge

if TYPE_CHECKING:
    from ebph.jails.running import RunningJails

_COUNTERS = {
    "lines": "Log lines read.",
    "failures": "Failures counted.",
    "bans": "Bans made.",
    "dropped": "Packets that its bans dropped.",
}
_LOSSES = ("long_lines", "slow_lines", "evicted", "lost_bans", "lost_lines")


class Jails(Feature[JailsConfig, JailsStatus]):
    """Bans the addresses that fail too often, by logs and by servers' own reports."""

    settings = JailsConfig

    def __init__(self, context: Context) -> None:
        self._context = context
        self._firewall = context.feature(Firewall)
        self._running: RunningJails | None = None

    @contextlib.asynccontextmanager
    async def change(self, new: JailsConfig, cause: Cause) -> AsyncIterator[None]:
        if (new.jails or new.fail2ban_dir) and not self._running:
            from ebph.jails import running  # A daemon with no jails never loads it.

            self._running = running.RunningJails(self._context, self._firewall)
        if self._running:
            async with self._running.change(new, cause):
                yield
        else:
            yield
            remove_pins(self._context.pins)  # An earlier daemon may have left its bans.

    def ignored(self) -> list[Range]:
        """Returns the addresses that any jail is told never to ban."""
        if not self._running:
            return []
        plan, files = self._running.supervisor.plan, self._running.supervisor.ignore_files
        return [each for jail in plan.jails for each in files.ignored_by(jail)]

    def warnings(self) -> Iterable[str]:
        return self._running.warnings() if self._running else ()

    async def status(self) -> JailsStatus:
        return await self._running.views.status() if self._running else JailsStatus()

    @staticmethod
    def metrics(status: JailsStatus) -> Iterator[Metric]:
        def by_jail(field: str) -> dict[str, float]:
            return {jail.name: getattr(jail, field) for jail in status.jails}

        running = {jail.name: jail.state == "running" for jail in status.jails}
        yield gauge("jail_running", "Whether the jail has a source to read.", running, "jail")
        yield gauge("jail_banned", "Bans in force.", by_jail("banned"), "jail")
        for field, help in _COUNTERS.items():
            yield counter(f"jail_{field}", help, by_jail(field), "jail")
        lost = {(jail.name, what): getattr(jail, what) for jail in status.jails for what in _LOSSES}
        yield counter("jail_lost", "What a jail skipped or had no room for.", lost, "jail", "what")
        if status.reports:
            outcomes = asdict(status.reports)
            attached = {role: outcomes.pop(role) for role in ("writers", "readers")}
            yield gauge("report_clients", "Who is attached to the reporting API.", attached, "role")
            yield counter("reports", "Reports by what became of them.", outcomes, "outcome")

    async def close(self, restarting: bool, save: bool) -> None:
        if self._running:
            await self._running.supervisor.close()

    @staticmethod
    def check(settings: JailsConfig) -> None:
        from ebph.jails.loading import load_jails

        load_jails(settings)
