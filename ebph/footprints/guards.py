"""Telling the kernel what it may refuse to each service, under `response.on_high: refuse`."""

import os
from array import array
from collections.abc import Iterable

from ebph.events.log import EventLog
from ebph.footprints import places
from ebph.footprints.dangers import Danger
from ebph.footprints.footprint import Footprint
from ebph.footprints.hints import Hints
from ebph.footprints.keys import Keys
from ebph.footprints.patterns import pattern_rows
from ebph.footprints.registry import Registry, Watched
from ebph.footprints.sensitive import SensitiveFiles
from ebph.footprints.severity import AT_ONCE, SENSITIVE
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.family import YOUNG
from ebph.profiles.launchers import LAUNCHERS, is_package_manager
from ebph.profiles.triggers import RELOAD_TIME, RELOAD_TIME_WHILE_SERVING

_REFUSABLE: tuple[Danger, ...] = (
    *SENSITIVE, "program", "port", "privilege", "code", "far_read", "own_program",
)  # fmt: skip
MOST_HINTS = 8192  # of one service
_WAY_BACK_IN = "/usr/*/sshd /usr/*/sshd-* /usr/*/dropbear /usr/*/login */bin/ebphd */bin/ebph-*"
# An administrator may have no other way in than one of these, and they run whatever they are sent.
_REMOTE_ADMINISTRATION = """
    amazon-ssm-agent ssm-agent-worker google_guest_agent waagent qemu-ga vmtoolsd tailscaled
    teleport cockpit-ws cockpit-tls cockpit-session xrdp-sesman salt-minion
"""


def _programs(footprint: Footprint) -> list[str]:
    return [*footprint.files, *(each.target for each in footprint.of_action("exec"))]


def _administers(footprint: Footprint) -> bool:
    names = set(map(os.path.basename, _programs(footprint)))
    return not footprint.owner and not names.isdisjoint(_REMOTE_ADMINISTRATION.split())


def _dangers(footprint: Footprint, serves: bool, learning_time: int) -> Iterable[Danger]:
    """Returns the dangers for which severity.py has no excuse, outside a start or a reload."""
    if not serves and any(
        os.path.basename(each) in LAUNCHERS or is_package_manager(each)
        for each in _programs(footprint)
    ):
        return ()
    takes_requests = serves or footprint.takes_requests
    dangers = set(
        {"training": AT_ONCE * takes_requests, "probation": SENSITIVE, "normal": _REFUSABLE}[
            footprint.status
        ]
    )
    if not serves and footprint.has_served and not footprint.has_seen_start:
        dangers -= {"secret", "far_read"}  # It may be starting a worker.
    return (
        each
        for each in dangers
        if (each in AT_ONCE and takes_requests) or not footprint.is_restless(each, learning_time)
    )


class Guards:
    """Keeps the kernel's `guards`, `hints` and `patterns` in step with the footprints."""

    def __init__(self, registry: Registry, events: EventLog) -> None:
        self._registry = registry
        self._programs = registry.programs
        self._events = events
        self._keys = Keys(registry.programs.seed)
        self._hints: dict[int, dict[int, int]] = {}
        self._unguarded: set[int] = set()
        self._is_on = False
        self._programs.guards.clear()
        self._programs.hints.clear()

    @property
    def unguarded(self) -> int:
        """Returns how many services have nothing refused, for lack of room for their hints."""
        return len(self._unguarded)

    def configure(self, is_on: bool, learning_time: int, sensitive: SensitiveFiles) -> None:
        self._is_on, self._learning_time = is_on, learning_time
        if is_on:
            self._install_patterns(sensitive)
        self.update({*self._hints, *(each.id for each in self._registry)})

    def _install_patterns(self, sensitive: SensitiveFiles) -> None:
        way_back_in = ((const.CLASS_WAY_BACK_IN, each) for each in _WAY_BACK_IN.split())
        rows, left_out = pattern_rows((*way_back_in, *places.patterns(), *sensitive.patterns()))
        numbers = array("I", range(len(rows)))
        self._programs.patterns.update_many(numbers.tobytes(), b"".join(rows))
        if left_out:
            self._events.repeated_warning(
                "patterns",
                "The kernel has no room for the last patterns of footprints.sensitive, so it"
                " refuses such a file only from its second use; name their folders instead",
            )

    def update(self, ids: Iterable[int]) -> None:
        """Brings these services up to date, which may have changed or been removed."""
        for id in ids if self._is_on or self._hints else ():
            service = self._registry.get(id)
            self._unguarded.discard(id)
            if not (
                self._is_on
                and service
                and service.mode == "respond"
                and not _administers(service.footprint)
            ):
                self._remove(id)
            elif self._install_hints(service):
                self._install_guard(service)
            else:
                self._remove(id)
                self._unguarded.add(id)
                self._events.repeated_warning(
                    "hints",
                    f"Nothing is refused to {service.name}, since the kernel has no room for all"
                    " that it uses",
                )

    def renew(self) -> None:
        """Catches up with what changes with time alone."""
        for service in filter(None, map(self._registry.get, self._hints)):
            self._install_guard(service)

    def _remove(self, id: int) -> None:
        if (installed := self._hints.pop(id, None)) is not None:
            self._programs.guards.discard(id)
            self._programs.hints.discard_many(array("Q", installed).tobytes())

    def _install_hints(self, service: Watched) -> bool:
        wanted = dict(Hints(self._keys, service.footprint, service.judge.link_names).values)
        installed, table = self._hints.get(service.id, {}), self._programs.hints
        news = dict(wanted.items() - installed.items())
        total = sum(map(len, self._hints.values())) + len(news)
        if len(wanted) > MOST_HINTS or total > const.MAX_HINTS:
            return False
        table.update_many(array("Q", news).tobytes(), array("I", news.values()).tobytes())
        table.discard_many(array("Q", installed.keys() - wanted.keys()).tobytes())
        self._hints[service.id] = wanted
        return True

    def _install_guard(self, service: Watched) -> None:
        def bits(serves: bool) -> int:
            dangers = _dangers(service.footprint, serves, self._learning_time)
            return sum(getattr(const, f"DANGER_{each.upper()}") for each in dangers)

        guard = struct.guard(
            start_time=min(YOUNG, self._learning_time),
            starts_ended_at=service.judge.starts_ended_at,
        )
        guard.dangers[:] = [bits(False), bits(True)]
        guard.reload_times[:] = [RELOAD_TIME, RELOAD_TIME_WHILE_SERVING]
        self._programs.guards[service.id] = guard
