"""Reading the daemon's events, incidents and services, as a person would."""

import contextlib
import subprocess
import sys
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench
from benchmarks.range.host import until
from benchmarks.range.misuses import Misuse
from benchmarks.range.site import Site
from cli import explain
from ebph.events.reader import EventReader
from ebph.events.types import is_alert

_ALERT_SECONDS = 3  # A verdict may wait for the package manager's.
_SETTLE_SECONDS = 1.3  # A burst is reported within a second.
_FIRST_LINES = 5
_EVENT_LOOPS = ("node.service", "nginx.service", "redis.service")


@dataclass
class Outcome:
    """What a misuse raised."""

    is_caught: bool  # A high alert names its action and its target.
    incidents: list[str]  # the titles of the high incidents that it opened
    is_told: bool  # The first lines of its one incident name its target.


class Observer:
    """Follows one daemon. Each event is returned only once."""

    def __init__(self, daemon: Bench, site: Site, is_hurried: bool) -> None:
        self._is_hurried = is_hurried
        self._daemon = daemon
        self._site = site
        self._reader = EventReader(daemon.paths.events, from_start=True)

    def events(self) -> list[Any]:
        self._daemon.services()  # The daemon reads all that is waiting before it answers.
        return list(self._reader.read())

    def alerts(self) -> list[Any]:
        time.sleep(_SETTLE_SECONDS)
        return list(filter(is_alert, self.events()))

    def refusal(self) -> dict[str, str]:
        return dict(self._daemon.status()["refusal"])

    def admin(self, *words: str) -> list[str]:
        command = [str(Path(sys.executable).with_name("ebph-admin")), *words]
        root = f"--root={self._daemon.folder}"
        return subprocess.check_output([*command, root], text=True).splitlines()

    def await_footprints(self, seconds: float) -> dict[str, int]:
        """Returns how many entries each service has, once all are normal."""

        def normal() -> dict[str, int]:
            rows = self._daemon.services()
            return {row["name"]: row["entries"] for row in rows if row["status"] == "normal"}

        try:
            until(lambda: self._site.units.keys() <= normal().keys(), "learning to end", seconds)
        except TimeoutError as error:
            rows = self._daemon.services()
            raise TimeoutError({row["name"]: row["progress"] for row in rows}) from error
        return normal()

    def await_profiles(self, seconds: float) -> dict[str, float | None]:
        """Returns after how long each server's own profile was normal, or None if it never was."""
        began, units = time.monotonic(), self._site.units
        by_name = {row["name"]: row["pids"] for row in self._daemon.services()}
        keys = {name: self._daemon.inspect(pid=min(by_name[name]))["key"] for name in units}
        took: dict[str, float | None] = dict.fromkeys(units)

        def are_normal() -> bool:
            normal = {row["key"] for row in self._daemon.profiles() if row["status"] == "normal"}
            for name in (name for name, key in keys.items() if key in normal):
                took[name] = took[name] or time.monotonic() - began
            return all(took.values())

        with contextlib.suppress(TimeoutError):
            until(are_normal, "the servers' profiles", seconds)
        return took

    def watch(self, misuse: Misuse) -> Outcome:
        events: list[Any] = []

        def is_named() -> bool:
            events.extend(self.events())
            return any(
                (each["service"], each["action"], each["severity"])
                == (misuse.service, misuse.action, "high")
                and fnmatchcase(each["target"], misuse.target)
                for each in events
                if each["type"] == "new_access"
            )

        self.events()
        misuse.commit()
        with contextlib.suppress(TimeoutError):
            until(is_named, "an alert", _ALERT_SECONDS)
        # Misuses that reach an event loop within a second of each other may make one incident.
        may_hurry = self._is_hurried and misuse.service not in _EVENT_LOOPS
        time.sleep(_SETTLE_SECONDS / (8 if may_hurry else 1))
        is_caught = is_named()
        opened = [e for e in events if (e["type"], e.get("severity")) == ("incident", "high")]
        page = (
            explain.lines(self._daemon.explain(opened[0]["incident"])) if len(opened) == 1 else []
        )
        is_told = fnmatchcase("\n".join(page[:_FIRST_LINES]), f"*{misuse.target}*")
        return Outcome(is_caught, [each["title"] for each in opened], is_told)
