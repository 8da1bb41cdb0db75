"""Past events: the latest alerts in memory, and the rest in the files."""

import contextlib
import heapq
import re
import threading
from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path

from ebph._errors import BadInput, Failure
from ebph.events import reader
from ebph.events.types import LoggedEvent, is_alert

MOST_ALERTS = 200
_MOST_APART = 50
_MOST_FOUND = 2000
_READ_AT_START = 1 << 20


def _is_worth_keeping(event: LoggedEvent) -> bool:
    return is_alert(event) or "burst" in event


def _owner(event: LoggedEvent) -> object:
    return str(event.get("key")), event.get("severity") == "high"


class History:
    """Keeps the latest alerts in memory, and finds older events in the logs."""

    def __init__(self, file: Path, high_alerts: Path | None = None) -> None:
        self._files = list(filter(None, (file, high_alerts)))
        self._lock = threading.Lock()
        self._latest: deque[LoggedEvent] = deque()
        self._shares: Counter[object] = Counter()
        # These are kept apart, or a scanner or a deploy would push every other alert out.
        self._signatures: deque[LoggedEvent] = deque(maxlen=_MOST_APART)
        self._low_accesses: deque[LoggedEvent] = deque(maxlen=_MOST_APART)
        self._recalled: deque[LoggedEvent] = deque(maxlen=MOST_ALERTS)
        with contextlib.suppress(OSError):
            for event in reader.tail(file, _READ_AT_START):
                self.note(event, "")

    def note(self, event: LoggedEvent, _level: str) -> None:
        if not _is_worth_keeping(event):
            return
        if event.get("type") == "signature":
            self._signatures.append(event)
        elif event.get("type") == "new_access" and event.get("severity") == "low":
            self._low_accesses.append(event)
        else:
            self._keep(event)

    def _keep(self, event: LoggedEvent) -> None:
        """The program with the most gives up its oldest, so that it pushes out no other's."""
        with self._lock:
            self._latest.append(event)
            self._shares[_owner(event)] += 1
            if len(self._latest) > MOST_ALERTS:
                most = max(self._shares.values())
                place = next(
                    n for n, e in enumerate(self._latest) if self._shares[_owner(e)] == most
                )
                self._shares -= Counter([_owner(self._latest[place])])
                del self._latest[place]

    def recall(self, events: Iterable[LoggedEvent]) -> None:
        """Lets these be found for a while, though the logs may have lost them."""
        self._recalled.extend(events)

    def _in_memory(self) -> list[LoggedEvent]:
        lists = map(list, (self._latest, self._signatures, self._low_accesses))
        return list(heapq.merge(*lists, key=lambda event: event.get("time", "")))

    def alerts(self) -> list[LoggedEvent]:
        return [event for event in self._in_memory() if is_alert(event)]

    def with_field(self, name: str, value: str | int) -> list[LoggedEvent]:
        """Returns the newest events whose field has this value, oldest first."""
        stored = [e for file in self._files for e in reader.search(file, name, value, _MOST_FOUND)]
        found = {
            event["id"]: event for event in (*list(self._recalled), *stored, *self._in_memory())
        }
        return sorted((e for e in found.values() if e.get(name) == value), key=lambda e: e["time"])

    def event(self, id: str) -> LoggedEvent:
        if not re.fullmatch(r"\w{1,64}", id, re.ASCII):
            raise BadInput(f"{id[:100]!r} is not an event's id; see ebph-admin logs")
        known = [each for each in self._in_memory() if each["id"] == id]
        if not (found := known or self.with_field("id", id)):
            raise Failure(f"no event in the logs has the id {id}; see ebph-admin logs")
        return found[0]

    def burst_of(self, event: LoggedEvent) -> list[LoggedEvent]:
        """Returns the event, and every event that reports the same burst or the response to it."""
        events = self.with_field("burst", burst) if (burst := event.get("burst")) else [event]
        if "began" in event:  # it may have joined several short bursts
            of_thread = self.with_field("tid", event["tid"])
            meanwhile = (e for e in of_thread if event["began"] <= e["time"] <= event["time"])
            events += [e for e in meanwhile if e["type"] != "anomaly" and e not in events]
        return events if event in events else [event, *events]
