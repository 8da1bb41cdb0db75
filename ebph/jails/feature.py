"""Jails as a feature of the daemon."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator

from msgspec.structs import asdict

from ebph.feature import Cause, Context, Feature
from ebph.firewall.feature import Firewall
from ebph.jails.loading import load_jails
from ebph.jails.results import JailsStatus
from ebph.jails.settings import JailsConfig
from ebph.jails.stage import JailStage
from ebph.jails.supervisor import Supervisor
from ebph.jails.views import JailEntries, JailViews
from ebph.metrics import Metric, counter, gauge

_COUNTERS = {
    "lines": "Log lines read.",
    "failures": "Failures counted.",
    "bans": "Bans made.",
    "dropped": "Packets that its bans dropped.",
}
_LOSSES = ("long_lines", "slow_lines", "evicted", "lost_bans")


class Jails(Feature[JailsConfig, JailsStatus]):
    """Bans the addresses that fail too often, by logs and by servers' own reports."""

    settings = JailsConfig

    def __init__(self, context: Context) -> None:
        self._config = JailsConfig()
        self._supervisor = Supervisor(context)
        self._views = JailViews(self._supervisor, context.events)
        self._firewall = context.feature(Firewall)
        self._firewall.entry_sources.append(JailEntries(self._supervisor))

    @contextlib.asynccontextmanager
    async def change(self, new: JailsConfig, cause: Cause) -> AsyncIterator[None]:
        supervisor, plan = self._supervisor, self._supervisor.plan
        if cause.is_reload or new != self._config:
            plan = await asyncio.to_thread(load_jails, new, None if cause.is_start else plan)
        supervisor.prepare(plan)
        self._firewall.propose(JailStage, JailStage.of(plan, supervisor.maps))
        yield
        self._config = new
        await supervisor.switch_to(plan, anew=cause.is_reload)

    def warnings(self) -> Iterable[str]:
        return [*self._views.warnings(), *self._supervisor.plan.unsupported]

    async def status(self) -> JailsStatus:
        return await self._views.status()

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

    async def close(self, restarting: bool) -> None:
        await self._supervisor.close()

    @staticmethod
    def check(settings: JailsConfig) -> None:
        load_jails(settings)
