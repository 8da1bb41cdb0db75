"""The events of flood detection."""

from ebph.events.types import Event, Severity
from ebph.floods.results import Flood


class FloodEnded(Flood, Event, tag="flood_end", tag_field="type"):
    """A flood is over."""

    dry_run: bool


class FloodStarted(FloodEnded, tag="flood_start"):
    """A flood began. It has the fields of flood_end."""

    severity: Severity
