"""The logs' settings and status, and the outputs that every event goes to."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable

from ebph import _stalls
from ebph._background import Background
from ebph._text import decode
from ebph._times import rfc3339
from ebph.daemon.results import CrowdingRow, LogsStatus, StallRow
from ebph.events.forwarding import Forwarder
from ebph.events.settings import LogSettings
from ebph.events.subscriptions import Subscriptions
from ebph.events.types import LoggedEvent
from ebph.feature import Cause, Context, Feature, Method
from ebph.metrics import Metric, gauge, losses

_LOOK_SECONDS = 1
_MOST_SHOWN = 20
_WORTH_A_WARNING = 3  # seconds of a stall


class Logs(Feature[LogSettings, LogsStatus]):
    """Rotates the logs, and passes events on to the history, journald, syslog and subscribers."""

    settings = LogSettings

    def __init__(self, context: Context) -> None:
        self.forwarder = Forwarder(context.paths.root, context.events.repeated_warning)
        self.subscriptions = Subscriptions()
        self._context = context
        self._background = Background("logs")
        self._warned: set[str] = set()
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
            self._background.repeat(lambda: _LOOK_SECONDS, self._look, lambda _: None)
        yield
        self._apply(new)

    def _apply(self, settings: LogSettings) -> None:
        events = self._context.events
        for file in events.files:
            file.settings = settings
        self.forwarder.switch_to(settings)
        # Under systemd, standard error goes to the journal too.
        events.echo_events = settings.forward == "none" or not self._context.systemd_unit

    def _stalls(self) -> list[StallRow]:
        events, stalls = self._context.events, _stalls.stalls()
        if seconds := events.writer.stalled_for():
            stalls.append(_stalls.Stall(f"the log in {events.files[0].path.parent}", seconds))
        longest = sorted(stalls, key=lambda each: -each.seconds)[:_MOST_SHOWN]
        return [StallRow(decode(os.fsencode(name)), int(seconds)) for name, seconds in longest]

    def _troubles(self, stalls: Iterable[StallRow]) -> list[str]:
        return [
            *(
                f"{each.source} does not answer"
                for each in stalls
                if each.seconds >= _WORTH_A_WARNING
            ),
            *(
                f"cannot write {decode(bytes(file.path))}: {problem.strerror or problem}"
                for file in self._context.events.files
                if (problem := file.problem)
            ),
        ]

    async def _look(self) -> None:
        events = self._context.events
        for event, message in events.crowding.news():
            events.write(event, message, "WARNING")
        troubles = self._troubles(self._stalls())
        for trouble in set(troubles) - self._warned:
            events.warning(trouble[0].upper() + trouble[1:])
        self._warned = set(troubles)

    async def status(self) -> LogsStatus:
        events, stalls = self._context.events, self._stalls()
        crowders = events.crowding.recent()[:_MOST_SHOWN]
        return LogsStatus(
            events.writer.lost,
            self.forwarder.lost,
            self.subscriptions.lost,
            events.left_out,
            [CrowdingRow(*who, each.count, rfc3339(each.last)) for who, each in crowders],
            stalls,
            [*self._troubles(stalls), *(who.sentence(each.count) for who, each in crowders)],
        )

    @staticmethod
    def metrics(status: LogsStatus) -> Iterable[Metric]:
        stalls = gauge(
            "stalls", "Mounts, logs and processes that do not answer.", len(status.stalls)
        )
        return [losses(status), stalls]

    async def finish(self) -> None:
        self._background.close()
        for event, message in self._context.events.crowding.news(is_last=True):
            self._context.events.write(event, message, "WARNING")
