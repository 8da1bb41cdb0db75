"""The event of incidents."""

from typing import Annotated

from msgspec import Meta

from ebph.events.types import Event, Severity


class IncidentOpened(Event, tag="incident"):
    """An incident was opened, or its severity was raised."""

    incident: str
    severity: Severity
    title: str
    subject: Annotated[str, Meta(description="The service, program or attack that it is about.")]
    raised: Annotated[bool, Meta(description="It was open already, with a lower severity.")]
    alert: Annotated[str, Meta(description="The id of the alert that did this, which follows.")]
