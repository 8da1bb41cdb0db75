"""Busy clients, in a process of their own so that nothing else in the benchmark delays them."""

import asyncio
import contextlib
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

_TIMEOUT = 30


class Visit(NamedTuple):
    """One request. Its status is 0 if there was no answer."""

    began: float
    seconds: float
    status: int
    asked: str


class Crowd(NamedTuple):
    """Each source is one client. `choose` returns a host's name and a path."""

    server: tuple[str, int]
    sources: Sequence[str]
    choose: Callable[[random.Random], tuple[str, str]]
    pause: float  # the mean, between one client's requests


async def _visit(crowd: Crowd, number: int, visits: list[Visit]) -> None:
    """Half of the clients keep their connection, as browsers do."""
    chance, line = random.Random(number), None
    while True:
        await asyncio.sleep(chance.uniform(0, 2 * crowd.pause))
        (host, path), began, status = crowd.choose(chance), time.monotonic(), 0
        with contextlib.suppress(OSError, EOFError, ValueError):
            async with asyncio.timeout(_TIMEOUT):
                if not line or line[0].at_eof():
                    source = crowd.sources[number], 0
                    line = await asyncio.open_connection(*crowd.server, local_addr=source)
                line[1].write(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
                status, may_keep = await _answer(line[0])
        visits.append(Visit(began, time.monotonic() - began, status, host + path))
        if line and not (status and may_keep and number % 2):
            line[1].close()
            line = None


async def _answer(reader: asyncio.StreamReader) -> tuple[int, bool]:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    if b"content-length:" in head:
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
    else:
        await reader.readuntil(b"0\r\n\r\n")
    return int(head.split()[1]), b"connection: close" not in head


async def _run(crowd: Crowd, pipe: Connection) -> None:
    visits: list[Visit] = []
    clients = [asyncio.create_task(_visit(crowd, n, visits)) for n in range(len(crowd.sources))]
    await asyncio.to_thread(pipe.recv)
    for client in clients:
        client.cancel()
    pipe.send(visits)


@contextlib.contextmanager
def busy(crowd: Crowd) -> Iterator[list[Visit]]:
    """Yields a list, which has every visit once the block has ended."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(_run(crowd, theirs))
    )
    process.start()
    visits: list[Visit] = []
    try:
        yield visits
    finally:
        ours.send(None)
        visits += ours.recv()
        process.join()
