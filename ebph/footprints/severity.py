"""Whether a new access is learned in silence, reported, or worth waking someone for."""

import os
import re
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ebph._stalls import Stalled
from ebph.events.types import Severity
from ebph.footprints import places
from ebph.footprints.access import Access
from ebph.footprints.dangers import Danger, danger_of
from ebph.footprints.entries import AccessEntry
from ebph.footprints.footprint import Footprint
from ebph.footprints.identity import code_of, is_runtime
from ebph.footprints.sensitive import Kind
from ebph.kernel.loader.layout import const
from ebph.profiles.family import YOUNG
from ebph.profiles.launchers import LAUNCHERS, is_package_manager
from ebph.profiles.triggers import RELOAD_TIME, RELOAD_TIME_WHILE_SERVING

_REMEMBERED = 256
AT_ONCE: tuple[Danger, ...] = ("own_file", "socket_shell", "persistence")
SENSITIVE: tuple[Danger, ...] = (*AT_ONCE, "secret")
# What it takes to let a user in, however seldom that happens.
_LOGIN = {
    "read": re.compile(
        r"/(etc|run|var|proc)/.*|.*/(authorized_keys2?|\.(hushlogin|pam_environment|google_authenticator))"
    ),
    "write": re.compile(r"/(run|var/(run|log|lib/wtmpdb|lib/lastlog)|dev|proc/N)/.*"),
    "exec": re.compile(r".*/(sshd(-session|-auth)?|login|unix_chkpwd|sss_ssh_authorizedkeys)"),
    "connect": re.compile(r"/.*"),
    "privilege": re.compile("root"),
}


class Relative(NamedTuple):
    """A process or one of its parents."""

    pid: int
    exe: str

    @property
    def name(self) -> str:
        return os.path.basename(self.exe)


class Rating(NamedTuple):
    """What becomes of an access. Without a severity there is no event."""

    severity: Severity | None
    danger: Danger | None
    is_learned: bool
    excuse: str = ""  # why a dangerous access is not high


# Learning such a write would hide every later one in that folder.
UNDECIDED = Rating("low", None, False, "its folder did not answer, and may hold code")


class Judge:
    """Rates one service's new accesses, and remembers which starts and jobs are being learned."""

    def __init__(self, footprint: Footprint) -> None:
        self._footprint = footprint
        self._new_starts: deque[int] = deque(maxlen=_REMEMBERED)  # by their times
        self._new_jobs: deque[int] = deque(maxlen=_REMEMBERED)  # by their pids
        self._suspects: deque[Relative] = deque(maxlen=_REMEMBERED)  # each ran as high
        self.starts_ended_at = 0
        self.awaits_listening = False
        # For what was high, the name of the link that led to it. `accept` must cover that too.
        self.link_names: dict[AccessEntry, str] = {}

    def end_starts(self) -> None:
        """Takes every start so far as over, however recent."""
        self.starts_ended_at = time.monotonic_ns()

    def note_high(self, access: Access, process: Relative) -> None:
        self._footprint.never_learn(access.exact, access.traits)
        if access.as_named and len(self.link_names) < _REMEMBERED:
            self.link_names[access.exact] = os.path.basename(access.as_named.target)
        # After a refused exec, the process is still the program that it was.
        if access.exact.action == "exec" and not access.has(const.IS_STOPPED):
            self._suspects.append(process)

    def is_starting(self, access: Access, learning_time: int) -> bool:
        return (
            not access.serves
            and access.since_start < min(YOUNG, learning_time)
            and access.record.member.started_at > self.starts_ended_at
        )

    def rate(
        self, access: Access, sensitive: Kind | None, family: Sequence[Relative], learning_time: int
    ) -> Rating:
        """Rates an access that no entry covers. `family` is the process, and then its parents."""
        footprint = self._footprint
        try:
            danger, is_undecided = danger_of(footprint, access, sensitive), False
        except Stalled:
            danger, is_undecided = None, True
        is_distrusted = any(
            each in self._suspects or footprint.distrusts(each.exe) for each in family
        )
        if access.has(const.IS_ADOPTED):
            is_suspect = access.exact in footprint.never_learned or is_distrusted
            return Rating(None, danger, footprint.status == "training" and not is_suspect)
        is_starting = self.is_starting(access, learning_time)
        if is_starting:
            self._note_start(access, family)
        # What the kernel refuses must be heard of, and only `accept` may let it through.
        if access.has(const.IS_STOPPED) or footprint.was_high(access.exact, access.traits):
            return Rating("high", danger, False)
        if _is_package_manager(access, family) or (
            danger == "program" and _runs_a_worker(footprint, access, family)
        ):
            return Rating(None, danger, False)
        if (
            danger in AT_ONCE
            and (access.serves or footprint.takes_requests)
            and not is_starting
            and not _is_login(access, family)
        ):
            return Rating("high", danger, False)
        if is_undecided and (is_distrusted or footprint.status != "training"):
            return UNDECIDED
        # What an intruder's program does must not become a habit of the service.
        if is_distrusted:
            return Rating("high" if danger else None, danger, False)
        if footprint.status == "training":
            return Rating(None, danger, True)
        if not danger:
            return Rating("low", None, True)
        if excuse := self._excuse(access, danger, family, is_starting, learning_time):
            return Rating("low", danger, True, excuse)
        if _may_be_reload(access, danger, sensitive, footprint):
            return Rating("low", danger, False, "it had just been told to reload")
        return Rating("high", danger, False)

    def _note_start(self, access: Access, family: Sequence[Relative]) -> None:
        """Learns the first start that is seen, and the first run of each of a unit's commands."""
        footprint, member = self._footprint, access.record.member
        is_by_systemd = access.exact.action == "exec" and len(family) > 1 and family[1].pid == 1
        if member.started_at not in self._new_starts and (
            is_by_systemd or not footprint.has_seen_start
        ):
            self._new_starts.append(member.started_at)
        # A unit's reload and stop commands come this way too, but only a real start listens.
        if member.flags & const.IS_FROM_START:
            self.awaits_listening = True
            footprint.has_seen_start |= not any(footprint.of_action("listen"))

    def _excuse(
        self,
        access: Access,
        danger: Danger,
        family: Sequence[Relative],
        is_starting: bool,
        learning_time: int,
    ) -> str | None:
        footprint, action = self._footprint, access.exact.action
        if _is_login(access, family):
            return "that is part of a login"
        if is_starting and (
            access.record.member.started_at in self._new_starts or access.has(const.IS_ENTRY)
        ):
            return "this start is the first of its kind"
        if danger in AT_ONCE:
            return "it keeps doing that" if footprint.is_restless(danger, learning_time) else None
        if not access.serves and any(each.name in LAUNCHERS for each in family):
            return self._excuse_job(access, danger, family)
        if footprint.is_restless(danger, learning_time):
            return "it keeps meeting new ones"
        if footprint.status == "probation" and danger not in SENSITIVE:
            return "it is on probation"
        if is_starting and danger not in (*SENSITIVE, "program", "privilege"):
            return "it was starting"
        if not access.serves and footprint.has_served:
            if access.since_signal < RELOAD_TIME:
                return "it had just been told to reload or stop"
            if action == "read" and not footprint.has_seen_start and _is_worker(access, family):
                return "it was starting a worker"
        return None

    def _excuse_job(self, access: Access, danger: Danger, family: Sequence[Relative]) -> str | None:
        if danger == "program":
            self._new_jobs.append(family[0].pid)
        if danger != "secret":
            return "a launcher's jobs do what they are told"
        return "this job is new" if any(each.pid in self._new_jobs for each in family) else None


