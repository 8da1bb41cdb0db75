"""What every part of profiling shares while `profiles.enabled` is true."""

import time
from collections.abc import Callable, Collection
from ctypes import c_uint8
from itertools import chain
from typing import NamedTuple, TypeVar

from ebph._background import Background
from ebph._errors import Failure, explain_os_error
from ebph.events.types import LoggedEvent
from ebph.feature import Context
from ebph.kernel.loader.layout import struct
from ebph.kernel.monitor.programs import Monitor
from ebph.kernel.monitor.tables import blank_pairs
from ebph.profiles import archive
from ebph.profiles.catalog import Catalog, ProfileEntry
from ebph.profiles.digests import Digests
from ebph.profiles.lessons import Lessons
from ebph.profiles.pairs import set_ignored
from ebph.profiles.policy import Policy
from ebph.profiles.room import Room
from ebph.profiles.scope import Adopter, Scope
from ebph.profiles.settings import ProfilesConfig
from ebph.profiles.store import Store

_T = TypeVar("_T")


class Listener:
    """What a session tells a feature that acts on processes. These defaults do nothing."""

    def profile_spared(self, entry: ProfileEntry) -> None:
        """Is told that a rule exempts a new program, which the kernel could not yet know.

        Any thread may call this.
        """

    def profile_pardoned(self, entry: ProfileEntry) -> None:
        """Is told that an administrator has excused what the program did."""

    def peer_is_guilty(self, alert: LoggedEvent) -> None:
        """Is told that a high alert has a certain peer, in a thread that response applies to."""

    def switched_off(self) -> None:
        """Is told that calls are no longer watched."""

    def closing(self) -> None:
        """Is told that the last records have been read, and the monitor is about to close."""

    def held_until(self) -> dict[int, int]:
        """Returns when each held process resumes, by pid and on the monotonic clock."""
        return {}


class FootprintView(NamedTuple):
    """What profiles need of a process's service. `knows_folder` is None during its training."""

    name: str
    knows_folder: Callable[[str], bool] | None


class Session:
    """The open monitor, its profiles and its settings. Slow work goes to `background`, in order."""

    def __init__(self, context: Context, config: ProfilesConfig, monitor: Monitor) -> None:
        self.monitor = monitor
        self.config = config
        self.events = context.events
        self.background = Background("profiles")
        self.listener = Listener()
        self.store = Store(context.paths.state) if context.options.save else None
        self.catalog = Catalog(monitor.tables, self._classify, monitor.first_runs)
        self.room = Room(self.catalog, self.store, monitor.shares, self.events.crowding)
        self.digests = Digests()
        self.lessons = Lessons(monitor, self.catalog)
        # Footprints replace these while they run. The first is told who vouches for the version.
        self.on_new_version: Callable[[ProfileEntry, str], None] = lambda *_: None
        self.footprint_of: Callable[[struct.context_event], FootprintView | None] = lambda _: None
        self.scope = Scope(context.options.follow, context.options.cgroup)
        self.adopter = Adopter(monitor, self.scope)
        self._policy = Policy(config.programs)

    def install(self) -> None:
        """Tells a monitor that was just opened its scope, its settings and the rules."""
        earlier = self.monitor.settings
        same_kind = earlier.scope == self.scope.kind
        id = self.scope.identify(earlier.scope_id if same_kind else 0)
        changed = not same_kind or earlier.scope_id != id
        self.monitor.configure(scope=self.scope.kind, scope_id=id, saving=bool(self.store))
        if changed or not self.monitor.threads_are_current:
            self.monitor.forget_threads()
            self.monitor.threads_are_current = False
        self._push_settings()
        self._policy.install(self.monitor)

    async def reconfigure(self, config: ProfilesConfig) -> None:
        earlier, self.config = self.config, config
        self._push_settings()
        # Classifying also makes every thread notice at once whether it is traced.
        is_retraced = config.profiles.trace_clients != earlier.profiles.trace_clients
        if config.programs != earlier.programs or is_retraced:
            await self.resolve_rules()

    async def resolve_rules(self) -> None:
        """Applies the `programs` rules anew, with their links as they are now."""
        self._policy = await self.background.run(Policy, self.config.programs)
        await self.background.run(self._reapply_policy)

    def name_multi_call_files(self) -> None:
        """Tells the kernel which files have saved applets, since a hard link may not show it."""
        if any(entry.origin.applet for entry in self.catalog.entries()):
            for name, _ in chain.from_iterable(self.catalog.aliases().values()):
                if name.applet and name.is_by_file:
                    self.monitor.multi_call_files[name.stamp.to_kernel()] = c_uint8(1)

    def _push_settings(self) -> None:
        settings = self.config.profiles
        self.monitor.tables.blank_pairs[0] = blank_pairs(settings.ignored_ids)
        self.monitor.configure(
            normal_wait=settings.normal_wait,
            upgrade_wait=settings.upgrade_probation,
            min_stable_calls=settings.min_stable_calls,
            anomaly_limit=settings.anomaly_limit,
            tolerize_limit=settings.tolerize_limit,
            log_new_sequences=settings.log_new_sequences,
            trace_clients=settings.trace_clients,
            log_command_lines=self.config.log.command_lines,
        )

    def _reapply_policy(self) -> None:
        self._policy.install(self.monitor)
        for entry in self.catalog.entries():
            self._classify(entry)
        self.adopter.adopt_all()

    def _classify(self, entry: ProfileEntry) -> None:
        if self._policy.classify(self.monitor, entry):
            self.listener.profile_spared(entry)

    def digest_of(self, alert: LoggedEvent) -> str | None:
        return self.digests.of_alert(self.catalog.by_key(alert["key"]), alert)

    def command(self, name: str, entry: ProfileEntry) -> None:
        self.monitor.command(name, entry.id)
        # What was high in a new version is no longer so once that is vouched for.
        kept = {"tolerize": {}, "reset": {}, "trust": entry.before_replacement}.get(name)
        if kept is not None:
            entry.never_learned, entry.before_replacement = kept, None
            entry.overruled_at = time.monotonic_ns()
        if name != "sensitize":
            self.lessons.enforce(entry)
            self.listener.profile_pardoned(entry)

    def reset(self, entry: ProfileEntry, ignored_calls: Collection[int]) -> None:
        self.monitor.command("tolerize", entry.id)  # Otherwise the change itself is reported.
        set_ignored(self.monitor, entry.id, ignored_calls)
        self.command("reset", entry)
        entry.accepted, entry.trained_since = (), int(time.time())

    async def save(self) -> int:
        """Saves the profiles that have changed, and returns how many."""
        return await self._save_with(lambda store: archive.save(self.catalog, store))

    async def save_some(self, entries: Collection[ProfileEntry]) -> None:
        await self._save_with(lambda store: archive.save_some(self.catalog, store, entries))

    async def keep(self, entries: Collection[ProfileEntry]) -> None:
        """Saves what a command has changed, some of which only the daemon knows."""
        try:
            if self.store and entries:
                await self.save_some(entries)
        except Failure as error:
            self.events.repeated_warning("save", f"A crash would undo a command: {error}")

    async def _save_with(self, saver: Callable[[Store], _T]) -> _T:
        if not self.store:
            raise Failure("ebphd was started with --nosave")
        try:
            return await self.background.run(saver, self.store)
        except OSError as error:
            reason = explain_os_error(error)
            raise Failure(f"cannot save profiles ({reason}); earlier saves are intact") from error


def required(session: Session | None) -> Session:
    if not session:
        raise Failure("profiling is switched off; run ebph-admin set profiles.enabled true")
    return session
