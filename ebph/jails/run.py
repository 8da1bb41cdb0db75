"""One worker's life: giving it its sources, and acting on its answers."""

import asyncio
import contextlib
import io
import itertools
import json
import struct
import time
from collections.abc import Sequence

import msgspec

from ebph.bans.keys import Range
from ebph.jails import messages
from ebph.jails.bans import JailBans
from ebph.jails.definitions import Jail
from ebph.jails.finder import Finder
from ebph.jails.journals import JournalFollower
from ebph.jails.messages import Answer, Checkpoint, Positions
from ebph.jails.results import JailTotals, ReportTotals
from ebph.jails.worker_process import WorkerProcess

_LOOK_SECONDS = 0.25
_MOST_TIME_LOOKING = 0.02
_FILES_AT_ONCE = 100
_HUNG_SECONDS = 60
_STOP_SECONDS = 10
_FLOOD_BYTES, _FLOOD_SECONDS = 1 << 15, 0.2


class WorkerTotals(JailTotals):
    """A jail's totals, and what is only worth a warning."""

    mistimed: int = 0
    broken_records: int = 0
    dated_lines: int = 0
    undated_lines: int = 0
    stuck_on: str | None = None


class _TotalsAnswer(msgspec.Struct):
    """The worker's totals, as of the request with this serial number."""

    serial: int
    jails: list[WorkerTotals]
    reports: ReportTotals | None


class JailRun:
    """One worker process for a set of jails, with the files and journals that it is given."""

    def __init__(
        self,
        jails: Sequence[Jail],
        saved: dict[str, Checkpoint],
        bans: JailBans,
        spared: list[Range],
        syslog: int | None,
        reports: int | None,
    ) -> None:
        self.jails = jails
        self.finder = Finder(jails, saved)
        self.journals = {
            number: JournalFollower(
                jail, saved[jail.name].positions["cursor"] if jail.name in saved else None
            )
            for number, jail in enumerate(jails)
            if jail.journal is not None
        }
        self.totals: list[WorkerTotals] = [WorkerTotals() for _ in jails]
        self.report_totals: ReportTotals | None = None
        self._bans = bans
        self._plan = messages.Plan(
            tuple(jails), saved, spared, self.finder.inotify, syslog, reports
        )
        self.worker = WorkerProcess(self._plan)
        self._tallies: dict[int, bytes] = {}
        self._asked = self._answered = 0
        self._flooded_until = 0.0
        self._answer_came = asyncio.Event()
        self._heard_at = time.monotonic()
        self._looking: asyncio.Task[None] | None = None
        self.listening = asyncio.create_task(self._listen())

    async def begin(self) -> None:
        """Gives the worker its plan and sources.

        On return, what is written to a log counts as live.
        """
        await self.worker.send(self._plan)
        del self._plan
        await self._look()
        self._looking = asyncio.create_task(self._keep_looking())
        await self.refresh_totals(_HUNG_SECONDS)

    async def _keep_looking(self) -> None:
        pause = _LOOK_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            await self._look()
            pause = min(max(_LOOK_SECONDS, (time.monotonic() - began) / _MOST_TIME_LOOKING), 5)
            if began > self._heard_at + _HUNG_SECONDS:
                self.worker.kill()

    async def _look(self) -> None:
        orders = self.finder.look() if any(jail.files for jail in self.jails) else None
        # In a thread, since a filesystem may hang; and in parts, since each holds a descriptor.
        while orders and (
            part := await asyncio.to_thread(list, itertools.islice(orders, _FILES_AT_ONCE))
        ):
            for order, file in part:
                await self.worker.send(order, file)
        for number, journal in self.journals.items():
            if (pipe := journal.keep_running()) is not None:
                await self.worker.send(messages.JournalPipe(number), io.FileIO(pipe))

    @property
    def is_behind(self) -> bool:
        """Whether the worker's answers wait behind a flood of its decisions."""
        return time.monotonic() < self._flooded_until

    async def refresh_totals(self, seconds: float) -> None:
        self._asked = serial = self._asked + 1
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.worker.send(messages.SendTotals(serial))
                while self._answered < serial and not self.listening.done():
                    self._answer_came.clear()
                    await self._answer_came.wait()

    async def _listen(self) -> str:
        """Acts on the worker's answers until it ends, and returns why it ended."""
        try:
            async for kind, number, content in self.worker.answers():
                self._heard_at = time.monotonic()
                await self._take(kind, number, content)
                await asyncio.sleep(0)
            return f"it ended with status {await self.worker.reap()}"
        except (ValueError, LookupError, msgspec.ValidationError, struct.error) as error:
            await self.worker.reap()
            return f"its answer made no sense ({error})"
        finally:
            asyncio.get_running_loop().call_soon(self._answer_came.set)

    async def _take(self, kind: Answer, number: int, content: bytes) -> None:
        if kind is Answer.DECISIONS:
            await self._bans.decide(self.jails[number], content)
            if len(content) > _FLOOD_BYTES:
                self._flooded_until = time.monotonic() + _FLOOD_SECONDS
        elif kind is Answer.TALLIES:
            self._tallies[number] = content
        elif kind is Answer.POSITIONS:
            self._take_positions(msgspec.convert(json.loads(content), list[Positions]))
        else:
            totals = msgspec.convert(json.loads(content), _TotalsAnswer)
            self.totals = [totals.jails[number] for number in range(len(self.jails))]
            self.report_totals, self._answered = totals.reports, totals.serial
            self._answer_came.set()

    def _take_positions(self, positions: list[Positions]) -> None:
        for number, journal in self.journals.items():
            journal.cursor = positions[number]["cursor"]
        self._bans.note_checkpoints(
            {
                jail.name: Checkpoint(positions[number], self._tallies.pop(number, None))
                for number, jail in enumerate(self.jails)
            }
        )

    async def end(self) -> None:
        if self._looking:
            self._looking.cancel()
        if not self.listening.done():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await self.worker.send(messages.Stop())
                    await asyncio.shield(self.listening)
            self.worker.kill()
            await self.listening
        for journal in self.journals.values():
            journal.close()
        self.finder.close()