def _runs_a_worker(footprint: Footprint, access: Access, family: Sequence[Relative]) -> bool:
    """Returns whether an interpreter runs itself again on a script, as Node's cluster does.

    This is never learned, since the kernel would then let `node -e` pass too.
    """
    if footprint.status == "training" or len(family) < 2 or family[0].exe != family[1].exe:
        return False
    if not is_runtime(family[0].exe):
        return False
    if not access.has(const.IS_ARGUMENT):  # The script has a record of its own.
        return not access.serves or code_of(family[0].exe, access.command_line[1:])[1]
    return any(
        each == access.exact or places.are_twins(each.target, access.exact.target)
        for each in footprint.of_action("exec")
    )


def _is_worker(access: Access, family: Sequence[Relative]) -> bool:
    is_parents_twin = len(family) > 1 and family[0].exe == family[1].exe
    return bool(access.record.member.flags & const.IS_FORKED) or is_parents_twin


def _is_login(access: Access, family: Sequence[Relative]) -> bool:
    is_gate = access.record.member.flags & const.IS_LOGIN or family[0].name in LAUNCHERS
    usual = _LOGIN.get(access.exact.action)
    is_own_work = (
        access.exact.action == "exec"
        or family[0].name in (*LAUNCHERS, "login", "unix_chkpwd")
        or family[0].name.startswith(("sshd", "dropbear"))
    )
    return bool(is_gate and is_own_work and usual and usual.fullmatch(access.exact.target))


def _is_package_manager(access: Access, family: Sequence[Relative]) -> bool:
    """Returns whether root's package manager does this, with no client behind it."""
    if access.serves or access.record.context.event.uid:
        return False
    # Its own start is judged as any program's is.
    managers = family[access.exact.action == "exec" :]
    return any(is_package_manager(each.exe) for each in managers)


def _may_be_reload(
    access: Access, danger: Danger, sensitive: Kind | None, footprint: Footprint
) -> bool:
    """Returns whether a server of one process may be doing again what it does as it starts."""
    limit = RELOAD_TIME_WHILE_SERVING if access.serves else RELOAD_TIME
    if access.since_signal >= limit or places.climbs_from(access.given) is not None:
        return False
    is_usual = footprint.covering(access.exact, 0, bool(sensitive)) or any(
        places.is_renewal(each.target, access.exact.target) for each in footprint.of_action("read")
    )
    if access.exact.action == "read":
        is_setting = danger == "far_read" or sensitive == "own_secret"
        return is_setting and bool(is_usual or not footprint.has_seen_start)
    return danger == "program" and bool(
        is_usual or not (footprint.has_seen_start or access.has_client)
    )
