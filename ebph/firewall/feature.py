"""The firewall as a feature of the daemon, and what it offers the features that build on it."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

from ebph._paths import Paths
from ebph.bans import ssh
from ebph.feature import Cause, Context, Feature, Method
from ebph.firewall import engine, views
from ebph.firewall.api import FirewallApi
from ebph.firewall.enforcer import ListEnforcer
from ebph.firewall.events import InterfaceChanged
from ebph.firewall.filtering import Files, Filtering
from ebph.firewall.following import follow_network
from ebph.firewall.results import FilterStatus, FirewallStatus
from ebph.firewall.ruleset import Recipe
from ebph.firewall.settings import FirewallSettings
from ebph.firewall.stages import EntrySource, Stage
from ebph.kernel.network.hooks import remove_filter
from ebph.metrics import Metric, counter, gauge, losses


class Firewall(Feature[FirewallSettings, FirewallStatus]):
    """Filters incoming packets by lists, rules and the stages of other features."""

    settings = FirewallSettings
    status_sums_up_others = True  # It counts the jails' bans.
    events = (InterfaceChanged,)

    def __init__(self, context: Context) -> None:
        self.filtering = Filtering(context)
        self.entry_sources: list[EntrySource] = []
        self._context = context
        self._enforcer = ListEnforcer(self.filtering)
        self._proposed: dict[type[Stage], Stage | None] = {}
        self._files_before_trial: Files | None = None
        self._follower: asyncio.Future[object] | None = None
        context.bans.enforce_with(self._enforcer)

    def propose(self, type: type[Stage], stage: Stage | None) -> None:
        """Sets a feature's stage for the coming change, or None while that feature is off.

        A feature calls this on entry to each `change`.
        """
        self._proposed[type] = stage

    def methods(self) -> Iterable[Method]:
        exemptions = self._context.bans.exemptions
        return FirewallApi(self.filtering, self.entry_sources, self._enforcer, exemptions).methods()

    @contextlib.asynccontextmanager
    async def change(self, new: FirewallSettings, cause: Cause) -> AsyncIterator[None]:
        recipe = Recipe(new, tuple(filter(None, self._proposed.values())))
        earlier = self.filtering.ruleset
        if cause.begins_trial:
            self._files_before_trial = earlier.files
        if cause.is_start:
            # There is nothing to keep yet, and loading profiles would leave seconds unfiltered.
            async with self._changing_to(recipe, cause):
                pass
            yield
        elif cause.is_reload or cause.rolls_back or recipe != earlier.recipe:
            async with self._changing_to(recipe, cause):
                yield
        else:
            yield

    @contextlib.asynccontextmanager
    async def _changing_to(self, recipe: Recipe, cause: Cause) -> AsyncIterator[None]:
        filtering, files = self.filtering, None
        if cause.rolls_back:
            files = (
                filtering.last_good_files(recipe) if cause.is_start else self._files_before_trial
            )
        logins = await asyncio.to_thread(ssh.logins_behind, cause.caller) if cause.caller else set()
        is_lenient = cause.is_start or cause.rolls_back
        async with filtering.changing:
            async with filtering.changing_to(recipe, logins, files, is_lenient):
                yield
            if not filtering.engine:
                self._stop_following()
            elif not self._follower or self._follower.done():
                following = follow_network(filtering, self._context.events)
                self._follower = filtering.background.spawn(following)

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.cancel()
        self._follower = None

    async def confirmed(self) -> None:
        self._files_before_trial = None
        await self.filtering.keep_files()

    def warnings(self) -> Iterable[str]:
        return self.filtering.warnings()

    async def status(self) -> FirewallStatus:
        filtering = self.filtering

        def read() -> FilterStatus:
            ruleset, sizes = filtering.ruleset, filtering.lists.store.sizes(time.time())
            for name, size in views.configured_sizes(ruleset).items():
                sizes[name] += size
            passed, dropped = engine.packet_counts(filtering.maps)
            return FilterStatus(
                filtering.attachments,
                ruleset.settings.policy,
                len(ruleset.settings.rules),
                sizes,
                passed,
                dropped,
                filtering.warnings(),
                **engine.loss_counts(filtering.maps),
            )

        status = await filtering.background.run(read)
        status.entries["block"] += sum([await each.count_blocked() for each in self.entry_sources])
        return FirewallStatus(status)

    @staticmethod
    def metrics(status: FirewallStatus) -> Iterator[Metric]:
        firewall = status.firewall
        packets = {
            (verdict, reason): count
            for verdict, counts in (("pass", firewall.passed), ("drop", firewall.dropped))
            for reason, count in counts.items()
        }
        yield counter("packets", "Packets by verdict and reason.", packets, "verdict", "reason")
        yield gauge("list_entries", "Entries of the address lists.", firewall.entries, "list")
        yield gauge("rules", "Packet rules.", firewall.rules)
        modes = Counter(each.mode or "none" for each in firewall.interfaces)
        by_mode = {mode: modes[mode] for mode in ("native", "generic", "none")}
        yield gauge("interfaces", "Interfaces by the mode of their filter.", by_mode, "mode")
        yield losses(firewall)

    async def close(self, restarting: bool, save: bool) -> None:
        async with self.filtering.changing:
            self._stop_following()
        await self.filtering.close()
        if not restarting:
            remove_filter(self._context.pins)

    @staticmethod
    def clean_up(paths: Paths, pins: Path, save: bool) -> None:
        remove_filter(pins)
