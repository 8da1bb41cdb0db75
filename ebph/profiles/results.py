"""What the API says of profiles. docs/api.md describes the fields, which are public."""

from msgspec import Struct

from ebph.events.types import UncheckedEvent


class ProfileName(Struct):
    """What a profile is known by."""

    key: str
    comm: str
    exe: str


class Profile(ProfileName):
    """Where a profile stands."""

    status: str
    train_count: int
    last_mod_count: int
    anomalies: int
    normal_time: str | None
    progress: float
    root: str
    own_unit: str | None


class Process(Profile):
    """A process or a thread, with its profile's fields and its own `comm`."""

    pid: int
    tid: int
    lfc: int
    mode: str
    cgroup: str | None
    unit: str | None
    container: str | None
    held_until: str | None


class PairDistances(Struct):
    """How many calls apart one call has followed another."""

    call: str
    earlier: str
    distances: list[int]


class AcceptedBurst(Struct):
    """An `accept` that can still be undone."""

    event: str
    time: str
    pairs: int


class Inspection(Profile):
    """A profile with its pairs."""

    runs: int
    last_run: str | None
    upgraded: bool
    high_score: int | None
    ignored_calls: list[str]
    calls: list[str]
    train: list[PairDistances]
    test: list[PairDistances]
    accepted: list[AcceptedBurst]


class ImportedProfile(Profile):
    """A profile after an import."""

    merged: bool


class ExportedFilter(Struct):
    """A seccomp filter: an OCI document, or the text of a systemd drop-in."""

    format: str
    content: dict[str, object] | str
    warnings: list[str]


class Training(Struct):
    """How a profile was trained, and what it still waits for."""

    since: str | None
    seconds: int | None
    runs: int
    last_run: str | None
    waits_for: str | None
    quiet_calls_needed: int | None
    min_stable_calls: int
    seconds_left: int | None
    last_learned: str | None
    learned_from: list[str]
    upgraded: bool


class UsualCalls(Struct):
    """The calls that are normal after some others."""

    after: list[str]
    calls: list[str]


class EventExplanation(Struct):
    """What is known about an event and its burst."""

    event: UncheckedEvent
    anomalies: list[UncheckedEvent]
    responses: list[UncheckedEvent]
    related: list[UncheckedEvent]
    pairs: list[PairDistances]
    profile: Profile | None = None
    training: Training | None = None
    usual: UsualCalls | None = None
    never_seen: list[str] = []
    accepted: bool = False
    commands: dict[str, list[str]] = {}


class ProfileExplanation(Struct):
    """What keeps a profile from being normal, and what it has reported."""

    profile: Profile
    training: Training
    alerts: list[UncheckedEvent]
    accepted: list[AcceptedBurst]
    commands: dict[str, list[str]]


class Accepted(Struct):
    """The outcome of `accept`: how many pairs changed."""

    profile: Profile
    pairs: int
    warnings: list[str]


class Monitoring(Struct):
    """Whether system calls are watched."""

    monitoring: bool


class Saved(Struct):
    """How many profiles had changed."""

    saved: int


class ProfilesStatus(Struct):
    """The profiles' part of the daemon's status."""

    profiles_by_status: dict[str, int] = {}
    monitoring: bool = False
    calls: int = 0
    processes: int = 0
    threads: int = 0
    profiles: int = 0
    evicted: int = 0
    lost_events: int = 0
    lost_threads: int = 0
    lost_profiles: int = 0
    lost_pairs: int = 0
    lost_responses: int = 0
    lost_calls: int = 0
    backup_hooks: bool = False
