"""Each service's own clock, which runs only while the service has something to do."""

import time
from dataclasses import dataclass

from ebph import _procfs
from ebph._times import SECOND
from ebph.events.log import EventLog
from ebph.footprints.entries import NetworkTarget
from ebph.footprints.events import ServiceNormal
from ebph.footprints.footprint import Footprint
from ebph.footprints.registry import Registry, Watched

_TICKS = 60  # in learning_time
_TICK_SECONDS = (0.05, 5.0)
_AFTERGLOW = 12  # A sign of activity counts for a twelfth of learning_time.
_BUSY_SHARE = 0.005  # of one CPU. An idle server's timers take less.
_SLOWER_WITHOUT_CLIENTS = 24
_PIDS_KEPT = SECOND


def tick_seconds(learning_time: int) -> float:
    return min(max(learning_time / SECOND / _TICKS, _TICK_SECONDS[0]), _TICK_SECONDS[1])


@dataclass
class _Signs:
    """When a service was last active, and what it had counted and used of the CPU by then."""

    active_until: int = 0
    counts: bytes = b""
    cpu: int = 0
    cpu_read_at: int = 0


class Clock:
    """Advances the services' clocks, and ends their learning."""

    def __init__(self, registry: Registry, events: EventLog) -> None:
        self._registry = registry
        self._events = events
        self._signs: dict[int, _Signs] = {}
        self._ticked_at = time.monotonic_ns()
        self._pids: dict[int, list[int]] = {}
        self._pids_read_at = 0

    def tick(self, learning_time: int, is_watching: bool) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic_ns()
        # One sign of activity must not count for all of a tick that came late.
        before = max(before, self._ticked_at - int(2 * tick_seconds(learning_time) * SECOND))
        timed = [
            s for s in self._registry if s.footprint.status != "normal" or s.footprint.novelties
        ]
        self._signs = {
            each.id: self._signs.get(each.id) or _Signs(counts=bytes(each.counted))
            for each in timed
        }
        for service in timed if is_watching else ():
            footprint, signs = service.footprint, self._signs[service.id]
            self._registry.take_counts(service)
            if signs.counts != bytes(service.counted) or self._is_busy(service, signs):
                signs.counts = bytes(service.counted)
                signs.active_until = self._ticked_at + learning_time // _AFTERGLOW
            passed = max(0, min(self._ticked_at, signs.active_until) - before)
            footprint.activity += passed // (
                _SLOWER_WITHOUT_CLIENTS if _awaits_clients(footprint) else 1
            )
            if passed:
                self._registry.unsaved.add(service.id)
            if footprint.status != "normal" and footprint.progress(learning_time) >= 1:
                self.make_normal(service)

    def make_normal(self, service: Watched) -> None:
        if service.footprint.status != "normal":
            service.footprint.make_normal()
            self._registry.note_change(service)
            message = f"Service {service.name} has learned its footprint"
            self._events.write(ServiceNormal(service.name), message)

    def _is_busy(self, service: Watched, signs: _Signs) -> bool:
        """Returns whether it works on connections that it already has, and so opens nothing."""
        now = self._ticked_at
        if now - self._pids_read_at > _PIDS_KEPT:
            self._pids, self._pids_read_at = self._registry.pids(), now
        cpu = sum(map(_procfs.cpu_nanoseconds, self._pids.get(service.id, ())))
        is_busy = bool(signs.cpu) and cpu - signs.cpu > (now - signs.cpu_read_at) * _BUSY_SHARE
        signs.cpu, signs.cpu_read_at = cpu, now
        return is_busy


def _awaits_clients(footprint: Footprint) -> bool:
    listens = footprint.of_action("listen")
    return not footprint.has_served and any(
        e.is_path or NetworkTarget.parse(e.target).protocol == "tcp" for e in listens
    )
