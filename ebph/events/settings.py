"""The settings of the logs."""

from typing import Annotated, ClassVar, Literal

from ebph.config.kinds import about
from ebph.config.schema import Section

EventFormat = Literal["ebph", "ecs", "ocsf"]
FORMATS = ("ebph", "ecs", "ocsf")


class LogSettings(Section, frozen=True):
    """The `log` section of the settings: rotation, command lines and forwarding."""

    prefix: ClassVar[str] = "log."
    max_megabytes: Annotated[
        int, about("The size at which a log is rotated.", ge=1, le=100_000)
    ] = 16
    keep: Annotated[int, about("How many rotated files of each log are kept.", ge=1, le=1000)] = 5
    command_lines: Annotated[bool, about("Put command lines in alerts. They may hold secrets.")] = (
        True
    )
    forward: Annotated[
        Literal["none", "journald", "syslog"], about("Also send events to `journald` or `syslog`.")
    ] = "none"
    forward_severity: Annotated[
        Literal["all", "low", "high"],
        about("Forward `all` events, or only the alerts of at least `low` or `high`."),
    ] = "all"
    format: Annotated[
        EventFormat,
        about("`ebph`, `ecs` or `ocsf`: for forwarding, the webhook and `logs --json`."),
    ] = "ebph"
