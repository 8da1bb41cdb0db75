"""The socket API's methods for the fleet. Three wrap the methods of the same name."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ebph._errors import BadInput, Failure
from ebph.config.kinds import parse_path
from ebph.events.types import SEVERITIES
from ebph.feature import Handlers, Method, Strings
from ebph.fleet.results import FleetHost, FleetIncident, Published, Revoked
from ebph.fleet.settings import parse_name

if TYPE_CHECKING:
    from ebph.fleet.commands import FleetCommands

_LONGEST_NAME = 600


def _file(credentials: str | None, is_for_fleet: bool = True) -> Path | None:
    if credentials is not None and not is_for_fleet:
        raise BadInput("credentials are only for the fleet; add --fleet")
    try:
        return None if credentials is None else parse_path(credentials)
    except ValueError as error:
        raise BadInput(str(error)) from error


def _host(name: str) -> str:
    try:
        return parse_name(name)
    except ValueError as error:
        raise BadInput(str(error)) from error


class FleetApi:
    """Checks the parameters, and passes each call on to the fleet if this host is in one."""

    def __init__(
        self,
        current: "Callable[[], FleetCommands | None]",
        local: Handlers,
    ) -> None:
        self._current = current
        self._local = local

    def methods(self) -> Iterator[Method]:
        for reading in (self.fleet_hosts, self.fleet_incidents):
            yield Method(reading.__name__, reading)
        for changing in (self.block, self.unblock, self.accept):
            yield Method(changing.__name__, changing, changes=True)
        for ordering in (self.fleet_publish, self.fleet_revoke, self.fleet_forget):
            yield Method(ordering.__name__, ordering, changes=True)

    @property
    def _fleet(self) -> "FleetCommands":
        if not (commands := self._current()):
            raise Failure("this host is in no fleet; set fleet.servers")
        return commands

    async def block(
        self,
        addresses: Strings,
        duration: str | None = None,
        reason: str | None = None,
        force: bool = False,
        automatic: bool = False,
        fleet: bool = False,
        credentials: str | None = None,
    ) -> object:
        options = {"duration": duration, "reason": reason, "force": force, "automatic": automatic}
        if (file := _file(credentials, fleet)) and automatic:
            raise BadInput("an automatic ban goes out under the host's own credential")
        if fleet:
            return await self._fleet.block(addresses, file, **options)
        return await self._local["block"](addresses, **options)

    async def unblock(
        self, addresses: Strings, fleet: bool = False, credentials: str | None = None
    ) -> object:
        file = _file(credentials, fleet)
        if fleet or self._current():
            return await self._fleet.unblock(addresses, fleet, file)
        return await self._local["unblock"](addresses)

    async def accept(
        self, id: str, undo: bool = False, fleet: bool = False, credentials: str | None = None
    ) -> object:
        file = _file(credentials, fleet)
        if not fleet:
            return await self._local["accept"](id, undo)
        if not (id.isascii() and id.isalnum() and len(id) <= 64):
            raise BadInput(f"{id[:100]!r} is not an id; see ebph-admin fleet incidents")
        return await self._fleet.accept(id, undo, file)

    async def fleet_hosts(self) -> list[FleetHost]:
        return await self._fleet.hosts()

    async def fleet_incidents(self, severity: str = "low") -> list[FleetIncident]:
        if severity not in SEVERITIES:
            raise BadInput("the severity must be low or high")
        return await self._fleet.incidents(severity)

    async def fleet_publish(
        self,
        service: str,
        hosts: Strings | None = None,
        withdraw: bool = False,
        credentials: str | None = None,
    ) -> Published:
        if len(service) > _LONGEST_NAME or not service.isprintable():
            raise BadInput("that is no service's name; see ebph-ps -s")
        if withdraw and hosts:
            raise BadInput("withdrawing is for all hosts, so it takes none")
        if withdraw:
            return await self._fleet.withdraw(service, _file(credentials))
        return await self._fleet.publish(service, list(map(_host, hosts or ())), _file(credentials))

    async def fleet_revoke(
        self, host: str, undo: bool = False, credentials: str | None = None
    ) -> Revoked:
        return await self._fleet.revoke(_host(host), undo, _file(credentials))

    async def fleet_forget(self, host: str, credentials: str | None = None) -> dict[str, str]:
        return {"forgotten": await self._fleet.forget(_host(host), _file(credentials))}
