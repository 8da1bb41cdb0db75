"""Asking the daemon, on threads of their own, so that keys never wait for it."""

import dataclasses
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebph.client import Client, Error, RequestError

Row = dict[str, Any]
_MOST_BANS = 1000
_MOST_BUSY = 0.1  # the share of its time that the daemon may spend on our long lists
_STATUS_ORDER = {"probation": 0, "normal": 1, "frozen": 2}


@dataclasses.dataclass(frozen=True)
class Readings:
    status: Row = dataclasses.field(default_factory=dict)
    profiles: list[Row] = dataclasses.field(default_factory=list)
    held: list[Row] = dataclasses.field(default_factory=list)
    alerts: list[Row] = dataclasses.field(default_factory=list)
    bans: list[Row] = dataclasses.field(default_factory=list)
    rates: dict[str, float] = dataclasses.field(default_factory=dict)
    problem: str | None = None

    def as_json(self) -> Row:
        names = ("status", "profiles", "held", "alerts", "bans")
        return {name: getattr(self, name) for name in names}


def _totals(status: Row) -> dict[str, int]:
    passed, dropped = (sum(status["firewall"][name].values()) for name in ("passed", "dropped"))
    return {"calls": status["calls"], "packets": passed + dropped, "drops": dropped}


def _by_attention(profile: Row) -> tuple[Any, ...]:
    return _STATUS_ORDER.get(profile["status"], 3), -profile["anomalies"], -profile["progress"]


class Feed:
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
        processes = client.processes() if status["held"] else []
        self.snapshot = Readings(
            status=status,
            held=[each for each in processes if each["held_until"]],
            alerts=client.alerts()[::-1],
            bans=[each for each in client.lists(newest=_MOST_BANS) if each["list"] != "allow"],
            profiles=self._profiles() if now >= self._profiles_due else earlier.profiles,
            rates={name: max(0, totals[name] - old) / seconds for name, old in before.items()},
        )

    def _profiles(self) -> list[Row]:
        began = time.monotonic()
        try:
            profiles = sorted(self._client.profiles(), key=_by_attention)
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
