"""The events of response."""

from ebph.events.types import BurstId, Count
from ebph.profiles.events import Alert, ProcessEvent


class ExecRefused(Alert, tag="exec_refused"):
    """An exec was refused."""

    target: str
    lfc: Count
    method: str | None
    dry_run: bool


class Delayed(ProcessEvent, tag="delay"):
    """The first delay of a burst."""

    lfc: Count
    seconds: float
    dry_run: bool
    burst: BurstId
