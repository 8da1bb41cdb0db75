"""JSON-RPC 2.0 on a UNIX socket, one message a line."""

import asyncio
import contextlib
import inspect
import json
import os
import select
import socket
import struct
import traceback
import types
import typing
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ebph import _procfs
from ebph._errors import BadInput, Failure, explain_os_error
from ebph._paths import socket_address
from ebph._text import printable
from ebph.daemon.results import Subscribed
from ebph.events.log import EventLog
from ebph.events.subscriptions import Subscriptions
from ebph.feature import CALLER, Caller, Method, Strings

LARGEST_REQUEST = 8 << 20
MOST_CLIENTS = 256
LONGEST_BATCH = 100
PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, BAD_PARAMS, INTERNAL_ERROR = (
    -32700, -32600, -32601, -32602, -32603,
)  # fmt: skip
FAILED = -32000

_CLIENT: ContextVar[asyncio.StreamWriter] = ContextVar("client")
Audit = Callable[[Caller, str, dict[str, object], str | None], None]


def _error(id: Any, code: int, message: str) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": printable(message)}}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


@cache
def _parameters(handler: Callable[..., object]) -> inspect.Signature:
    """Returns the handler's signature, with each key of a `**target: Unpack[...]` spelled out."""
    parameters = []
    for each in inspect.signature(handler).parameters.values():
        if each.kind is not each.VAR_KEYWORD:
            parameters.append(each)
            continue
        for name, type in typing.get_type_hints(typing.get_args(each.annotation)[0]).items():
            parameters.append(
                inspect.Parameter(name, each.KEYWORD_ONLY, default=None, annotation=type)
            )
    return inspect.Signature(parameters)


def _expected(annotation: Any) -> str:
    if typing.get_origin(annotation) is Annotated:
        return str(annotation.__metadata__[0].description)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return _expected(typing.get_args(annotation)[0])
    return f"of type {annotation.__name__}"


def _check_params(method: Method, params: dict[str, object]) -> None:
    signature = _parameters(method.handler)
    try:
        signature.bind(**params)
    except TypeError as error:
        raise BadInput(str(error)) from error
    for name, value in params.items():
        annotation = signature.parameters[name].annotation
        try:
            msgspec.convert(value, annotation)
        except (msgspec.ValidationError, UnicodeError):
            raise BadInput(f"{name} must be {_expected(annotation)}") from None


async def _hung_up(writer: asyncio.StreamWriter) -> None:
    poller = select.poll()
    poller.register(writer.get_extra_info("socket").fileno(), select.POLLHUP)
    while not writer.is_closing() and not poller.poll(0):
        await asyncio.sleep(1)


