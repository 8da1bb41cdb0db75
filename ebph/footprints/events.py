"""The events of footprints."""

from typing import Annotated

from msgspec import Meta

from ebph.events.types import Count, Event
from ebph.footprints.entries import Action
from ebph.profiles.events import Alert


class NewAccess(Alert, tag="new_access"):
    """A service ran, opened or connected to something that its footprint does not cover."""

    service: str
    action: Action
    target: str
    why: Annotated[str, Meta(description="A sentence.")]
    refused: Annotated[bool, Meta(description="It failed, for lack of permission or by `method`.")]
    danger: Annotated[str | None, Meta(description="What makes such an access dangerous.")]
    given: Annotated[str | None, Meta(description="The path that was asked for, if it is another.")]
    count: Annotated[Count, Meta(description="With the repeats that had no event of their own.")]
    entry: Annotated[str, Meta(description="Opaque. It is what `accept` adds.")]
    method: Annotated[
        str | None, Meta(description="How ebpH refused it, or would have; `report` if it cannot.")
    ] = None
    dry_run: bool = False


class NewService(Event, tag="new_service"):
    """A service was first seen."""

    service: str
    kind: str


class ServiceNormal(Event, tag="service_normal"):
    """A service finished learning."""

    service: str


class ServiceUpgraded(Event, tag="service_upgraded"):
    """A package upgraded a service's program, so the service learns again."""

    service: str
    file: str
    voucher: str


FOOTPRINT_EVENTS = (NewAccess, NewService, ServiceNormal, ServiceUpgraded)
