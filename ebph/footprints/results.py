"""What the API says of services. docs/api.md describes the fields, which are public."""

from collections.abc import Mapping

from msgspec import Struct

from ebph.events.types import UncheckedEvent
from ebph.profiles.results import Profile


class ServiceRow(Struct):
    """Where a service's footprint stands."""

    name: str
    kind: str
    status: str
    progress: float
    mode: str
    entries: int
    accesses: int
    alerts: int
    lost: int
    pids: list[int]
    container: str | None
    since: str
    normal_time: str | None


class KnownAccess(Struct):
    """One entry of a footprint."""

    action: str
    target: str
    sensitive: bool
    only_at_start: bool
    refused: bool
    since: str
    accepted: str | None


class ServiceFootprint(ServiceRow):
    """A service, with all that is known of it."""

    seconds_left: int | None
    counts: dict[str, int]
    known: list[KnownAccess]
    never_learned: list[dict[str, str]]
    not_judged: list[str]
    programs: list[Profile]
    latest: list[UncheckedEvent]


class AcceptedAccess(Struct):
    """The outcome of `accept` for an access. `profile` and `pairs` are as for an anomaly."""

    service: ServiceRow
    action: str
    target: str
    changed: bool
    warnings: list[str]
    profile: Profile | None
    pairs: int = 0


class ImportedService(ServiceRow):
    """A service after an import."""

    merged: bool
    profiles: list[Profile]


class FootprintsStatus(Struct):
    """The footprints' part of the daemon's status."""

    services_by_status: dict[str, int] = {}
    services: int = 0
    footprint_hooks: str | None = None
    footprint_entries: int = 0
    access_records: int = 0
    lost_accesses: int = 0
    lost_entries: int = 0
    lost_services: int = 0
    refusal: Mapping[str, str] = {}
    unguarded_services: int = 0
    lost_checks: int = 0
