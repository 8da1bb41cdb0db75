"""The Python client of ebphd's socket API. The fields of each result are in docs/api.md.

with Client() as ebph:
    for profile in ebph.profiles():
        print(profile["exe"], profile["status"])
"""

import contextlib
import json
import os
import select
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import Any, BinaryIO, Self, TypedDict, Unpack

from ebph._paths import Paths, socket_address
from ebph._reporting import Report, Reporter, ReportReader

__all__ = [
    "Client",
    "Error",
    "NotRunning",
    "Report",
    "ReportReader",
    "Reporter",
    "RequestError",
    "Subscription",
    "Target",
]

_Object = dict[str, Any]
_File = str | os.PathLike[str]
_Address = str | IPv4Address | IPv6Address | IPv4Network | IPv6Network


class Error(Exception):
    """The base of every error raised here."""


class NotRunning(Error):
    """No daemon listens on the socket."""


class RequestError(Error):
    """The daemon refused the request or could not carry it out. `code` is JSON-RPC's."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Target(TypedDict, total=False):
    """The keywords that choose profiles. Give exactly one of them."""

    pid: int
    key: str
    exe: str | os.PathLike[str]
    unit: str
    service: str  # a service's footprint, and the profiles of all its programs


class Client:
    """A connection to the daemon, made at the first call. Only one thread may use it at a time.

    `root` is the daemon's `--root`; it defaults to $EBPH_ROOT, then to /. `timeout` is in seconds.
    """

    def __init__(
        self, root: str | os.PathLike[str] | None = None, *, timeout: float | None = 120
    ) -> None:
        self._root = Paths(root).root
        self._path = Paths(root).socket
        self._timeout = timeout
        self._connection: tuple[socket.socket, BinaryIO] | None = None
        self._last_id = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for end in self._connection or ():
            end.close()
        self._connection = None

    def call(self, method: str, /, **params: Any) -> Any:
        """Calls any method of the API."""
        for name in ("exe", "credentials"):
            if params.get(name) is not None:
                params[name] = _absolute(os.fspath(params[name]))
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        try:
            reply = json.loads(self._exchange(json.dumps(request).encode() + b"\n"))
        except (OSError, ValueError) as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise Error(f"ebphd did not answer within {self._timeout} s") from error
            raise Error("ebphd closed the connection without an answer; see its log") from error
        if "error" in reply:
            raise RequestError(reply["error"]["code"], reply["error"]["message"])
        return reply["result"]

    def _exchange(self, request: bytes) -> bytes:
        if self._connection and _was_closed(self._connection[0]):
            self.close()
        sender, receiver = self._connection = self._connection or self._connect()
        with contextlib.suppress(BrokenPipeError):  # the daemon says why before it hangs up
            sender.sendall(request)
        return receiver.readline()

    def _connect(self) -> tuple[socket.socket, BinaryIO]:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self._path) as address:
                connection.settimeout(self._timeout)
                connection.connect(address)
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                flags = "" if self._root == Path("/") else f" --root {self._root}, and its scope"
                remedy = f"start it with ebphd start{flags}"
                raise NotRunning(f"ebphd is not running at {self._path}; {remedy}") from None
            remedy = "; run as root" if isinstance(error, PermissionError) else ""
            raise Error(f"cannot connect to {self._path}: {error.strerror}{remedy}") from error
        return connection, connection.makefile("rb")

    def _object(self, method: str, **params: Any) -> _Object:
        return dict(self.call(method, **params))

    def _objects(self, method: str, **params: Any) -> list[_Object]:
        return list(self.call(method, **params))

    def status(self) -> _Object:
        return self._object("status")

    def profiles(self) -> list[_Object]:
        return self._objects("profiles")

    def processes(self, *, threads: bool = False) -> list[_Object]:
        return self._objects("processes", threads=threads)

    def services(self) -> list[_Object]:
        return self._objects("services")

    def footprint(self, **target: Unpack[Target]) -> _Object:
        """Returns one service, with all that it is known to run, open and connect to."""
        return self._object("footprint", **target)

    def inspect(self, **target: Unpack[Target]) -> _Object:
        """Returns one profile, with its pairs."""
        return self._object("inspect", **target)

    def normalize(self, **target: Unpack[Target]) -> list[_Object]:
        """Makes the profiles normal now. Like the next four, returns them as they then are."""
        return self._objects("normalize", **target)

    def tolerize(self, **target: Unpack[Target]) -> list[_Object]:
        """Puts the profiles back in training, with their pairs, and releases their processes."""
        return self._objects("tolerize", **target)

    def sensitize(self, **target: Unpack[Target]) -> list[_Object]:
        """Forgets what the profiles have learned since they became normal."""
        return self._objects("sensitize", **target)

    def reset(self, **target: Unpack[Target]) -> list[_Object]:
        """Empties the profiles."""
        return self._objects("reset", **target)

    def trust(self, **target: Unpack[Target]) -> list[_Object]:
        """Vouches for the profiles' files as they now are, which starts the upgrade probation."""
        return self._objects("trust", **target)

    def alerts(self) -> list[_Object]:
        """Returns the latest events that have a severity, oldest first."""
        return self._objects("alerts")

    def incidents(self, *, severity: str = "low") -> list[_Object]:
        """Returns the incidents of at least this severity: high ones first, then the latest."""
        return self._objects("incidents", severity=severity)

    def explain(self, id: str | None = None, **target: Unpack[Target]) -> _Object:
        """Returns what is known about an incident or an event, or about where a profile stands."""
        return self._object("explain", id=id, **target)

    def accept(
        self, id: str, *, undo: bool = False, fleet: bool = False, credentials: _File | None = None
    ) -> _Object:
        """Makes the behaviour behind an incident or an event normal, or takes that back."""
        return self._object("accept", id=id, undo=undo, **_for_fleet(fleet, credentials))

    def subscribe(
        self,
        *,
        types: Iterable[str] | None = None,
        severity: str | None = None,
        timeout: float | None = None,
    ) -> "Subscription":
        """Subscribes to the events from now on, of these types and at least this severity.

        The subscription has a connection of its own. `timeout` limits the wait for each event.
        """
        own = Client(self._root, timeout=self._timeout)
        listed = [types] if isinstance(types, str) else types if types is None else list(types)
        try:
            own.call("subscribe", types=listed, severity=severity)
        except Error:
            own.close()
            raise
        assert own._connection
        return Subscription(*own._connection, timeout)

    def on(self) -> None:
        self.call("on")

    def off(self) -> None:
        """Saves, and detaches the system-call hook."""
        self.call("off")

    def save(self) -> int:
        """Saves the profiles, and returns how many had changed."""
        return int(self.call("save")["saved"])

    def reload(self, *, confirm_within: str | None = None) -> list[str]:
        """Rereads the configuration and its list files. Returns the keys that changed.

        With a duration such as 30s, the change is rolled back unless `confirm` comes in that time.
        """
        params = {} if confirm_within is None else {"confirm_within": confirm_within}
        return list(self.call("reload", **params)["changed"])

    def confirm(self) -> None:
        self.call("confirm")

    def get(self, key: str | None = None) -> Any:
        """Returns a setting by its dotted key; for a section or no key, a dict by dotted keys."""
        return self.call("get", key=key)

    def set(self, key: str, value: Any) -> Any:
        """Changes a setting until the next reload or restart. Returns its new value."""
        return self.call("set", key=key, value=value)

    def prune(self, *, unused_for: str | None = None, dry_run: bool = False) -> list[_Object]:
        """Removes profiles whose file is gone, or that have not run for a duration such as 90d."""
        return self._objects("prune", unused_for=unused_for, dry_run=dry_run)

    def export_profile(self, **target: Unpack[Target]) -> _Object:
        return self._object("export", **target)

    def export_filter(self, format: str, **target: Unpack[Target]) -> _Object:
        """Returns the normal calls as a `seccomp` document or `systemd` drop-in, with warnings."""
        return self._object("export", format=format, **target)

    def import_profile(
        self, profile: _Object, *, replace: bool = False, **target: Unpack[Target]
    ) -> _Object:
        """Merges an exported profile into the one for the same path, or into `target`."""
        return self._object("import", profile=profile, replace=replace, **target)

    def block(
        self,
        *addresses: _Address,
        duration: str | None = None,
        reason: str | None = None,
        force: bool = False,
        automatic: bool = False,
        fleet: bool = False,
        credentials: _File | None = None,
    ) -> _Object:
        """Blocks addresses, prefixes or ranges. An `automatic` ban is refused for the host's own
        addresses, its gateways, its resolvers and firewall.never_ban."""
        options = {"duration": duration, "reason": reason, "force": force, "automatic": automatic}
        return self._object(
            "block", addresses=_texts(addresses), **options, **_for_fleet(fleet, credentials)
        )

    def allow(
        self, *addresses: _Address, duration: str | None = None, reason: str | None = None
    ) -> _Object:
        return self._object("allow", addresses=_texts(addresses), duration=duration, reason=reason)

    def unblock(
        self, *addresses: _Address, fleet: bool = False, credentials: _File | None = None
    ) -> _Object:
        return self._object(
            "unblock", addresses=_texts(addresses), **_for_fleet(fleet, credentials)
        )

    def disallow(self, *addresses: _Address, force: bool = False) -> _Object:
        return self._object("disallow", addresses=_texts(addresses), force=force)

    def lists(self, *, newest: int | None = None) -> list[_Object]:
        """Returns the entries of the block and allow lists, where a list file is one entry.

        With `newest`, it returns only that many of the entries that were added at run time.
        """
        return self._objects("lists", **({} if newest is None else {"newest": newest}))

    def jails(self) -> list[_Object]:
        """Returns the jails, with their counters."""
        return list(self.status()["jails"])

    def relearn(self) -> None:
        """Forgets the baselines of flood detection."""
        self.call("relearn")

    def rules(self) -> list[_Object]:
        """Returns the packet rules, with their counters."""
        return self._objects("rules")

    def signatures(self, *, skipped: bool = False) -> list[_Object]:
        """Returns the signatures in force, with their counters; or the rules that were skipped."""
        return self._objects("signatures", skipped=skipped)

    def why(self, address: _Address) -> _Object:
        """Returns what the firewall does with packets from this address, and for what reason."""
        return self._object("why", address=str(address))

    def fleet_hosts(self) -> list[_Object]:
        return self._objects("fleet_hosts")

    def fleet_incidents(self, *, severity: str = "low") -> list[_Object]:
        """Returns the incidents of all hosts. The same one on several hosts is one object."""
        return self._objects("fleet_incidents", severity=severity)

    def fleet_publish(
        self, service: str, *hosts: str, withdraw: bool = False, credentials: _File | None = None
    ) -> _Object:
        """Offers every host a service's training, merged from these hosts or else from this one."""
        options = {"hosts": list(hosts) or None, "withdraw": withdraw, "credentials": credentials}
        return self._object("fleet_publish", service=service, **options)

    def fleet_revoke(
        self, host: str, *, undo: bool = False, credentials: _File | None = None
    ) -> _Object:
        """Has every host drop this one's bans, and take no more of them."""
        return self._object("fleet_revoke", host=host, undo=undo, credentials=credentials)

    def fleet_forget(self, host: str, *, credentials: _File | None = None) -> None:
        """Removes a retired host from the lists of hosts and of incidents."""
        self.call("fleet_forget", host=host, credentials=credentials)


