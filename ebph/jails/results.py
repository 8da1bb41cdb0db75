"""What the API says of jails. docs/api.md describes the fields, which are public."""

from msgspec import Struct


class JailTotals(Struct):
    """What a jail's worker has counted since the jails last changed."""

    lines: int = 0
    failures: int = 0
    ignored: int = 0
    too_old: int = 0
    unresolved: int = 0
    long_lines: int = 0
    slow_lines: int = 0
    evicted: int = 0
    lost_lines: int = 0


class JailStatus(JailTotals, kw_only=True):
    """A jail, with its counters. One that has failed has no limits to show."""

    name: str
    state: str
    problem: str | None
    dry_run: bool = False
    sources: list[str] = []
    maxretry: int | None = None
    findtime: str | None = None
    bantime: str | None = None
    ports: str | None = None
    bans: int = 0
    lost_bans: int = 0
    banned: int = 0
    dropped: int = 0


class ReportTotals(Struct):
    """Who is attached to the reporting API, and what became of the reports."""

    writers: int = 0
    readers: int = 0
    received: int = 0
    missed: int = 0
    missed_by_readers: int = 0
    damaged: int = 0
    refused: int = 0
    unclaimed: int = 0


class JailsStatus(Struct):
    """The jails' part of the daemon's status."""

    jails: list[JailStatus] = []
    jail_warnings: list[str] = []
    unsupported: list[str] = []
    reports: ReportTotals | None = None
