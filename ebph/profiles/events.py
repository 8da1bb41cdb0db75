"""The events of profiles."""

from typing import Annotated

from msgspec import Meta, field

from ebph.events.types import (
    BurstId,
    Count,
    Event,
    NamedPairs,
    Parent,
    Peer,
    Severity,
    Time,
    Touched,
    Trigger,
)


class ProfileEvent(Event):
    """The fields that name a profile."""

    key: str
    comm: str
    exe: str


class ProcessEvent(ProfileEvent):
    """The fields that name a thread, and where it runs."""

    pid: Count
    tid: Count
    uid: Count
    cgroup: str | None
    unit: str | None
    container: str | None


class Alert(ProcessEvent):
    """The fields of an alert about a thread: who it is, and whom it was serving."""

    severity: Severity
    burst: BurstId
    user: str | None
    command_line: list[str] | None
    parents: Annotated[list[Parent], Meta(description="Nearest first.")]
    peer: Peer | None


class RatedAlert(Alert, kw_only=True):
    """The fields that say why a profile's alert has its severity. An older log lacks them."""

    service: str | None = None
    trigger: Annotated[Trigger | None, Meta(description="What set it off, if that is known.")] = (
        None
    )
    why: Annotated[str, Meta(description="A sentence.")] = ""


class Anomaly(RatedAlert, tag="anomaly"):
    """A thread departed from its profile."""

    sequence: Annotated[list[str], Meta(description="Call names, oldest first.")]
    unexpected: Annotated[list[Count], Meta(description="Places in the sequence.")]
    count: Count
    lfc: Count
    score: Count
    began: Time
    touched: list[Touched]
    pairs: Annotated[
        NamedPairs,
        Meta(description="The distances of the missing pairs, by call and then by earlier call."),
    ]
    pairs_complete: bool
    unexplained: Annotated[list[str], Meta(description="The calls that make it high.")] = field(
        default_factory=list
    )


class NewExecutable(RatedAlert, tag="new_executable"):
    """A normal program ran one that had no profile."""

    parent_key: str
    parent_exe: str


class Replaced(ProfileEvent, tag="replaced"):
    """A program's file changed, and nothing vouches for it."""

    file: str
    kind: str
    voucher: str | None
    severity: Severity
    uid: Annotated[Count | None, Meta(description="Who ran the new file, if that is known.")] = None


class Upgraded(Replaced, tag="upgraded"):
    """A program's file changed, and is vouched for."""


class TolerizeLimit(ProcessEvent, tag="tolerize_limit"):
    """A burst turned dense."""

    lfc: Count
    burst: BurstId
    count: Annotated[Count, Meta(description="With the bursts that had no event of their own.")] = 1


class AnomalyLimit(ProcessEvent, tag="anomaly_limit"):
    """A profile went on probation."""

    count: Count
    burst: BurstId
    severity: Severity = "low"


class NewProfile(ProfileEvent, tag="new_profile"):
    """A program was first run."""

    pid: Count
    uid: Count | None = None


class TurnedNormal(ProfileEvent, tag="normal"):
    """A profile turned normal."""


class NewSequence(ProcessEvent, tag="new_sequence"):
    """A training profile learned."""

    sequence: list[str]
    count: Count


PROFILE_EVENTS = (
    *(Anomaly, NewExecutable, Replaced, Upgraded, TolerizeLimit, AnomalyLimit),
    *(NewProfile, TurnedNormal, NewSequence),
)
