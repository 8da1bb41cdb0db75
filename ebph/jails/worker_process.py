"""The daemon's handle on the process that matches log text."""

import asyncio
import contextlib
import io
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator

from ebph.jails import messages
from ebph.jails.messages import Answer, Plan

_SEND_SECONDS = 30
_RETRY_SECONDS = 0.002
_END_SECONDS = 2


class WorkerProcess:
    """The jails' worker as a child process, with the sockets for its orders and its answers."""

    def __init__(self, plan: Plan) -> None:
        self._orders, their_orders = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._answers, their_answers = socket.socketpair()
        self._orders.setblocking(False)
        self._sending = asyncio.Lock()
        with their_orders, their_answers:
            ends = [their_orders.fileno(), their_answers.fileno()]
            shared = [
                each for each in (plan.inotify, plan.syslog, plan.reports) if each is not None
            ]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ebph.jails.worker", *map(str, ends)],
                stdin=subprocess.DEVNULL,
                pass_fds=ends + shared,
                cwd="/",
            )
        self.pid = self._process.pid

    async def send(self, order: object, file: io.FileIO | None = None) -> None:
        """Sends an order, and closes the file that goes with it.

        A worker that has died or hangs is left to `answers`.
        """
        content, descriptors = pickle.dumps(order), [file.fileno()] if file else []
        try:
            if len(content) > messages.LARGEST_INLINE_ORDER:
                descriptors.append(os.memfd_create("order"))
                os.pwrite(descriptors[-1], content, 0)
                content = b"\0"
            async with self._sending, asyncio.timeout(_SEND_SECONDS):
                while not self._try_sending(content, descriptors):
                    await asyncio.sleep(_RETRY_SECONDS)
        except OSError:
            self.kill()
        finally:
            for each in descriptors[bool(file) :]:
                os.close(each)
            if file:  # Closing a log waits for its file server.
                threading.Thread(target=file.close, daemon=True).start()

    def _try_sending(self, content: bytes, descriptors: list[int]) -> bool:
        with contextlib.suppress(BlockingIOError):
            return bool(socket.send_fds(self._orders, [content], descriptors))
        return False

    async def answers(self) -> AsyncIterator[tuple[Answer, int, bytes]]:
        """Yields each answer's kind, jail and content, until the worker ends.

        Raises ValueError for an answer that makes no sense.
        """
        reader, writer = await asyncio.open_unix_connection(sock=self._answers, limit=1 << 20)
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while True:
                header = await reader.readexactly(messages.ANSWER_HEADER.size)
                kind, jail, size = messages.ANSWER_HEADER.unpack(header)
                if size > messages.LARGEST_ANSWER:
                    raise ValueError("an answer is too large")
                yield Answer(kind), jail, await reader.readexactly(size)

    def kill(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):  # One that is stuck on a mount does not close its end.
            self._answers.shutdown(socket.SHUT_RD)

    async def reap(self) -> int | None:
        """Returns its exit status, or None if a hung mount keeps it from ending."""
        self._process.kill()
        self._orders.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return await asyncio.to_thread(self._process.wait, _END_SECONDS)
        return None
