"""What the API says of the daemon itself. docs/api.md describes the fields, which are public."""

from msgspec import Struct


class DaemonStatus(Struct):
    """The part of the status that is no feature's."""

    running: bool
    version: str
    pid: int
    started: str
    scope: str
    systemd_unit: str | None
    confirm_by: str | None = None
    rolled_back: bool = False


class CrowdingRow(Struct):
    """Who went over their share of what in the last hour, and how much that cost them."""

    resource: str
    source: str | None
    uid: int | None
    count: int
    last: str


class StallRow(Struct):
    """A mount, log or process that does not answer."""

    source: str
    seconds: int


class LogsStatus(Struct):
    """The logs' part of the status."""

    lost_log_lines: int = 0
    lost_forwards: int = 0
    lost_notifications: int = 0
    lost_repeats: int = 0
    crowding: list[CrowdingRow] = []
    stalls: list[StallRow] = []
    host_warnings: list[str] = []


class Reloaded(Struct):
    """The outcome of `reload`."""

    changed: list[str]
    file: str | None
    warnings: list[str] = []
    confirm_by: str | None = None


class Confirmed(Struct):
    """The outcome of `confirm`."""

    confirmed: bool


class Stopping(Struct):
    """The outcome of `stop`: the process that is about to exit."""

    pid: int


class Subscribed(Struct):
    """The outcome of `subscribe`."""

    subscribed: bool
