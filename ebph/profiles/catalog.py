"""The kernel's profiles, with what only the daemon knows about each."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ebph._times import SECOND, rfc3339
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.monitor.tables import Tables
from ebph.profiles import progress
from ebph.profiles.names import Name, Stamp, comm_of
from ebph.profiles.pairs import Cells
from ebph.profiles.progress import is_frozen
from ebph.profiles.record import Acceptance, Record
from ebph.profiles.results import Profile

Aliases = dict[int, list[tuple[Name, struct.alias]]]
STATUSES = ("training", "frozen", "probation", "probation", "normal")


@dataclass(slots=True, eq=False)
class ProfileEntry:
    """What the daemon knows of one profile, beside the kernel's own record of it."""

    id: int
    key: str
    origin: Name
    unit: str | None = None
    files: dict[bytes, Stamp] = field(default_factory=dict)  # the accepted files it is made of
    trusted: frozenset[Stamp] = frozenset()  # vouched for by `trust`, and not yet run
    ignored: bool = False
    normal_since: int = 0  # these two hold what a saved profile knew, in seconds since 1970
    last_run: int = 0
    trained_since: int = 0  # 0 if a saved profile did not say
    accepted: tuple[Acceptance, ...] = ()
    never_learned: Cells = field(default_factory=dict)  # the pairs of high alerts
    overruled_at: int = 0  # when a command last settled what the pairs so far are worth
    # `never_learned` as it was when a file was replaced, for as long as nothing vouches for that.
    before_replacement: Cells | None = None
    revision: int = 0  # counts changes that the kernel's counters do not show
    saved_as: tuple[int, ...] | None = None
    checked_runs: int = -1  # when a script's file was last looked at
    former_name: Name | None = None  # if `origin` is a later version's, the one that gave the key
    run_by: bytes = b""  # the path that it was first run by, if that is known
    in_container: bool = False

    @property
    def first_name(self) -> Name:
        return self.former_name or self.origin

    @property
    def comm(self) -> str:
        """Returns the name that it is run under, which may be a link's."""
        is_plain_file = not self.origin.flags and not self.origin.applet
        return comm_of(self.run_by) if self.run_by and is_plain_file else self.origin.comm

    @property
    def root_kind(self) -> str:
        kind = self.origin.root_kind
        return "container" if kind == "chroot" and self.in_container else kind

    @property
    def label(self) -> str:
        return f"{self.comm} {self.key}"

    def identity(self) -> tuple[str, str, str]:
        """Returns the key, comm and exe with which events and results begin."""
        return self.key, self.comm, self.origin.exe


def is_detecting(profile: struct.profile | Record) -> bool:
    return bool(profile.state >= const.STATE_PROBATION)


def add_pending_calls(profile: struct.profile, thread: struct.thread) -> None:
    if thread.restarts == profile.restarts % 2**32:
        profile.train_count += thread.pending
        if thread.modifications == profile.modifications % 2**32:
            profile.last_mod_count += thread.pending


