"""The events of automatic bans."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from ebph.events.types import BurstId, Count, Event, Time


class BanDecision(Event, kw_only=True):
    """Whom a source wants banned, and on what grounds. Each source sets its own fields."""

    address: str
    source: str
    sid: int | UnsetType = UNSET
    jail: str | UnsetType = UNSET
    ports: str | UnsetType | None = UNSET
    failures: Count | UnsetType = UNSET
    lines: list[str] | UnsetType = UNSET
    cause: Annotated[str, Meta(description="The id of the alert.")] | UnsetType = UNSET
    key: str | UnsetType = UNSET
    comm: str | UnsetType = UNSET
    exe: str | UnsetType = UNSET
    burst: BurstId | UnsetType = UNSET
    origin: Annotated[str, Meta(description="The host of the fleet that made it.")] | UnsetType = (
        UNSET
    )


class Banned(BanDecision, tag="ban", kw_only=True):
    """An address was banned."""

    expires: Time | None
    dry_run: bool


class BanWithheld(BanDecision, tag="ban_withheld", kw_only=True):
    """An address was not banned after all."""

    reason: str
    spared: bool


class BanSummary(Event, tag="ban_summary"):
    """A jail made bans too fast for each to have an event."""

    jail: str
    count: int
    dry_run: bool


BAN_EVENTS = (Banned, BanWithheld, BanSummary)
