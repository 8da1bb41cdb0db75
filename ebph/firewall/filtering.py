"""The filter in force, and every change to it: compiling, verifying, and swapping in one step."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Set
from functools import cached_property
from pathlib import Path

from ebph._background import Background
from ebph._errors import Failure
from ebph.bans import ssh
from ebph.bans.host_network import HostNetwork
from ebph.feature import Context
from ebph.firewall.engine import Engine
from ebph.firewall.entries import EntryStore
from ebph.firewall.events import InterfaceChanged
from ebph.firewall.kept_files import KeptFiles
from ebph.firewall.listfiles import Snapshot
from ebph.firewall.results import Attachment
from ebph.firewall.ruleset import Recipe, Ruleset, compile_ruleset
from ebph.firewall.runtime_lists import RuntimeLists
from ebph.firewall.settings import FirewallSettings
from ebph.kernel.network.hooks import filter_pins, remove_filter
from ebph.kernel.network.packet_filter import FilterMaps, Image, Programs

Files = Mapping[Path, Snapshot]


class Filtering:
    """Holds the rule set in force and the run-time lists, and swaps one rule set for the next.

    The thread of `background` makes every change. Compiling is slow, and goes on beside it.
    """

    def __init__(self, context: Context) -> None:
        self.ruleset = Ruleset()
        self.engine: Engine | None = None
        self.background = Background("firewall")
        # Each is called on that thread, as soon as `ruleset` or `maps` is another.
        self.on_switch: list[Callable[[], None]] = []
        self.changing = asyncio.Lock()
        self._context = context
        self._events = context.events
        self._kept_files = KeptFiles(context.paths.cache / "lists")
        self._reported: set[object] = set()

    @cached_property
    def lists(self) -> RuntimeLists:
        """Returns the run-time lists, which only the background thread may use."""
        path = self._context.paths.state / "lists.sqlite"
        return RuntimeLists(EntryStore(path, self._events.warning))

    @property
    def maps(self) -> FilterMaps | None:
        return self.engine.maps if self.engine else None

    @property
    def attachments(self) -> list[Attachment]:
        return self.engine.attached.attachments if self.engine else []

    def clear_cache(self) -> None:
        """Any thread calls this once it has ended a ban early."""
        if engine := self.engine:
            engine.maps.lists.clear_cache()

    def is_filtering(self) -> bool:
        return any(each.mode for each in self.attachments)

    def warnings(self) -> list[str]:
        problems = [each.describe() for each in self.attachments if each.problem]
        if not self.ruleset.settings.interfaces and not self.ruleset.recipe.is_empty:
            problems.append("nothing is filtered, since firewall.interfaces is empty")
        if self.engine and any(stage.reads_payloads for stage in self.ruleset.compiled):
            problems += self.engine.attached.offloads.merged
        if self.engine and any(stage.sends_frames_on() for stage in self.ruleset.recipe.stages):
            problems += self.engine.attached.offloads.untagged
        for name in self.engine.attached.absent_routes if self.engine else ():
            problems.append(f"a rule has out_interface {name}, and there is no such interface yet")
        return problems + self.ruleset.warnings

    def last_good_files(self, recipe: Recipe) -> Files:
        paths = recipe.paths() - self.ruleset.files.keys()
        return self._kept_files.load(paths) | self.ruleset.files

    async def keep_files(self) -> None:
        """Saves the files in force, for a start at which they cannot be read."""
        await self.background.run(self._kept_files.keep_only, self.ruleset.files)

    async def survey(self) -> HostNetwork:
        return await asyncio.to_thread(HostNetwork.survey, self._context.paths.root)

    @contextlib.asynccontextmanager
    async def changing_to(
        self, recipe: Recipe, logins: Set[ssh.Login], files: Files | None, is_lenient: bool
    ) -> AsyncIterator[None]:
        """Compiles and verifies on entry, and swaps on a clean exit. Hold `changing` around it.

        Files are read afresh, unless `files` says what they held.
        """
        was_on, ruleset, programs = bool(self.engine), Ruleset(), None
        try:
            if not recipe.is_empty:
                ruleset, programs = await self._prepare(recipe, logins, files, is_lenient)
            yield
            await self.background.run(self._switch_to, ruleset, programs)
        except BaseException:
            self._discard(ruleset, programs)
            if not was_on:
                await self.background.run(self._close_engine)
            raise
        self.report(anew=files is None)

    async def compile_again(self) -> None:
        """Compiles the settings and the files that are in force. Hold `changing` around it."""
        recipe, logins, files = self.ruleset.recipe, self.ruleset.logins, self.ruleset.files
        async with self.changing_to(recipe, logins, files, is_lenient=True):
            pass

    async def _prepare(
        self, recipe: Recipe, logins: Set[ssh.Login], files: Files | None, is_lenient: bool
    ) -> tuple[Ruleset, Programs | None]:
        stages = recipe.stages
        while True:
            try:
                tried = recipe._replace(stages=stages)
                ruleset, programs = await self._compile_and_load(tried, logins, files, is_lenient)
            except Failure as error:
                lesser = tuple(stage.fallback(error, files is None) or stage for stage in stages)
                if not is_lenient or lesser == stages:
                    raise
                stages = lesser
            else:
                ruleset.recipe = recipe
                return ruleset, programs

    async def _compile_and_load(
        self, recipe: Recipe, logins: Set[ssh.Login], files: Files | None, is_lenient: bool
    ) -> tuple[Ruleset, Programs | None]:
        network = await self.survey()

        def compile_all() -> tuple[Ruleset, Image]:
            earlier = self.last_good_files(recipe) if files is None else files
            everyone = logins | ssh.open_logins()
            return compile_ruleset(recipe, network, everyone, earlier, files is None, is_lenient)

        compiling = asyncio.create_task(asyncio.to_thread(compile_all))
        engine = await self.background.run(self._open_engine, recipe.settings)
        ruleset, image = await compiling
        if not engine:
            return ruleset, None
        programs = await asyncio.to_thread(engine.load, image)
        try:
            for stage in ruleset.compiled:
                await asyncio.to_thread(stage.load, engine.maps)
        except BaseException:
            self._discard(ruleset, programs)
            raise
        return ruleset, programs

    def _discard(self, ruleset: Ruleset, programs: Programs | None) -> None:
        if programs and self.engine:
            self.engine.discard_unless_in_force(programs)
        for stage in ruleset.compiled:
            stage.discard()

    def _open_engine(self, settings: FirewallSettings) -> Engine | None:
        if not settings.interfaces:
            return None
        if not self.engine:
            self.engine = Engine(self._context.paths.cache, filter_pins(self._context.pins))
            self.lists.serve(self.engine.maps.lists)
        return self.engine

    def _close_engine(self) -> None:
        engine, self.engine = self.engine, None
        if engine:
            self.lists.serve(None)
            self._tell_of_switch()
            engine.close()

    def _tell_of_switch(self) -> None:
        for listener in self.on_switch:
            listener()

    def _switch_to(self, ruleset: Ruleset, programs: Programs | None) -> None:
        if self.engine and programs:
            self.engine.switch_to(ruleset.settings, programs)
        else:
            self._close_engine()
            remove_filter(self._context.pins)
        self.ruleset = ruleset
        self._tell_of_switch()
        self.lift_bans(ruleset.network)

    def lift_bans(self, network: HostNetwork) -> None:
        """Lifts automatic bans on vital addresses, since one may become vital after its ban."""
        vital = network.vital(self.ruleset.settings.never_ban)
        try:
            for entry, span in self.lists.lift_bans_on(vital) if self.engine else ():
                self._events.warning(
                    f"The ban on {entry.prefix} is lifted: {span} is {vital[span]}"
                )
        except Failure as error:
            self._events.repeated_warning("lifting", f"Cannot lift bans: {error}")

    def report(self, anew: bool = False) -> None:
        """Logs what has not been logged yet. With `anew`, that is every warning."""
        attachments = self.attachments
        for each in attachments:
            if each not in self._reported or (anew and each.problem):
                event = InterfaceChanged(each.name, each.mode, each.problem)
                self._events.write(event, each.describe(), "WARNING" if each.problem else "INFO")
        warnings = self.warnings()[sum(bool(each.problem) for each in attachments) :]
        for warning in warnings:
            if anew or warning not in self._reported:
                self._events.warning(warning)
        self._reported = {*attachments, *warnings}

    async def close(self) -> None:
        """Closes the engine, the lists and the thread. What is attached stays."""
        await self.background.run(self._close_engine)
        if "lists" in vars(self):
            await self.background.run(self.lists.store.close)
        self.background.close()
