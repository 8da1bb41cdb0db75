"""Asking the daemon, on threads of their own, so that keys never wait for it."""

import dataclasses
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

from msgspec import to_builtins

from ebph.client import Client, Error, RequestError
from ebph.events.types import LoggedEvent
from ebph.firewall.results import Entry, FirewallStatus
from ebph.footprints.results import ServiceRow
from ebph.incidents.results import IncidentRow
from ebph.profiles.results import (
    Process,
    Profile,
    ProfilesStatus,
)

from ..common import Status, typed

_MOST_BANS = 1000
_MOST_BUSY = 0.1  # the share of its time that the daemon may spend on our long lists
_STATUS_ORDER = {"probation": 0, "normal": 1, "frozen": 2}


@dataclasses.dataclass(frozen=True)
class Readings:
    """What the daemon last said, and the rates since the time before."""

    status: Status = dataclasses.field(default_factory=dict)
    incidents: list[IncidentRow] = dataclasses.field(default_factory=list)
    profiles: list[Profile] = dataclasses.field(default_factory=list)
    services: list[ServiceRow] = dataclasses.field(default_factory=list)
    held: list[Process] = dataclasses.field(default_factory=list)
    alerts: list[LoggedEvent] = dataclasses.field(default_factory=list)
    bans: list[Entry] = dataclasses.field(default_factory=list)
    rates: dict[str, float] = dataclasses.field(default_factory=dict)
    problem: str | None = None

    def as_json(self) -> object:
        names = ("status", "incidents", "profiles", "services", "held", "alerts", "bans")
        return to_builtins({name: getattr(self, name) for name in names})


def _totals(status: Status) -> dict[str, int]:
    firewall, calls = typed(status, FirewallStatus).firewall, typed(status, ProfilesStatus).calls
    passed, dropped = sum(firewall.passed.values()), sum(firewall.dropped.values())
    return {"calls": calls, "packets": passed + dropped, "drops": dropped}


def _by_attention(profile: Profile) -> tuple[int, int, float]:
    return _STATUS_ORDER.get(profile.status, 3), -profile.anomalies, -profile.progress


class Feed:
    """Polls the daemon in the background, and keeps the latest readings in `snapshot`."""

    def __init__(self, root: Path, interval: float) -> None:
        self.snapshot = Readings()
        self._root = root
        self._client = Client(root, timeout=30)
        self._interval = interval
        self._wake = threading.Event()
        self._counted_at = self._profiles_due = 0.0

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        pause = self._interval
        while True:
            if self._wake.wait(pause):
                self._wake.clear()
                self._profiles_due = 0
            began = time.monotonic()
            try:
                self.refresh()
            except Error as error:
                self.snapshot = dataclasses.replace(self.snapshot, problem=str(error), rates={})
            pause = max(self._interval, time.monotonic() - began)

    def refresh(self) -> None:
        client, earlier = self._client, self.snapshot
        status, now = client.status(), time.monotonic()
        before = _totals(earlier.status) if earlier.status and not earlier.problem else {}
        totals, seconds, self._counted_at = _totals(status), now - self._counted_at, now
        processes = typed(client.processes() if status["held"] else [], list[Process])
        entries = typed(client.lists(newest=_MOST_BANS), list[Entry])
        has_incidents = any(status.get("incidents_by_severity", {}).values())
        incidents = typed(client.incidents() if has_incidents else [], list[IncidentRow])
        self.snapshot = Readings(
            status=status,
            incidents=[each for each in incidents if not each.accepted],
            services=typed(client.services() if status.get("services") else [], list[ServiceRow]),
            held=[each for each in processes if each.held_until],
            alerts=cast(list[LoggedEvent], client.alerts()[::-1]),
            bans=[each for each in entries if each.list != "allow"],
            profiles=self._profiles() if now >= self._profiles_due else earlier.profiles,
            rates={name: max(0, totals[name] - old) / seconds for name, old in before.items()},
        )

    def _profiles(self) -> list[Profile]:
        began = time.monotonic()
        try:
            profiles = sorted(typed(self._client.profiles(), list[Profile]), key=_by_attention)
        except RequestError:  # profiling is switched off
            profiles = []
        self._profiles_due = began + (time.monotonic() - began) / _MOST_BUSY
        return profiles

    def ask(self, request: Callable[[Client], None], on_error: Callable[[str], None]) -> None:
        def run() -> None:
            try:
                with Client(self._root) as client:
                    request(client)
            except Error as error:
                on_error(str(error))

        threading.Thread(target=run, daemon=True).start()

    def hurry(self) -> None:
        self._wake.set()
