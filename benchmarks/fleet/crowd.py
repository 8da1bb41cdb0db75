"""Simulated hosts. Each has its own credential and the daemon's own link, but no filter or disk."""

import asyncio
import contextlib
import gc
import random
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from benchmarks.testbed import scatter
from ebph.fleet import messages, streams
from ebph.fleet.access import FleetAccess
from ebph.fleet.connection import until_one_fails
from ebph.fleet.credentials import read_credentials
from ebph.fleet.link import FleetLink, LinkDown, connected
from ebph.fleet.messages import BanBatch, Heartbeat, IncidentList, SharedBan, SharedIncident
from ebph.fleet.presence import BEATS_IN_A_SILENCE
from ebph.fleet.settings import ServerAddress
from ebph.fleet.streams import BANS, HOSTS, ORDERS

SILENT_AFTER = 60
_JOINING_AT_ONCE = 10
_LAST_PULL_SECONDS = 6
_INCIDENTS = 20  # on each host, and the same on all


class Crowd:
    """Takes its orders from a pipe, and answers each when it is done."""

    def __init__(self, servers: Sequence[ServerAddress], files: Sequence[Path]) -> None:
        self._accesses = [
            FleetAccess(tuple(servers), str(each.host), each, each.authority)
            for each in map(read_credentials, files)
        ]
        self._links: dict[str, FleetLink] = {}
        self._delays: list[float] = []  # from a ban's making to its arrival here
        self._failures = 0
        self._reads_bans = True
        self._joining = asyncio.Semaphore(_JOINING_AT_ONCE)

    async def _beat(self, link: FleetLink) -> None:
        """Asks what the daemon's Presence asks of a fleet in which nobody is silent."""
        name, interval = link.access.name, SILENT_AFTER / BEATS_IN_A_SILENCE
        beat = messages.encode(Heartbeat(name, "0", None, SILENT_AFTER, True, True, 0))
        await link.publish(own := streams.subject_of("hosts", name), beat)
        await asyncio.sleep(random.uniform(0, interval))
        while True:
            await link.get(HOSTS, last_by_subj=own)
            await link.get(HOSTS, seq=1, next_by_subj=HOSTS.subjects)
            await link.publish(own, beat)
            await asyncio.sleep(interval)

    async def _read(self, link: FleetLink, stream: streams.Stream, is_ready: asyncio.Event) -> None:
        last = (await link.ensure(stream)).last
        async with contextlib.aclosing(link.read(stream, last, follow=True)) as reading:
            async for batch in reading:
                is_ready.set()
                if stream is BANS and not self._reads_bans:
                    return
                for stored in batch if stream is BANS else ():
                    ban = messages.decode(stored.data, BanBatch, BANS.largest).bans[0]
                    self._delays.append(time.time() - ban.added)

    @contextlib.contextmanager
    def _counting_failure(self) -> Iterator[None]:
        try:
            yield
        except LinkDown as error:
            self._failures += 1
            print(error, file=sys.stderr)

    async def _live(self, access: FleetAccess) -> None:
        now = time.time()
        rows = [
            SharedIncident(
                secrets.token_hex(6), f"kind{n}", "low", "x" * 100, "shop", now, now, 1, False
            )
            for n in range(_INCIDENTS)
        ]
        while True:
            with self._counting_failure():
                async with contextlib.AsyncExitStack() as cleanup:
                    await self._joining.acquire()
                    joining = cleanup.enter_context(contextlib.ExitStack())
                    joining.callback(self._joining.release)
                    link = await cleanup.enter_async_context(
                        connected(access, random.choice(access.servers))
                    )
                    own = streams.subject_of("incidents", access.name)
                    await link.publish(own, messages.encode(IncidentList(rows)))
                    ready = asyncio.Event(), asyncio.Event()
                    await until_one_fails(
                        self._beat(link),
                        *map(self._read, (link, link), (ORDERS, BANS), ready),
                        self._note_joined(link, ready, joining),
                    )
            await asyncio.sleep(1)

    async def _note_joined(
        self, link: FleetLink, ready: Sequence[asyncio.Event], joining: contextlib.ExitStack
    ) -> None:
        for each in ready:
            await each.wait()
        self._links[link.access.name] = link
        joining.close()

    async def _ban(self, link: FleetLink, numbers: range) -> None:
        """Sends each ban in a message of its own, which is the most work for a reader."""
        name = link.access.name
        for number in numbers:
            reason, now = "5 failures in the jail sshd", time.time()
            ban = SharedBan(scatter(number + 1), reason, now, now + 3000, "sshd")
            data = messages.encode(BanBatch(name, [ban]))
            await link.publish(streams.subject_of("bans.hour", name), data, f"{name}-{number}")

    async def serve(self, pipe: Pipe) -> None:
        lives = [asyncio.create_task(self._live(each)) for each in self._accesses]
        while len(self._links) < len(lives):
            await asyncio.sleep(0.1)
        gc.disable()  # A collection here would pause a thousand hosts at once.
        pipe.send(None)
        while (order := await asyncio.to_thread(pipe.recv)) is not None:
            if order:  # Reading so many as well would take this machine hours.
                self._reads_bans, links = False, list(self._links.values())
                await self._ban(links[0], range(1))
                await asyncio.sleep(_LAST_PULL_SECONDS)
                for start in range(0, len(links), 50):
                    shares = ((link, range(n, order, len(links))) for n, link in enumerate(links))
                    await asyncio.gather(
                        *(self._ban(*each) for each in list(shares)[start : start + 50])
                    )
            pipe.send((self._delays, self._failures))
            self._delays = []
        for each in lives:
            each.cancel()


def run(servers: Sequence[ServerAddress], files: Sequence[Path], pipe: Pipe) -> None:
    async def serve() -> None:
        await Crowd(servers, files).serve(pipe)

    asyncio.run(serve())
