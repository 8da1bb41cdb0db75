"""What the API says of the fleet. docs/api.md describes the fields, which are public."""

from typing import Literal

from msgspec import Struct

from ebph.events.types import Severity


class FleetHost(Struct):
    """A host, as it last described itself."""

    name: str
    last_seen: str
    state: Literal["up", "silent", "stopped"]
    revoked: bool
    version: str
    machine_id: str | None
    monitoring: bool
    filtering: bool
    high_incidents: int
    unlisted_incidents: int


class HostsIncident(Struct):
    """One host's part in an incident of the fleet."""

    name: str
    id: str
    last: str
    count: int
    accepted: bool


class FleetIncident(Struct):
    """The same incident on all the hosts that have had it. `id` and `title` are `host`'s."""

    id: str
    host: str
    severity: Severity
    title: str
    subject: str
    first: str
    last: str
    count: int
    accepted: bool
    hosts: list[HostsIncident]


class Published(Struct):
    """The outcome of `fleet_publish`."""

    service: str
    hosts: list[str]
    status: str | None
    entries: int
    programs: list[str]
    warnings: list[str]


class AcceptedEverywhere(Struct):
    """The outcome of `accept` for the fleet. `taught` has a line for each thing learned."""

    id: str
    host: str
    undo: bool
    taught: list[str]
    warnings: list[str]


class Revoked(Struct):
    """The outcome of `fleet_revoke`. `bans` is how many were in force on this host."""

    name: str
    revoked: bool
    bans: int


class LinkStatus(Struct):
    """How this host stands with the fleet."""

    name: str
    server: str | None
    problem: str | None
    backlog: int
    bans: int
    published: list[str]
    sent: int
    received: int
    spared_bans: int
    lost_fleet_backlog: int
    lost_fleet_bans: int
    lost_fleet_malformed: int
    lost_fleet_oversized: int
    lost_fleet_newer: int
    warnings: list[str]


class FleetStatus(Struct):
    """The fleet's part of the daemon's status."""

    fleet: LinkStatus | None = None