class Server:
    """Answers root's requests on the daemon's socket, and logs those that change something."""

    def __init__(
        self,
        methods: Iterable[Method],
        audit: Audit,
        events: EventLog,
        subscriptions: Subscriptions,
    ) -> None:
        self._methods = {
            each.name: each for each in (*methods, Method("subscribe", self._subscribe))
        }
        self._subscriptions = subscriptions
        self._audit = audit
        self._events = events
        self._clients: dict[asyncio.StreamWriter, None] = {}  # least recently heard first
        self._server: asyncio.Server | None = None

    async def listen(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        os.fchmod(listener.fileno(), 0o600)
        with socket_address(path) as address:
            listener.bind(address)
        self._server = await asyncio.start_unix_server(
            self._serve, sock=listener, limit=LARGEST_REQUEST, backlog=MOST_CLIENTS
        )

    def close(self) -> None:
        if self._server:
            self._server.close()
        for client in list(self._clients):
            client.close()

    async def _subscribe(
        self,
        types: Strings | None = None,
        severity: str | None = None,
    ) -> Subscribed:
        self._subscriptions.add(_CLIENT.get(), types, severity)
        return Subscribed(True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._clients) >= MOST_CLIENTS:
            # Silent clients must not keep an administrator out.
            quietest = next(each for each in self._clients if each not in self._subscriptions)
            del self._clients[quietest]
            quietest.transport.abort()
        self._clients[writer] = None
        _CLIENT.set(writer)
        try:
            peer = writer.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, 12
            )
            pid, uid, _ = struct.unpack("iII", peer)
            if uid == 0:
                await self._converse(reader, writer, Caller(pid, uid, _procfs.login_uid(pid)))
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            self._clients.pop(writer, None)
            self._subscriptions.remove(writer)
            writer.close()

    async def _converse(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, caller: Caller
    ) -> None:
        while True:
            try:
                line = await reader.readline()
            except ValueError:
                limit = f"the request is over {LARGEST_REQUEST >> 20} MiB"
                await self._send(writer, _error(None, INVALID_REQUEST, limit))
                return
            if not line and writer in self._subscriptions:
                await _hung_up(writer)  # as socat does, it may have closed only its sending side
            if not line or writer not in self._clients:
                return
            self._clients[writer] = self._clients.pop(writer)
            if line.strip() and (reply := await self._answer(line, caller)):
                await self._send(writer, reply)
            await asyncio.sleep(0)  # a client with requests queued still takes turns

    @staticmethod
    async def _send(writer: asyncio.StreamWriter, reply: Any) -> None:
        writer.write(json.dumps(reply).encode() + b"\n")
        await writer.drain()

    async def _answer(self, line: bytes, caller: Caller) -> Any:
        try:
            message = json.loads(line, parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            return _error(None, PARSE_ERROR, "the request is not JSON")
        if not isinstance(message, list):
            return await self._answer_one(message, caller)
        if not 0 < len(message) <= LONGEST_BATCH:
            return _error(None, INVALID_REQUEST, f"a batch holds 1 to {LONGEST_BATCH} requests")
        return [reply for each in message if (reply := await self._answer_one(each, caller))]

    async def _answer_one(self, request: Any, caller: Caller) -> dict[str, object] | None:
        if not isinstance(request, dict):
            return _error(None, INVALID_REQUEST, "a request is a JSON object")
        id, name, params = request.get("id"), request.get("method"), request.get("params") or {}
        if not isinstance(id, str | int | float | None) or id in (float("inf"), -float("inf")):
            return _error(None, INVALID_REQUEST, "id must be a string or a number")
        if request.get("jsonrpc") != "2.0" or not isinstance(name, str):
            return _error(id, INVALID_REQUEST, 'a request needs "jsonrpc": "2.0" and a "method"')
        if name not in self._methods:
            reply = _error(id, NO_SUCH_METHOD, f"no such method: {name[:100]}")
        elif not isinstance(params, dict):
            reply = _error(id, BAD_PARAMS, "params must be an object")
        else:
            reply = await self._call(id, name, params, caller)
        return reply if "id" in request else None

    async def _call(self, id: Any, name: str, params: dict[str, object], caller: Caller) -> Any:
        CALLER.set(caller)
        method = self._methods[name]
        reply: Any
        try:
            _check_params(method, params)
            result = msgspec.to_builtins(await method.handler(**params))
            reply = {"jsonrpc": "2.0", "id": id, "result": result}
        except Failure as error:
            reply = _error(id, BAD_PARAMS if isinstance(error, BadInput) else FAILED, str(error))
        except OSError as error:
            reply = _error(id, FAILED, explain_os_error(error))
        except Exception as error:
            self._events.note("ERROR", traceback.format_exc())
            reply = _error(id, INTERNAL_ERROR, f"internal error: {error!r}; see ebph.log")
        with contextlib.suppress(RecursionError):
            if method.changes:
                self._audit(caller, name, params, reply.get("error", {}).get("message"))
        # Whoever has the answer finds its events in the log. After a stop, no answer could go out.
        if name != "stop":
            await self._events.written()
        return reply