class Catalog:
    """The daemon's index of the kernel's profiles, by id and by key.

    The event loop and background threads both use it; `lock` covers adding and removing.
    """

    def __init__(
        self,
        tables: Tables,
        on_named: Callable[[ProfileEntry], None] = lambda _: None,
        first_runs: Map[struct.first_run] | None = None,
    ) -> None:
        self.tables = tables
        self.lock = threading.RLock()
        self._on_named = on_named
        self._first_runs = first_runs
        self._by_id: dict[int, ProfileEntry] = {}
        self._by_key: dict[str, ProfileEntry] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def entries(self) -> list[ProfileEntry]:
        return list(self._by_id.values())

    def by_key(self, key: str) -> ProfileEntry | None:
        return self._by_key.get(key)

    def entry(self, profile: int) -> ProfileEntry | None:
        """Returns a profile's entry, and makes one at first sight of a profile from the kernel."""
        return self._by_id.get(profile) or self._discover(profile)

    def _discover(self, profile: int) -> ProfileEntry | None:
        with self.lock:
            origin = self.tables.origins.get(profile)
            if origin is None or profile in self._by_id:
                return self._by_id.get(profile)
            name = Name.from_kernel(origin)
            # The kernel makes a second profile for one program when it has lost the first's name.
            if twin := self._by_key.get(name.key()):
                self.fold_into(twin, profile)
                return None
            entry = ProfileEntry(profile, name.key(), name, trained_since=int(time.time()))
            self.note_first_run(entry)
            self.add(entry)
            return entry

    def fold_into(self, twin: ProfileEntry, profile: int) -> None:
        """Gives a profile's names to its twin, and erases it."""
        for name, alias in self.aliases().get(profile, []):
            alias.profile = twin.id
            self.tables.aliases[name.to_kernel()] = alias
        self.erase({profile}, {})

    def add(self, entry: ProfileEntry) -> None:
        self._by_id[entry.id] = self._by_key[entry.key] = entry
        self._on_named(entry)

    def rename(self, entry: ProfileEntry, name: Name) -> None:
        """Makes the profile that of a version at another path. It keeps its key."""
        entry.former_name, entry.origin = entry.first_name, name
        entry.revision += 1
        self._on_named(entry)

    def note_first_run(self, entry: ProfileEntry) -> None:
        if self._first_runs and (run := self._first_runs.get(entry.id)):
            entry.in_container |= bool(run.in_container)
            self.note_run_by(entry, c_string(run.path))

    def loader_of(self, entry: ProfileEntry) -> ProfileEntry | None:
        run = self._first_runs.get(entry.id) if self._first_runs else None
        return self.entry(run.loader) if run and run.loader else None

    def note_run_by(self, entry: ProfileEntry, path: bytes) -> None:
        if path and not entry.run_by:
            entry.run_by = os.path.normpath(path)
            entry.revision += 1

    def profiles(self) -> dict[ProfileEntry, struct.profile]:
        """Returns the kernel's record of every profile."""
        found = ((self.entry(id), profile) for id, profile in self.tables.profiles.items())
        profiles = {entry: profile for entry, profile in found if entry}
        for entry, profile in profiles.items():
            if profile.last_run and not entry.run_by:  # It was saved without, or only adopted.
                self.note_first_run(entry)
        return profiles

    def up_to_date(self, threads: Collection[struct.thread]) -> dict[ProfileEntry, struct.profile]:
        """Returns what `profiles` does, with the calls that threads have yet to hand in."""
        profiles = self.profiles()
        for thread in threads:
            entry = self._by_id.get(thread.profile)
            if entry in profiles:
                add_pending_calls(profiles[entry], thread)
        return profiles

    def aliases(self) -> Aliases:
        by_profile = defaultdict(list)
        for name, alias in self.tables.aliases.items():
            by_profile[alias.profile].append((Name.from_kernel(name), alias))
        return by_profile

    def erase(self, profiles: Collection[int], aliases: Aliases) -> None:
        for profile in profiles:
            with self.lock:
                # Names first, so that a new exec makes a new profile and is not left with none.
                for name, _ in aliases.get(profile, []):
                    self.tables.aliases.discard(name.to_kernel())
                for table in (self.tables.profiles, self.tables.pairs, self.tables.origins):
                    table.discard(profile)
                if self._first_runs:
                    self._first_runs.discard(profile)
                if entry := self._by_id.pop(profile, None):
                    del self._by_key[entry.key]
        for key in list(self.tables.tiles.keys()):
            if key.profile in profiles:
                self.tables.tiles.discard(key)

    def training_clock(self) -> int:
        return _training_clock(self.tables.settings[0])

    def describe(
        self, entry: ProfileEntry, profile: struct.profile, settings: struct.settings | None = None
    ) -> Profile:
        """Returns a profile as the API shows it.

        Give the kernel's `settings` when describing many.
        """
        settings = settings or self.tables.settings[0]
        clock = _training_clock(settings)
        normal_time = normal_time_of(entry, profile, clock)
        return Profile(
            *entry.identity(),
            status=STATUSES[profile.state],
            train_count=profile.train_count,
            last_mod_count=profile.last_mod_count,
            anomalies=profile.anomalies,
            normal_time=rfc3339(normal_time, "seconds") if normal_time else None,
            progress=round(progress.fraction(profile, settings, clock), 4),
            root=entry.root_kind,
            own_unit=entry.unit,
        )


def _training_clock(settings: struct.settings) -> int:
    return int((settings.paused_at or time.monotonic_ns()) - settings.paused)


def normal_time_of(entry: ProfileEntry, profile: struct.profile, clock: int) -> int:
    """Returns when the profile became normal or will, in seconds since 1970; 0 if neither."""
    if profile.state != const.STATE_NORMAL and not is_frozen(profile):
        return 0
    if not profile.normal_time:
        return entry.normal_since
    if progress.wait_left(profile, clock) is None:
        return 0
    return int((time.time_ns() + profile.normal_time - clock) // SECOND)


def last_run_of(entry: ProfileEntry, profile: struct.profile) -> int:
    if not profile.last_run:
        return entry.last_run
    return int((time.time_ns() + profile.last_run - time.monotonic_ns()) // SECOND)
