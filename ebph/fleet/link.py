"""One connection to a NATS server. It never reconnects: its owner opens another."""

import asyncio
import base64
import contextlib
import json
import os
import secrets
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import nats.errors
from nats.aio.client import Client as NatsClient
from nats.aio.msg import Msg

from ebph._errors import Failure
from ebph._times import SECOND, rfc3339
from ebph.fleet import streams
from ebph.fleet.access import FleetAccess
from ebph.fleet.pulling import Inbox, Puller, StoredMessage
from ebph.fleet.settings import ServerAddress
from ebph.fleet.streams import Stream

_PATIENCE = 5.0  # seconds, like the next four
_CLOSING = 0.5
_READER_LASTS = 30
_TRIES = (1, 2, 5)  # how long each waits
_READER_TRIES = (0.5, 0.5, 0.5, 1, 1, 2, 5)
_LARGE, _PATIENCE_WITH_LARGE = 64 << 10, 30
_NO_STREAM, _NO_MESSAGE, _NO_ANSWER = 10059, 10037, -1
_REPLICAS = 3
# Each would let a stream's maker write under others' names, or erase what they wrote.
_FORBIDDEN = (
    "republish",
    "sources",
    "mirror",
    "subject_transform",
    "allow_direct",
    "allow_rollup_hdrs",
)


class LinkDown(Failure):
    """The server cannot be reached, or does not do what it is asked."""

    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.code = code


class StreamState(NamedTuple):
    """When a stream was made, and the number of its last message."""

    created: str
    last: int


class _GuardedClient(NatsClient):
    """A stored message with broken headers would otherwise stop every host that reads it."""

    async def _process_headers(self, headers: bytes) -> dict[str, str] | None:
        try:
            return await super()._process_headers(headers)
        except (IndexError, ValueError):
            return None


def _reason(error: BaseException) -> str:
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "it does not offer TLS"
    if isinstance(error, nats.errors.NoRespondersError):
        return "JetStream is off there, or has no leader"
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = "check its name, and fleet.credentials or fleet.ca"
        return f"its certificate is not trusted ({error.verify_message}); {remedy}"
    if "Consumer Deleted" in str(error):
        return "another host uses this one's credential, and has taken its place"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    text = getattr(error, "strerror", None) or str(error).removeprefix("nats: ").strip("'")
    if "authorization violation" in text.lower():
        return "it refuses this host's credentials, or the lack of any"
    return text or type(error).__name__


