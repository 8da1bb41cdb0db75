"""What set a burst off. docs/detection.md says what each trigger explains."""

import time
from itertools import pairwise
from typing import NamedTuple

from ebph._times import SECOND
from ebph.events.types import Trigger
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import launchers
from ebph.profiles.family import YOUNG, Family, Kin
from ebph.profiles.session import Session

# These explain whatever the thread does. Any other trigger explains only some calls.
EXCUSES: tuple[Trigger, ...] = ("login", "signal", "job", "start")
RELOAD_TIME = 10 * SECOND
RELOAD_TIME_WHILE_SERVING = 2 * SECOND
_WORKER_START = 10 * SECOND
_FAILURE_REMEMBERED = 30 * SECOND
_NO_SESSION = 2**32 - 1
_KERNEL_THREADS = "kthreadd"
_SPIKE = 3  # times the usual rate of calls
_SHORTEST_USUAL = 5 * SECOND


class Circumstance(NamedTuple):
    """What is known of a thread beside its family."""

    has_client: bool
    serves: bool  # Its profile has been seen with clients.
    is_in_footprint: bool
    is_learning: bool  # That footprint is still in training.


def trigger_of(
    session: Session, family: Family, event: struct.event, known: Circumstance
) -> Trigger | None:
    """Returns what made the thread do what this record reports, short of trouble or load."""
    is_request = bool(event.request & const.FOR_CLIENT) or known.has_client
    # Their clients tell them what to start, and no two containers are set up alike.
    if event.pid == 1 or _is_container_runtime(family) or _is_users_systemd(family, known):
        return "job"
    if _is_login(family, event.request, known):
        return "login"
    if _was_told(session, family, event, is_request):
        return "signal"
    # systemd hands its helpers their old connections before they have started.
    is_helper = family.context.own.role == const.ROLE_SYSTEM and known.is_in_footprint
    if is_helper and event.time - family.context.service_started < YOUNG:
        return "start"
    if is_request:
        return "request"
    if _is_job(family, event.uid):
        return "job"
    if _is_start(family, event, known):
        return "start"
    # A timer's unit may take months to train, and runs shared programs in its own way meanwhile.
    return "job" if known.is_learning and not known.serves else None


def _is_login(family: Family, request: int, known: Circumstance) -> bool:
    own, *parents = family.members
    if own.standing.role == const.ROLE_LOGIN and request % 4 != const.FOR_CLIENT:
        return _works_for_a_user(own, parents)
    is_below_login = any(kin.standing.role == const.ROLE_LOGIN for kin in parents)
    # A server that was started by hand has left the login, and one that su starts was in none.
    serves = family.context.member_flags & const.IS_SERVING
    if known.is_in_footprint and (serves or not is_below_login):
        return False
    multiplexers = (kin for kin in family.members if launchers.is_multiplexer(kin.exe))
    if any(not kin.standing.forked_for & const.FOR_CLIENT for kin in multiplexers):
        return True
    # A session from before ebpH began to watch has no mark.
    return not known.has_client and (request == const.FOR_LOGIN or (not request and is_below_login))


def _works_for_a_user(own: Kin, parents: list[Kin]) -> bool:
    """Returns whether sshd or login has let its user in, as for sftp or a tunnel."""
    listeners = (kin.standing.session for kin in (own, *parents) if kin.standing.has_accepted)
    if own.standing.session != next(listeners, _NO_SESSION):
        return True
    parent = parents[0].standing if parents else struct.standing()
    return bool(
        own.standing.leads_session and parent.role == const.ROLE_LOGIN and not parent.has_accepted
    )


def _was_told(session: Session, family: Family, event: struct.event, is_request: bool) -> bool:
    times = (session.monitor.reloads.get(kin.pid) for kin in family.watched)
    told_at = max((each.value for each in times if each), default=0)
    limit = RELOAD_TIME_WHILE_SERVING if is_request else RELOAD_TIME
    if not told_at or not 0 <= event.time - told_at < limit:
        return False
    # The request holds the low bits of the time of its accept.
    accepted_after = (event.request - (told_at >> const.REQUEST_TIME_SHIFT)) % 2**32
    is_later = accepted_after <= (event.time - told_at) >> const.REQUEST_TIME_SHIFT
    return not (event.request & const.FOR_CLIENT and is_later)


def _is_container_runtime(family: Family) -> bool:
    own, *parents = family.members
    is_helper = own.comm.startswith("runc:[")  # It runs from a copy of runc in memory.
    return any(launchers.is_container_runtime(kin.exe) for kin in (own, *parents[:is_helper]))


def _is_users_systemd(family: Family, known: Circumstance) -> bool:
    own, *parents = family.members
    is_from_init = bool(parents) and parents[0].pid == 1 and not known.is_in_footprint
    return is_from_init and launchers.is_systemd(own.exe)


def _is_job(family: Family, uid: int) -> bool:
    return any(
        launchers.is_launcher(kin.exe)
        or (launchers.is_package_manager(kin.exe) and not uid)
        or (kin.comm == _KERNEL_THREADS and kin.pid == 2)
        for kin in family.members
    )


def _is_start(family: Family, event: struct.event, known: Circumstance) -> bool:
    """Returns whether the whole service is new, or the process is a new worker of a server."""
    watched = family.watched
    # An orphan has no old parent, however old its service is.
    is_old = known.is_in_footprint and event.time - family.context.service_started >= YOUNG
    if not is_old and all(kin.age < YOUNG for kin in watched):
        return True
    workers = (child for child, parent in pairwise(watched[:2]) if child.entry is parent.entry)
    return known.serves and any(worker.age < _WORKER_START for worker in workers)


class Troubles:
    """Remembers which programs have a failing peer, and how busy each usually is."""

    def __init__(self) -> None:
        self._failed_at: dict[int, int] = {}
        self._first_count: dict[int, tuple[int, int, int]] = {}

    def note_failure(self, event: struct.event) -> None:
        self._failed_at[event.profile] = event.time

    def has_failing_peer(self, event: struct.event) -> bool:
        failed_at = self._failed_at.get(event.profile)
        return failed_at is not None and event.time - failed_at < _FAILURE_REMEMBERED

    def count(self, id: int, profile: struct.profile | None) -> tuple[int, int, int]:
        """Returns a reading of the profile's calls, for `is_loaded`. The first is kept."""
        calls, restarts = (profile.train_count, profile.restarts) if profile else (0, 0)
        reading = time.monotonic_ns(), calls, restarts
        if self._first_count.setdefault(id, reading)[2] != restarts:
            self._first_count[id] = reading
        return reading

    def is_loaded(self, id: int, before: tuple[int, int, int], profile: struct.profile) -> bool:
        """Returns whether it has made calls much faster since `before` than it did until then."""
        now, first = self.count(id, profile), self._first_count[id]
        if before[0] - first[0] < _SHORTEST_USUAL or before[2] != now[2]:
            return False
        usual = (before[1] - first[1]) / (before[0] - first[0])
        return 0 < _SPIKE * usual * (now[0] - before[0]) <= now[1] - before[1]
