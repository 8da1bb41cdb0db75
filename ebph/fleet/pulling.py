"""Pulling a stream's messages. nats-py's own `fetch` waits to fill a batch, which a ban cannot."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from nats.aio.msg import Msg

from ebph._times import SECOND

_MESSAGES, _BYTES = 500, 1100 << 10  # of one pull
_AT_ONCE, _RENEWED_AFTER, _LASTS, _DEAD_AFTER = 0.5, 4, 5, 7.5  # seconds


class StoredMessage(NamedTuple):
    """A message in a stream. Its time is the server's, in seconds since 1970."""

    subject: str
    data: bytes
    sequence: int
    time: float


class Inbox:
    """The messages that have come to one subject, to be taken many at a time."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self._messages: list[Msg] = []
        self._has_some = asyncio.Event()

    async def put(self, message: Msg) -> None:
        self._messages.append(message)
        self._has_some.set()

    async def take(self, patience: float) -> list[Msg]:
        if not self._messages:
            async with asyncio.timeout(patience):
                await self._has_some.wait()
        self._has_some.clear()
        taken, self._messages = self._messages, []
        return taken


class Puller:
    """Reads one consumer. It raises TimeoutError or ValueError if that is gone, or skips."""

    def __init__(self, inbox: Inbox, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._inbox = inbox
        self._send = send
        self._delivered = 0
        self._full_at = 0  # the count of `_delivered` that ends the latest pull
        self._renew_at = 0.0

    async def _pull(self, **wait: object) -> None:
        self._full_at = self._delivered + _MESSAGES
        await self._send(json.dumps({"batch": _MESSAGES, "max_bytes": _BYTES, **wait}).encode())

    async def stored_already(self) -> tuple[list[StoredMessage], bool]:
        """Returns some messages, and whether they are the last."""
        await self._pull(no_wait=True)
        batch, statuses = list[StoredMessage](), list[str]()
        while not statuses and self._delivered < self._full_at:
            try:
                arrived = await self._inbox.take(_AT_ONCE)
            except TimeoutError:
                # NATS 2.9 counts replaced messages as still to come, and then waits for them.
                await self._pull(expires=int(_AT_ONCE * SECOND))
                arrived = await self._inbox.take(_DEAD_AFTER)
            more, statuses = self._sort_out(arrived)
            batch += more
        return batch, any("MaxBytes" not in each for each in statuses)

    async def next_stored(self) -> list[StoredMessage]:
        """Pulls overlap, since NATS 2.9 may let one expire without a word."""
        dead_at = time.monotonic() + _DEAD_AFTER
        while (now := time.monotonic()) < dead_at:
            if now >= self._renew_at or self._delivered >= self._full_at:
                self._renew_at = now + _RENEWED_AFTER
                await self._pull(expires=_LASTS * SECOND)
            with contextlib.suppress(TimeoutError):
                arrived = await self._inbox.take(min(self._renew_at, dead_at) - now)
                batch, statuses = self._sort_out(arrived)
                dead_at = time.monotonic() + _DEAD_AFTER
                if any("MaxBytes" in each for each in statuses):
                    self._renew_at = 0
                if batch:
                    return batch
        raise TimeoutError

    def _sort_out(self, arrived: list[Msg]) -> tuple[list[StoredMessage], list[str]]:
        """Returns the stored messages, and the server's reason for each pull that it has ended."""
        batch, statuses = [], []
        for message in arrived:
            # A stored message may have any header, so a status is known by its lack of a reply.
            if not message.reply:
                status = message.headers or {}
                statuses.append(reason := status.get("Description", "the reader is gone"))
                if status.get("Status") not in ("404", "408") and "MaxBytes" not in reason:
                    raise ValueError(reason)
                continue
            known, self._delivered = message.metadata, self._delivered + 1
            if known.sequence.consumer != self._delivered:
                raise ValueError("a message went missing")
            place, moment = known.sequence.stream, known.timestamp.timestamp()
            batch.append(StoredMessage(message.subject, message.data, place, moment))
        return batch, statuses
