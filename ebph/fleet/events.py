"""The events of the fleet."""

from typing import Annotated

from msgspec import Meta

from ebph.events.types import Count, Event, Severity, Time

_Origin = Annotated[str, Meta(description="The host on which the administrator gave the command.")]


class HostSilent(Event, tag="host_silent"):
    """Another host has not been heard from."""

    name: str
    last_seen: Time
    stopped: Annotated[bool, Meta(description="Its daemon said that it was stopping.")]
    severity: Severity


class HostBack(Event, tag="host_back"):
    """A silent host has been heard from again."""

    name: str


class LinkChanged(Event, tag="fleet_link"):
    """This host reached a server of the fleet, or has lost them all."""

    server: str | None
    problem: str | None


class FleetBanSummary(Event, tag="fleet_ban_summary"):
    """Other hosts' bans came too fast for each to have an event."""

    count: Count
    spared: Count


class TrainingTaken(Event, tag="fleet_training"):
    """A service took up published training."""

    service: str
    origin: _Origin


class AcceptanceTaken(Event, tag="fleet_accept"):
    """An `accept --fleet` took effect here, or was undone."""

    accepted: Annotated[str, Meta(description="The id that the command was given.")]
    origin: _Origin
    undo: bool


class HostRevoked(Event, tag="fleet_revoke"):
    """A host's bans were revoked, or are taken again."""

    name: str
    origin: _Origin
    count: Count
    undo: bool


FLEET_EVENTS = (
    *(HostSilent, HostBack, LinkChanged, FleetBanSummary),
    *(TrainingTaken, AcceptanceTaken, HostRevoked),
)
