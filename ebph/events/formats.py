"""An event in the form that `log.format` names."""

from collections.abc import Mapping

from ebph.events import ecs, ocsf
from ebph.events.settings import EventFormat
from ebph.events.types import LoggedEvent


def formatted(event: LoggedEvent, format: EventFormat) -> Mapping[str, object]:
    if format == "ebph":
        return event
    return ecs.convert(event) if format == "ecs" else ocsf.convert(event)
