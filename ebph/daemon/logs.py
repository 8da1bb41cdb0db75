"""The logs' settings and status, and the outputs that every event goes to."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from ebph.daemon.results import LogsStatus
from ebph.events.forwarding import Forwarder
from ebph.events.settings import LogSettings
from ebph.events.subscriptions import Subscriptions
from ebph.events.types import LoggedEvent
from ebph.feature import Cause, Context, Feature, Method
from ebph.metrics import Metric, losses


class Logs(Feature[LogSettings, LogsStatus]):
    """Rotates the logs, and passes events on to the history, journald, syslog and subscribers."""

    settings = LogSettings

    def __init__(self, context: Context) -> None:
        self.forwarder = Forwarder(context.paths.root, context.events.repeated_warning)
        self.subscriptions = Subscriptions()
        self._context = context
        outputs = (context.history, self.forwarder, self.subscriptions)
        context.events.listeners += [output.note for output in outputs]

    def methods(self) -> Iterable[Method]:
        return [Method("alerts", self.alerts)]

    async def alerts(self) -> list[LoggedEvent]:
        return self._context.history.alerts()

    @contextlib.asynccontextmanager
    async def change(self, new: LogSettings, cause: Cause) -> AsyncIterator[None]:
        if cause.is_start:  # The other features write events as they start.
            self._apply(new)
        yield
        self._apply(new)

    def _apply(self, settings: LogSettings) -> None:
        events = self._context.events
        events.max_bytes, events.keep = settings.max_megabytes << 20, settings.keep
        self.forwarder.switch_to(settings.forward)
        # Under systemd, standard error goes to the journal too.
        events.echo_events = settings.forward == "none" or not self._context.systemd_unit

    async def status(self) -> LogsStatus:
        lost_lines = self._context.events.lost_lines
        return LogsStatus(lost_lines, self.forwarder.lost, self.subscriptions.lost)

    @staticmethod
    def metrics(status: LogsStatus) -> Iterable[Metric]:
        return [losses(status)]