class FleetLink:
    """Speaks JetStream's API. Every method raises LinkDown, and none waits for long."""

    def __init__(self, access: FleetAccess, server: ServerAddress) -> None:
        self.access = access
        self.server = server
        self._client = _GuardedClient()
        self._is_opening = False
        self._ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (nats.errors.Error, OSError, ValueError) as error:
            cause = self._ended.result() if self._ended.done() else _reason(error)
            raise LinkDown(f"{self.server}: {cause}") from error

    async def open(self) -> None:
        access, options = self.access, dict[str, Any]()
        if self.server.is_tls or access.authority:
            options["tls"] = await asyncio.to_thread(access.tls_context)
        if credentials := access.credentials:
            options |= {"user_jwt_cb": credentials.jwt.encode, "signature_cb": credentials.sign}
        with self._failing(), contextlib.ExitStack() as cleanup:
            self._is_opening = True
            cleanup.callback(setattr, self, "_is_opening", False)
            async with asyncio.timeout(_PATIENCE):
                await self._client.connect(
                    str(self.server),
                    name=f"ebphd {access.name}",
                    inbox_prefix=streams.inbox_of(access.name),
                    allow_reconnect=False,
                    connect_timeout=int(_PATIENCE),
                    error_cb=self._on_error,
                    closed_cb=self._on_closed,
                    **options,
                )

    async def _on_error(self, error: Exception) -> None:
        is_fatal = not isinstance(error, nats.errors.SlowConsumerError)
        if is_fatal and not self._ended.done():
            self._ended.set_result(_reason(error))
        if self._is_opening:
            raise error  # The client would otherwise try this server again and again.

    async def _on_closed(self) -> None:
        await self._on_error(self._client.last_error or nats.errors.ConnectionClosedError())

    async def watch(self) -> None:
        """Raises LinkDown as soon as the connection ends, or the server forbids something."""
        raise LinkDown(f"{self.server}: {await asyncio.shield(self._ended)}")

    async def close(self) -> None:
        with contextlib.suppress(nats.errors.Error, OSError):
            async with asyncio.timeout(_CLOSING):
                await self._client.close()

    async def _request(
        self, subject: str, data: bytes, id: str | None = None, tries: Sequence[float] = _TRIES
    ) -> dict[str, Any]:
        """Every request may be repeated, and must be: during an election some get no answer."""
        headers, is_large = {"Nats-Msg-Id": id} if id else None, len(data) > _LARGE
        for patience in [_PATIENCE_WITH_LARGE] if is_large else tries:
            with self._failing(), contextlib.suppress(TimeoutError):
                try:
                    async with asyncio.timeout(patience):
                        reply = await self._client.request(
                            subject, data, 2 * patience, headers=headers
                        )
                except nats.errors.NoRespondersError:
                    if patience == tries[-1]:
                        raise
                    await asyncio.sleep(patience / 2)
                    continue
                answer: dict[str, Any] = json.loads(reply.data)
                if error := answer.get("error"):
                    reason = f"{self.server}: {error.get('description')}"
                    raise LinkDown(reason, error.get("err_code", 0))
                return answer
        raise LinkDown(f"{self.server}: it does not answer", _NO_ANSWER)

    async def _api(
        self, call: str, tries: Sequence[float] = _TRIES, **body: object
    ) -> dict[str, Any]:
        data = json.dumps(body).encode() if body else b""
        return await self._request(f"$JS.API.{call}", data, tries=tries)

    async def publish(self, subject: str, data: bytes, id: str | None = None) -> None:
        """Returns once the servers have stored it. They keep only one message of an `id`."""
        await self._request(subject, data, id)

    async def delete(self, stream: Stream, stored: StoredMessage) -> None:
        """A purge will not do: in NATS 2.9 it makes readers skip messages of other subjects."""
        await self._api(f"STREAM.MSG.DELETE.{stream.name}", seq=stored.sequence, no_erase=True)

    async def ensure(self, stream: Stream) -> StreamState:
        """Makes the stream if it is missing. Any host may be the first, so it is also checked."""
        try:
            info = await self._api(f"STREAM.INFO.{stream.name}")
        except LinkDown as error:
            if error.code != _NO_STREAM:
                raise
            replicas = _REPLICAS if self._client._server_info.get("cluster") else 1
            await self._api(f"STREAM.CREATE.{stream.name}", _TRIES, **stream.config(replicas))
            info = await self._api(f"STREAM.INFO.{stream.name}")
        config = info["config"]
        if config.get("subjects") != [stream.subjects] or any(map(config.get, _FORBIDDEN)):
            raise LinkDown(f"the stream {stream.name} is not as ebpH makes it; delete it")
        return StreamState(info["created"], info["state"]["last_seq"])

    async def get(self, stream: Stream, **query: object) -> StoredMessage | None:
        try:
            found = (await self._api(f"STREAM.MSG.GET.{stream.name}", _TRIES, **query))["message"]
        except LinkDown as error:
            if error.code == _NO_MESSAGE:
                return None
            raise
        data, moment = (
            base64.b64decode(found.get("data", "")),
            datetime.fromisoformat(found["time"]),
        )
        return StoredMessage(found["subject"], data, found["seq"], moment.timestamp())

    async def _new_reader(
        self, stream: Stream, subject: str | None, start: dict[str, object]
    ) -> str:
        """Makes a consumer that keeps nothing, since each host knows where it has got to.

        For a while after a server dies, the others still place consumers there. Those never answer,
        and must be made anew.
        """
        config = start | {"ack_policy": "none", "filter_subject": subject or "", "num_replicas": 1}
        config |= {"mem_storage": True, "inactive_threshold": _READER_LASTS * SECOND}
        for patience in _READER_TRIES:
            name = streams.token_of(self.access.name)
            if self.access.is_administrator:
                name += f"~{secrets.token_hex(4)}"
            else:  # It has only this name.
                with contextlib.suppress(LinkDown):
                    await self._api(f"CONSUMER.DELETE.{stream.name}.{name}", [patience])
            try:
                call, named = f"CONSUMER.CREATE.{stream.name}.{name}", config | {"name": name}
                await self._api(call, [patience], stream_name=stream.name, config=named)
                break
            except LinkDown as error:
                if error.code != _NO_ANSWER or patience == _READER_TRIES[-1]:
                    raise
        return name

    async def read(
        self,
        stream: Stream,
        after: int = 0,
        since: float | None = None,
        subject: str | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[list[StoredMessage], None]:
        """Yields the messages after a number or since a time, in order and with no gap.

        It yields an empty list once it has read all there is, and then ends, unless it is to
        `follow`.
        """
        start: dict[str, object] = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after + 1,
        }
        if since is not None:
            start = {"deliver_policy": "by_start_time", "opt_start_time": rfc3339(since)}
        name = await self._new_reader(stream, subject, start)
        call = f"$JS.API.CONSUMER.MSG.NEXT.{stream.name}.{name}"
        async with self._inbox(self._client.new_inbox()) as inbox:
            reader = Puller(inbox, lambda pull: self._client.publish(call, pull, inbox.subject))
            is_at_end = False
            while not is_at_end:
                with self._failing():
                    batch, is_at_end = await reader.stored_already()
                if batch:
                    yield batch
            yield []
            while follow:
                with self._failing():
                    batch = await reader.next_stored()
                yield batch

    @contextlib.asynccontextmanager
    async def _inbox(self, subject: str) -> AsyncIterator[Inbox]:
        inbox = Inbox(subject)
        with self._failing():
            subscription = await self._client.subscribe(subject, cb=inbox.put)
        try:
            yield inbox
        finally:
            with contextlib.suppress(nats.errors.Error, OSError):
                await subscription.unsubscribe()

    async def listen(self, subject: str, on_message: Callable[[bytes], Awaitable[None]]) -> None:
        async def take(message: Msg) -> None:
            # A host can have its own messages delivered here, but they keep their subject.
            if message.subject == subject:
                await on_message(message.data)

        with self._failing():
            await self._client.subscribe(subject, cb=take, pending_msgs_limit=16)

    async def send(self, subject: str, data: bytes) -> None:
        """Sends a message that no stream keeps."""
        with self._failing():
            await self._client.publish(subject, data)

    async def ask(self, subject: str, data: bytes, answers: str, patience: float) -> bytes | None:
        """Returns the first answer, or None if nobody listens or none comes."""
        async with self._inbox(answers) as inbox:
            with self._failing():
                await self._client.publish(subject, data, answers)
            try:
                first = (await inbox.take(patience))[0]
            except TimeoutError:
                return None
        return (first.subject == answers and first.data) or None


@contextlib.asynccontextmanager
async def connected(access: FleetAccess, server: ServerAddress) -> AsyncIterator[FleetLink]:
    link = FleetLink(access, server)
    try:
        await link.open()
        yield link
    finally:
        await link.close()
