"""Staying connected: trying each server in turn, for as long as the daemon runs."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Coroutine

from ebph._errors import Failure, explain_os_error
from ebph.events.log import EventLog
from ebph.fleet.access import FleetAccess
from ebph.fleet.events import LinkChanged
from ebph.fleet.link import FleetLink, connected

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0  # seconds, like the next four
_WORTH_A_WARNING = 5
_HEALTHY_AFTER = 10
_WAIT_FOR_LINK = 3
_FIRST_TRY = 0.5


async def until_one_fails(*jobs: Coroutine[None, None, None]) -> None:
    """A TaskGroup will not do: in Python 3.11 it turns the caller's next timeout into a cancel."""
    tasks = list(map(asyncio.create_task, jobs))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
    finally:
        # NATS's client swallows a cancel that comes at the wrong moment.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=_FIRST_PAUSE)
        await asyncio.gather(*tasks, return_exceptions=True)


class Connection:
    """Opens one link after another. Whatever fails on a link, all starts over on the next."""

    def __init__(self, events: EventLog) -> None:
        self.link: FleetLink | None = None
        self.problem: str | None = None
        self._events = events
        self._is_up = asyncio.Event()
        self._down_since = time.monotonic()
        self._has_said: bool | None = None  # whether the last event said that it is up

    def note_up(self, link: FleetLink) -> None:
        self.link, self.problem = link, None
        self._is_up.set()
        if not self._has_said:
            self._has_said, server = True, str(link.server)
            self._events.write(LinkChanged(server, None), f"Joined the fleet at {server}")

    def _note_down(self) -> None:
        if self.link:
            self.link, self._down_since = None, time.monotonic()
        self._is_up.clear()

    def _note_problem(self, problem: str) -> None:
        self.problem = problem
        self._events.note("DEBUG", f"The link to the fleet failed: {problem}")
        if self._has_said is not False and time.monotonic() > self._down_since + _WORTH_A_WARNING:
            self._has_said = False
            message = f"The fleet is out of reach, and this host goes on by itself: {problem}"
            self._events.write(LinkChanged(None, problem), message, "WARNING")

    async def keep(
        self,
        read_access: Callable[[], Awaitable[FleetAccess]],
        use: Callable[[FleetLink], Coroutine[None, None, None]],
        longest_pause: Callable[[], float],
    ) -> None:
        """The credentials are read for each link, so that new ones need no reload."""
        pause = _FIRST_PAUSE
        for turn in itertools.count(random.randrange(1000)):
            began = time.monotonic()
            try:
                access = await read_access()
                async with connected(access, access.servers[turn % len(access.servers)]) as link:
                    await until_one_fails(link.watch(), use(link))
            except Failure as error:
                problem = str(error)
            except OSError as error:
                problem = explain_os_error(error)
            except Exception as error:  # A bug must not end the link for good.
                details = {"message": "The link to the fleet failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(details)
                problem = f"internal error: {error!r}"
            finally:
                self._note_down()
            self._note_problem(problem)
            is_healthy = time.monotonic() > began + _HEALTHY_AFTER
            pause = (
                _FIRST_PAUSE if is_healthy else min(1.5 * pause, _LONGEST_PAUSE, longest_pause())
            )
            # A thousand hosts must not all come back in the same instant.
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def first_try(self) -> None:
        """Waits a moment for a link or a problem, so that whoever reloads hears of a mistake."""
        deadline = time.monotonic() + _FIRST_TRY
        while not (self.link or self.problem) and time.monotonic() < deadline:
            await asyncio.sleep(_FIRST_TRY / 50)

    async def required(self) -> FleetLink:
        try:
            async with asyncio.timeout(_WAIT_FOR_LINK):
                while not self.link:
                    await self._is_up.wait()
        except TimeoutError:
            raise Failure(f"the fleet is out of reach: {self.problem or 'no answer yet'}") from None
        return self.link
