"""One service's footprint: its entries, and how far it has come in learning them."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ebph.footprints.entries import AccessEntry, Action, wider_than
from ebph.kernel.loader.layout import const
from ebph.profiles.names import Stamp

Status = Literal["training", "probation", "normal"]
ServiceKind = Literal["unit", "container", "program"]
STATUSES: tuple[Status, ...] = ("training", "probation", "normal")
MOST_NEVER_LEARNED = 256
MOST_PROGRAMS = 256
MOST_ALIASES = 32
_SLICES = 8  # of learning_time
_RESTLESS_AFTER = 3  # slices with something new


class Identity(NamedTuple):
    """What a service is known by. Its key is the same after a restart and after a reboot."""

    kind: ServiceKind
    key: str
    name: str
    container: str | None = None
    programs: tuple[str, ...] = ()  # its executable and script, where the daemon can see them

    @property
    def id(self) -> int:
        """Returns the service's number in the kernel, which is neither small nor all ones."""
        digest = hashlib.sha256(os.fsencode(f"{self.kind}:{self.key}")).digest()
        return int.from_bytes(digest[:8]) >> 2 | 1 << 62


class Known(NamedTuple):
    """What is kept with an entry. `traits` has the TRAIT_ bits of the accesses that it covers."""

    traits: int
    since: int


class AcceptedEntry(NamedTuple):
    """An `accept`, with the traits that its entry had before, or None if that was new."""

    event: str
    entry: AccessEntry
    earlier: int | None


@dataclass(eq=False)
class Footprint:
    """All that is saved of a service. Times of activity are in nanoseconds of its own clock."""

    identity: Identity
    since: int = field(default_factory=lambda: int(time.time()))
    status: Status = "training"
    normal_since: int = 0
    last_seen: int = 0
    owner: int = 0  # the user who first ran it
    activity: int = 0
    learning_began: int = 0
    has_served: bool = False
    has_seen_start: bool = False
    alerts: int = 0
    counts: Counter[Action] = field(default_factory=Counter)
    entries: dict[AccessEntry, Known] = field(default_factory=dict)
    never_learned: dict[AccessEntry, int] = field(default_factory=dict)  # each with its traits
    accepted: list[AcceptedEntry] = field(default_factory=list)
    novelties: dict[str, list[int]] = field(default_factory=dict)  # by danger, the latest times
    files: dict[str, Stamp] = field(default_factory=dict)  # its own programs, to notice upgrades
    profiles: set[str] = field(default_factory=set)
    aliases: list[str] = field(default_factory=list)  # other keys, and processes that began it

    def covering(self, exact: AccessEntry, traits: int, is_sensitive: bool) -> AccessEntry | None:
        for entry in (exact, *(() if is_sensitive else wider_than(exact))):
            if (known := self.entries.get(entry)) and not traits & ~known.traits:
                return entry
        return None

    def of_action(self, *actions: Action) -> Iterator[AccessEntry]:
        return (entry for entry in self.entries if entry.action in actions)

    def add(self, entry: AccessEntry, traits: int) -> None:
        known = self.entries.get(entry) or Known(0, int(time.time()))
        self.entries[entry] = known._replace(traits=known.traits | traits)

    def never_learn(self, exact: AccessEntry, traits: int) -> None:
        self.never_learned[exact] = self.never_learned.pop(exact, traits) & traits
        if len(self.never_learned) > MOST_NEVER_LEARNED:
            del self.never_learned[next(iter(self.never_learned))]

    def was_high(self, exact: AccessEntry, traits: int) -> bool:
        """Returns whether this was high before. What was so for a client need not be at a start."""
        return exact in self.never_learned and not self.never_learned[exact] & ~traits

    def covers_what_was_high(self, wide: AccessEntry) -> bool:
        top = wide.target if wide.is_path else ""
        below = (each for each in self.never_learned if each.target.startswith(top))
        return any(each.action == wide.action and wide in wider_than(each) for each in below)

    def note_alias(self, alias: str) -> None:
        self.aliases = [*(each for each in self.aliases if each != alias), alias][-MOST_ALIASES:]

    def distrusts(self, program: str) -> bool:
        """Returns whether the service has run this program only when that was high."""
        run = AccessEntry("exec", program)
        return run in self.never_learned and run not in self.entries

    def note_profile(self, key: str) -> None:
        if len(self.profiles) < MOST_PROGRAMS:
            self.profiles.add(key)

    def note_novelty(self, danger: str, learning_time: int) -> None:
        """Notes that it has learned something of this kind. The first rush does not count."""
        times, slice = self.novelties.get(danger, []), learning_time // _SLICES
        is_apart = not times or self.activity - times[-1] >= slice
        if is_apart and self.activity - self.learning_began >= 2 * slice:
            self.novelties[danger] = [*times, self.activity][-_RESTLESS_AFTER:]

    def is_restless(self, danger: str, learning_time: int) -> bool:
        """Returns whether it keeps showing new targets of this kind, so that one is no surprise."""
        times = self.novelties.get(danger, [])
        return len(times) == _RESTLESS_AFTER and self.activity - times[-1] < learning_time

    def progress(self, learning_time: int) -> float:
        learned = (self.activity - self.learning_began) / learning_time
        return 1.0 if self.status == "normal" else min(1.0, learned)

    def learn_again(self, status: Status) -> None:
        self.status, self.learning_began, self.normal_since = status, self.activity, 0

    def make_normal(self) -> None:
        self.status, self.normal_since = "normal", self.normal_since or int(time.time())

    @property
    def takes_requests(self) -> bool:
        return self.has_served or any(self.of_action("listen"))

    @property
    def is_full(self) -> bool:
        return len(self.entries) > const.MAX_ENTRIES
