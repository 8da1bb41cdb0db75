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


class LogsStatus(Struct):
    """The logs' part of the status."""

    lost_log_lines: int = 0
    lost_forwards: int = 0
    lost_notifications: int = 0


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
