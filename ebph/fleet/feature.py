"""The fleet as a feature of the daemon."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING

from ebph._errors import BadInput
from ebph.events.host import system_name
from ebph.feature import Cause, Context, Feature, Method
from ebph.firewall.feature import Firewall
from ebph.fleet.api import FleetApi
from ebph.fleet.events import FLEET_EVENTS, HostSilent
from ebph.fleet.results import FleetStatus
from ebph.fleet.settings import FleetSettings
from ebph.fleet.stage import FleetStage
from ebph.metrics import Metric, counter, gauge, losses
from ebph.signatures.feature import Signatures

if TYPE_CHECKING:
    from ebph.fleet.access import FleetAccess
    from ebph.fleet.commands import FleetCommands
    from ebph.fleet.member import Member


def _read_access(settings: FleetSettings) -> "FleetAccess":
    from ebph.fleet.access import read_access

    return read_access(settings, system_name())


class Fleet(Feature[FleetSettings, FleetStatus]):
    """Shares bans, training and incidents with other hosts. Without servers, it loads no more."""

    settings = FleetSettings
    events = FLEET_EVENTS

    def __init__(self, context: Context) -> None:
        self._context = context
        self._firewall = context.feature(Firewall)
        self._local = {m.name: m.handler for each in context.features for m in each.methods()}
        self._member: Member | None = None
        self._commands: FleetCommands | None = None
        self._settings = FleetSettings()

    def methods(self) -> Iterable[Method]:
        return FleetApi(lambda: self._commands, self._local).methods()

    async def _check(self, new: FleetSettings, cause: Cause) -> "FleetAccess | None":
        try:
            return await asyncio.to_thread(_read_access, new) if new.servers else None
        except BadInput:
            # The host is protected all the same, and the link keeps trying and says why.
            if cause.is_start or cause.rolls_back or new == self._settings:
                return None
            raise

    @contextlib.asynccontextmanager
    async def change(self, new: FleetSettings, cause: Cause) -> AsyncIterator[None]:
        access, member = await self._check(new, cause), self._member
        name = access.name if access else new.name or system_name()
        if new.servers and not member:
            await asyncio.to_thread(importlib.import_module, "ebph.fleet.commands")
            from ebph.fleet.member import Member

            await (member := Member(self._context, self._local)).open()
        self._firewall.propose(
            FleetStage, FleetStage(member.bans.maps) if member and new.servers else None
        )
        fetched = self._context.feature(Signatures).fetched
        fetched.may_come = bool(new.servers)
        if cause.is_start:  # The other features write events and make bans as they start.
            self._context.events.host.name = name
            self._adopt(member)
        try:
            yield
        except BaseException:
            # A filter that is already in force may have its maps, so it is kept for the next try.
            self._member = member
            fetched.may_come = bool(self._settings.servers)
            raise
        self._context.events.host.name, self._settings = name, new
        if member and new.servers:
            self._adopt(member)
            await member.configure(new, access)
            if cause.is_reload:
                await member.connection.first_try()
        elif member:
            await self.close(restarting=False, save=True)
            await self.finish()

    def _adopt(self, member: "Member | None") -> None:
        if member and not self._commands:
            from ebph.fleet.commands import FleetCommands

            self._member, self._commands = member, FleetCommands(member, self._local)
            self._context.events.count_from_zero(HostSilent, "high")
            member.attach()

    def warnings(self) -> Iterable[str]:
        return self._member.warnings() if self._member and self._commands else ()

    async def status(self) -> FleetStatus:
        return FleetStatus(self._member.status() if self._member and self._commands else None)

    @staticmethod
    def metrics(status: FleetStatus) -> Iterator[Metric]:
        if fleet := status.fleet:
            yield gauge("fleet_connected", "Whether a server is in reach.", bool(fleet.server))
            yield gauge("fleet_backlog", "Bans and unbans that wait to be sent.", fleet.backlog)
            yield gauge("fleet_banned", "Other hosts' bans in force.", fleet.bans)
            moved = {"sent": fleet.sent, "received": fleet.received, "spared": fleet.spared_bans}
            yield counter("fleet_bans", "Bans and unbans that were shared.", moved, "outcome")
            yield losses(fleet)

    async def close(self, restarting: bool, save: bool) -> None:
        if self._member:
            await self._member.leave(is_stopping=not restarting)

    async def finish(self) -> None:
        member, self._member, self._commands = self._member, None, None
        if member:
            await member.close()

    @staticmethod
    def check(settings: FleetSettings) -> None:
        if settings.servers:
            _read_access(settings)
