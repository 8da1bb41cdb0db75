"""Response as a feature of the daemon. It builds on profiles, and acts only while they are on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from ebph.feature import Cause, Context, Feature
from ebph.metrics import Metric, gauge
from ebph.profiles.feature import Profiles
from ebph.profiles.kernel_records import RecordReader
from ebph.profiles.session import Session
from ebph.response.events import Delayed, ExecRefused
from ebph.response.holds import everyone, release_everyone
from ebph.response.responder import Responder
from ebph.response.results import ResponseStatus
from ebph.response.settings import ResponseConfig


class Response(Feature[ResponseConfig, ResponseStatus]):
    """Delays an anomalous process, refuses its exec, and bans its peer."""

    settings = ResponseConfig
    events = (ExecRefused, Delayed)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._profiles = context.feature(Profiles)
        self._profiles.on_open.append(self._attach)
        self._config = self._wanted = ResponseConfig()

    def _attach(self, session: Session, records: RecordReader) -> None:
        session.listener = Responder(session, records, self._context.bans, self._wanted.response)

    @property
    def _responder(self) -> Responder | None:
        session = self._profiles.session()
        return session.listener if session and isinstance(session.listener, Responder) else None

    @contextlib.asynccontextmanager
    async def change(self, new: ResponseConfig, cause: Cause) -> AsyncIterator[None]:
        self._wanted = new  # A monitor that opens in this change starts with these.
        if not (was_open := bool(self._responder)):
            release_everyone(self._context.pins)  # A dead daemon may have left some held.
        yield
        earlier, self._config = self._config, new
        if responder := self._responder:
            responder.configure(new.response)
            if was_open and new != earlier:
                responder.release(everyone)
            responder.take_lease()

    async def status(self) -> ResponseStatus:
        state = self._config.response.describe()
        if not (responder := self._responder):
            return ResponseStatus(state)
        held = await asyncio.to_thread(responder.held_until)
        return ResponseStatus(state, responder.exec_refusal, len(held))

    @staticmethod
    def metrics(status: ResponseStatus) -> Iterator[Metric]:
        yield gauge("held_processes", "Processes that a delay holds.", status.held)

    @staticmethod
    def release(pins: Path) -> None:
        release_everyone(pins)
