"""Serving /metrics. prometheus-client's own server has no limit on threads or on time."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from ebph._errors import Failure
from ebph.metrics import CONTENT_TYPE

_IP_FREEBIND = 15
_MOST_CLIENTS = 32
_LARGEST_REQUEST = 16 << 10
_CLIENT_SECONDS = 10
_FRESH_SECONDS = 1  # so that whoever can reach the port cannot keep the daemon busy


class Endpoint(NamedTuple):
    """An address and a port to listen on."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _reply(status: str, body: bytes = b"", content_type: str = "text/plain") -> tuple[bytes, bytes]:
    head = f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Connection: close\r\n\r\n".encode(), body


class MetricsServer:
    """A small HTTP server for the metrics page, with limits on its clients and their time."""

    def __init__(self, page: Callable[[], Awaitable[bytes]]) -> None:
        self._render = page
        self._endpoint: Endpoint | None = None
        self._server: asyncio.Server | None = None
        self._clients: dict[asyncio.StreamWriter, None] = {}
        self._rendering = asyncio.Lock()
        self._page, self._stale_at = _reply("503 Service Unavailable"), 0.0

    @contextlib.asynccontextmanager
    async def moving_to(self, endpoint: Endpoint | None) -> AsyncIterator[None]:
        """Listens on a new endpoint, and goes back to the old one if that or the block fails."""
        earlier = self._endpoint
        try:
            await self._listen(endpoint)
            yield
        except BaseException:
            with contextlib.suppress(Failure):
                await self._listen(earlier)
            raise

    async def _listen(self, endpoint: Endpoint | None) -> None:
        if endpoint == self._endpoint:
            return
        self.close()
        if endpoint:
            family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
            try:
                listener = _listener(family, endpoint)
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise Failure(f"metrics.listen: cannot listen on {endpoint}: {reason}") from error
            self._server = await asyncio.start_server(
                self._serve, sock=listener, limit=_LARGEST_REQUEST
            )
        self._endpoint = endpoint

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = self._endpoint = None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._clients) >= _MOST_CLIENTS:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        self._clients[writer] = None
        try:
            async with asyncio.timeout(_CLIENT_SECONDS):
                request = await reader.readuntil(b"\r\n\r\n")
                head, body = await self._answer(*request.split(b" ", 2)[:2])
                writer.write(head if request.startswith(b"HEAD") else head + body)
                writer.close()
                await writer.wait_closed()
        except (OSError, EOFError, Failure, asyncio.LimitOverrunError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            self._clients.pop(writer, None)

    async def _answer(self, method: bytes, target: bytes = b"") -> tuple[bytes, bytes]:
        if method not in (b"GET", b"HEAD"):
            return _reply("405 Method Not Allowed")
        if target.partition(b"?")[0] not in (b"/metrics", b"/"):
            return _reply("404 Not Found", b"See /metrics\n")
        async with self._rendering:
            if time.monotonic() >= self._stale_at:
                self._page = _reply("200 OK", await self._render(), CONTENT_TYPE)
                self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._page


def _listener(family: socket.AddressFamily, endpoint: Endpoint) -> socket.socket:
    listener = socket.socket(family)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # The daemon starts before the network, so the address may not be there yet.
        listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
        listener.bind(endpoint)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
