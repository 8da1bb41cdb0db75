"""Incidents as a feature of the daemon."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator

from ebph.config.schema import Section
from ebph.events.types import SEVERITIES
from ebph.feature import Cause, Context, Feature, Method
from ebph.incidents.api import IncidentsApi
from ebph.incidents.events import IncidentOpened
from ebph.incidents.keeper import Keeper
from ebph.incidents.results import IncidentsStatus
from ebph.metrics import Metric, counter, gauge


class IncidentSettings(Section, frozen=True):
    """Incidents have no settings."""


class Incidents(Feature[IncidentSettings, IncidentsStatus]):
    """Joins every feature's alerts into incidents, and keeps those."""

    settings = IncidentSettings
    events = (IncidentOpened,)

    def __init__(self, context: Context) -> None:
        self._context = context
        self.keeper = Keeper(context.events)
        self._earlier = list(context.features)
        # With --nosave they last only as long as the daemon.
        folder = context.paths.state if context.options.save else context.paths.socket.parent
        self._path = folder / ("incidents.sqlite" if context.options.save else "ebph-incidents")
        context.events.count_from_zero(IncidentOpened, "low", "high")

    def methods(self) -> Iterable[Method]:
        wrapped = (method for feature in self._earlier for method in feature.methods())
        return IncidentsApi(self._context, self.keeper, wrapped).methods()

    @contextlib.asynccontextmanager
    async def change(self, new: IncidentSettings, cause: Cause) -> AsyncIterator[None]:
        if cause.is_start:  # The other features may raise alerts as they start.
            self._discard_unsaved()
            await self.keeper.open(self._path)
        yield

    def _discard_unsaved(self) -> None:
        if not self._context.options.save:
            self._path.unlink(missing_ok=True)

    async def status(self) -> IncidentsStatus:
        book = self.keeper.book
        counts = Counter[str](case.incident.severity for case in book if not case.incident.accepted)
        return IncidentsStatus({each: counts[each] for each in SEVERITIES}, book.evicted)

    @staticmethod
    def metrics(status: IncidentsStatus) -> Iterator[Metric]:
        by_severity = status.incidents_by_severity
        yield gauge("incidents", "Incidents that nobody has accepted.", by_severity, "severity")
        yield counter("evicted_incidents", "Incidents evicted for room.", status.evicted_incidents)

    async def finish(self) -> None:
        await self.keeper.close()
        self._discard_unsaved()