class Subscription:
    """An iterator over events, from `Client.subscribe`. It ends when the daemon stops.

    `lost` counts the events that were dropped because they were not read in time. A wait longer
    than the timeout raises TimeoutError, after which the subscription can go on.
    """

    def __init__(self, connection: socket.socket, reader: BinaryIO, timeout: float | None) -> None:
        self.lost = 0
        self._connection = connection
        connection.setblocking(False)
        with reader:  # which may have read past the daemon's answer
            self._received = bytearray(reader.read() or b"")
        connection.settimeout(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Object:
        while True:
            message = json.loads(self._line())
            if message["method"] == "event":
                return dict(message["params"])
            if message["method"] == "lost":
                self.lost += message["params"]["count"]

    def _line(self) -> bytearray:
        while (end := self._received.find(b"\n")) < 0:
            try:
                piece = self._connection.recv(1 << 16) if self._connection.fileno() >= 0 else b""
            except ConnectionError:
                piece = b""
            if not piece:
                raise StopIteration
            self._received += piece
        line = self._received[:end]
        del self._received[: end + 1]
        return line


def _texts(addresses: tuple[_Address, ...]) -> list[str]:
    return list(map(str, addresses))


def _for_fleet(fleet: bool, credentials: _File | None) -> _Object:
    """Returns nothing for this host alone, so that an older daemon takes the call."""
    return {"fleet": fleet, "credentials": credentials} if fleet or credentials else {}


def _absolute(path: str) -> str:
    return path if path.startswith("/") else os.path.abspath(path)


def _was_closed(connection: socket.socket) -> bool:
    """Returns whether the daemon hung up. It never speaks first, so anything to read means that."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))
