"""Who has taken more than their share of something, summed up for the status and the log."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ebph.events.types import Crowded, Resource

_MOST_KNOWN = 256
_MOST_A_LOOK = 5
_REPEAT_SECONDS = 60
_SHOWN_SECONDS = 3600
_LOSSES: dict[Resource, str] = {
    "ring": "of the kernel's rings; {} records were left out",
    "log": "of the log; {} events were left out",
    "names": "of the table of names; {} were removed",
    "profiles": "of the table of profiles; {} were evicted",
    "tiles": "of the room for pairs; {} profiles were evicted",
    "bans": "of the table of bans; {} were ended early or not made",
    "worker": "of the jails' worker; {} lines were left out",
}


class Crowder(NamedTuple):
    """A program, service, signature or jail, and its user. Either may be unknown."""

    resource: Resource
    source: str | None
    uid: int | None

    def sentence(self, count: int) -> str:
        user = None if self.uid is None else f"uid {self.uid}"
        who = " of ".join(filter(None, (self.source, user))) or "others"
        return f"{who} went over its share {_LOSSES[self.resource].format(count)}"


@dataclass
class CrowderTally:
    """What a crowder has lost in all, and what of that has yet to be reported."""

    count: int = 0
    unreported: int | None = None
    last: float = 0  # in seconds since 1970
    quiet_until: float = 0


class Crowding:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._tallies: dict[Crowder, CrowderTally] = {}
        self._lock = threading.Lock()

    def note(self, resource: Resource, source: str | None, uid: int | None, count: int = 1) -> None:
        with self._lock:
            crowder = Crowder(resource, source, uid)
            # Those that find no room are counted with their user, and then with everyone.
            for room, wider in (
                (1, Crowder(resource, None, uid)),
                (2, Crowder(resource, None, None)),
            ):
                if crowder not in self._tallies and len(self._tallies) >= room * _MOST_KNOWN:
                    crowder = wider
            tally = self._tallies.setdefault(crowder, CrowderTally())
            tally.count, tally.last = tally.count + count, time.time()
            tally.unreported = (tally.unreported or 0) + count

    def recent(self) -> list[tuple[Crowder, CrowderTally]]:
        """Returns the crowders of the last hour, the worst first."""
        with self._lock:
            since = time.time() - _SHOWN_SECONDS
            self._tallies = {who: each for who, each in self._tallies.items() if each.last > since}
            return sorted(self._tallies.items(), key=lambda item: -item[1].count)

    def news(self, is_last: bool = False) -> Iterator[tuple[Crowded, str]]:
        """Yields events with their messages: for each crowder at once, and then once a minute."""
        now = time.monotonic()
        waiting = ((who, each) for who, each in self.recent() if each.unreported is not None)
        due = [(who, each) for who, each in waiting if is_last or each.quiet_until <= now]
        for who, tally in due if is_last else due[:_MOST_A_LOOK]:
            with self._lock:
                count, tally.unreported = tally.unreported or 0, None
            tally.quiet_until = now + _REPEAT_SECONDS
            yield Crowded(*who, count), who.sentence(count)
