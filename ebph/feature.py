"""What a feature is, and what it is given. docs/architecture.md shows how to add one."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, TypeVar

from msgspec import Meta, Struct

from ebph._errors import Failure
from ebph._options import Options
from ebph._paths import Paths
from ebph.bans.owner import Bans
from ebph.config.schema import Section
from ebph.events.history import History
from ebph.events.log import EventLog
from ebph.events.types import Event
from ebph.metrics import Metric

S = TypeVar("S", bound=Section)
T = TypeVar("T", bound=Struct)
_F = TypeVar("_F")


@dataclass(frozen=True)
class Context:
    """The parts of the daemon that every feature is given when it is made."""

    options: Options
    paths: Paths
    pins: Path  # the folder for what must stay in the kernel while no daemon runs
    events: EventLog
    history: History
    bans: Bans
    started: float
    systemd_unit: str | None
    features: "list[Feature[Any, Any]]" = field(default_factory=list)

    def feature(self, type: type[_F]) -> _F:
        """Returns a feature to build on, which must come earlier in the list."""
        (found,) = (each for each in self.features if isinstance(each, type))
        return found


@dataclass(frozen=True)
class Cause:
    """The reason for a change of settings. With no flag set, it is `ebph-admin set`."""

    is_start: bool = False
    is_reload: bool = False  # The files that the settings name are read again.
    rolls_back: bool = False  # Those files count as they were before the trial.
    begins_trial: bool = False  # What is in force now comes back, unless the change is confirmed.
    caller: int | None = None  # the process that asked


class FailedInForce(Failure):
    """A feature put its new settings in force, and then could not act on all of them.

    The change still counts: the other features commit, and a trial begins.
    """


class Caller(NamedTuple):
    """The process at the other end of the socket."""

    pid: int
    uid: int
    login_uid: int | None


CALLER: ContextVar[Caller] = ContextVar("caller")  # of the request that is being served


# For a parameter. Its description completes the message for a value of another type.
Strings = Annotated[list[str], Meta(min_length=1, description="a list of one or more strings")]


class Method(NamedTuple):
    """A method of the socket API. Its parameters are checked against the handler's annotations."""

    name: str
    handler: Callable[..., Awaitable[object]]
    changes: bool = False  # Each call is then logged, with its caller.


Handlers = Mapping[str, Callable[..., Awaitable[Any]]]  # of methods, by their names


class Feature(Protocol[S, T]):
    """A part of the daemon, with settings of type S and a status of type T.

    A feature inherits from this, and need not write the methods that have a body here.
    """

    settings: type[S]
    events: ClassVar[Sequence[type[Event]]] = ()
    status_sums_up_others: ClassVar[bool] = False  # If it does, it is asked after them.

    def __init__(self, context: Context) -> None:
        """Starts nothing. The first `change` does that."""

    def change(self, new: S, cause: Cause) -> AbstractAsyncContextManager[None]:
        """Verifies the settings on entry, and puts them in force on a clean exit.

        Every feature is entered, the last in the list first, before any exits. It is called for
        each change of the configuration, also when this feature's own settings stay the same.
        """

    async def status(self) -> T:
        """Returns fields for the top level of the daemon's status."""

    def methods(self) -> Iterable[Method]:
        """Returns its methods. One with an earlier feature's name takes its place, to extend it."""
        return ()

    @staticmethod
    def metrics(status: T) -> Iterable[Metric]:
        return ()

    def warnings(self) -> Iterable[str]:
        """Returns what whoever reloads should hear about the settings in force."""
        return ()

    async def confirmed(self) -> None:
        """Is told that the file's settings are in force, and are not on trial."""
        return

    async def close(self, restarting: bool, save: bool) -> None:
        """Stops. When `restarting`, it leaves its programs at work in the kernel.

        `save` is false after a failed start, which must not replace what an earlier run learned.
        """
        return

    async def finish(self) -> None:
        """Is told that every feature has closed, so that no more alerts will come."""
        return

    @staticmethod
    def check(settings: S) -> None:
        """Raises Failure if a daemon could not start with these settings. No daemon need run."""
        return

    @staticmethod
    def release(pins: Path) -> None:
        """Lets go of any process that it holds, and touches no disk. No daemon need run."""
        return

    @staticmethod
    def clean_up(paths: Paths, pins: Path, save: bool) -> None:
        """Takes out of the kernel what a dead daemon left there."""
        return
