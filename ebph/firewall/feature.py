"""The firewall as a part of the daemon: applying its settings, and following the network."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ebph._addresses import Span
from ebph._errors import Failure
from ebph._paths import Paths
from ebph.bans import ssh
from ebph.bans.host_network import HostNetwork
from ebph.events.log import EventLog
from ebph.firewall.engine import Engine, Loaded
from ebph.firewall.entries import EntryStore
from ebph.firewall.kept_files import KeptFiles
from ebph.firewall.listfiles import Snapshot
from ebph.firewall.lockout import LOOPBACK
from ebph.firewall.ruleset import Ruleset, Settings, compile_ruleset
from ebph.firewall.runtime_lists import RuntimeLists
from ebph.kernel.network import netlink
from ebph.kernel.network.hooks import filter_pins, remove_filter
from ebph.kernel.network.packet_filter import Image
from ebph.signatures.stage import CatalogChoice

T = TypeVar("T")
Files = Mapping[Path, Snapshot]
# Resolvers change, and other XDP programs leave, without a word from netlink.
_LOOK_EVERY = 10
_SETTLE = 0.05


class Filtering:
    """One worker thread makes every change. Compiling, which is slow, happens beside it."""

    def __init__(self, paths: Paths, journal: EventLog, pins: Path) -> None:
        self.ruleset = Ruleset(Settings())
        self.engine: Engine | None = None
        self.ban_maps: dict[str, int] = {}
        self._paths = paths
        self._journal = journal
        self._pins = pins
        self._worker = ThreadPoolExecutor(1, "firewall")
        self._kept_files = KeptFiles(paths.cache / "lists")
        self._changing = asyncio.Lock()
        self._follower: asyncio.Task[None] | None = None
        self._reported: set[object] = set()
        self._lists: RuntimeLists | None = None
        self._is_starting = True

    async def in_worker(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)

    @property
    def lists(self) -> RuntimeLists:
        """For the worker only."""
        if not self._lists:
            store = EntryStore(self._paths.state / "lists.sqlite", self._journal.warning)
            self._lists = RuntimeLists(store)
        return self._lists

    def warnings(self) -> list[str]:
        attachments = self.engine.attachments if self.engine else []
        problems = [each.describe() for each in attachments if each.problem]
        settings = self.ruleset.settings
        if not settings.interfaces and settings != Settings():
            problems.append("nothing is filtered, since firewall.interfaces is empty")
        signature_set = self.ruleset.signature_set
        return (
            problems + self.ruleset.warnings + (signature_set.warnings() if signature_set else [])
        )

    def kept_files(self, settings: Settings) -> Files:
        """The last good content of its files."""
        paths = settings.paths - self.ruleset.files.keys()
        return self._kept_files.load(paths) | self.ruleset.files

    async def keep_files(self) -> None:
        """For the next start. Not while they are on trial."""
        await self.in_worker(self._kept_files.keep_only, self.ruleset.files)

    async def survey(self) -> HostNetwork:
        return await asyncio.to_thread(HostNetwork.survey, self._paths.root)

    def is_filtering(self) -> bool:
        return bool(self.engine and any(each.mode for each in self.engine.attachments))

    async def spared_from_bans(self) -> dict[Span, str]:
        """What the daemon never bans by itself, each with the reason."""
        vital = (await self.survey()).vital(self.ruleset.settings.never_ban)
        clients = (login.client for login in await asyncio.to_thread(ssh.open_logins))
        return (
            vital
            | dict.fromkeys(clients, "an SSH client that is logged in")
            | dict.fromkeys(LOOPBACK, "an address of this host")
        )

    async def is_allowed(self, prefix: Span) -> bool:
        def is_on_a_list() -> bool:
            added = self.lists.store.covering(prefix, time.time())
            return self.ruleset.allowed.covers(prefix) or any(e.list == "allow" for e in added)

        return await self.in_worker(is_on_a_list)

    @contextlib.asynccontextmanager
    async def changing_to(
        self, settings: Settings, caller: int | None, files: Files | None = None
    ) -> AsyncIterator[None]:
        """Compiles and verifies on entry, and swaps on a clean exit. List files are read afresh,
        unless `files` says what they held. `caller` is the process that asked."""
        logins = await asyncio.to_thread(ssh.logins_behind, caller) if caller else set()
        async with self._changing, self._change(settings, logins, files):
            yield
        await self._follow_if_on()

    @contextlib.asynccontextmanager
    async def _change(
        self, settings: Settings, logins: Set[ssh.Login], files: Files | None
    ) -> AsyncIterator[None]:
        was_on = bool(self.engine)
        loaded = None
        try:
            ruleset, loaded = await self._prepare(settings, logins, files)
            yield
            await self.in_worker(self._switch_to, ruleset, loaded)
        except BaseException:
            if loaded and self.engine:
                self.engine.discard_unless_in_force(loaded)
            if not was_on:
                await self.in_worker(self._close_engine)
            raise
        self._is_starting = False
        self._report(anew=files is None)

    async def _prepare(
        self, settings: Settings, logins: Set[ssh.Login], files: Files | None
    ) -> tuple[Ruleset, Loaded | None]:
        if settings == Settings():
            return Ruleset(settings), None
        current = self.ruleset.signature_set if self.engine else None
        is_lenient = self._is_starting or files is not None
        choice = CatalogChoice(settings.signatures, current, files is None, is_lenient)
        while True:
            try:
                return await self._compile_and_load(settings, logins, files, choice)
            except Failure as error:
                if not choice.settle_for_less(error):
                    raise

    async def _compile_and_load(
        self, settings: Settings, logins: Set[ssh.Login], files: Files | None, choice: CatalogChoice
    ) -> tuple[Ruleset, Loaded | None]:
        network = await self.survey()

        def compile_all() -> tuple[Ruleset, Image]:
            earlier = self.kept_files(settings) if files is None else files
            everyone, signature_set = logins | ssh.open_logins(), choice.signature_set(earlier)
            return compile_ruleset(
                settings, network, everyone, earlier, files is None, signature_set
            )

        compiling = asyncio.create_task(asyncio.to_thread(compile_all))
        engine = await self.in_worker(self._open_engine, settings)
        ruleset, image = await compiling
        ruleset.warnings += choice.warnings
        image.ban_maps = self.ban_maps
        if not engine:
            return ruleset, None
        return ruleset, await asyncio.to_thread(engine.load, image, ruleset.signature_set)

    def _open_engine(self, settings: Settings) -> Engine | None:
        if not settings.interfaces:
            return None
        if not self.engine:
            self.engine = Engine(self._paths.cache, filter_pins(self._pins))
            self.lists.serve(self.engine.maps)
        return self.engine

    def _close_engine(self) -> None:
        if self.engine:
            self.lists.serve(None)
            self.engine.close()
        self.engine = None

    def _switch_to(self, ruleset: Ruleset, loaded: Loaded | None) -> None:
        if self.engine and loaded:
            self.engine.switch_to(ruleset.settings, loaded)
        else:
            self._close_engine()
            remove_filter(self._pins)
        self.ruleset = ruleset
        self._lift_bans(ruleset.network)

    def _lift_bans(self, network: HostNetwork) -> None:
        """An address may become vital after it was banned."""
        vital = network.vital(self.ruleset.settings.never_ban)
        try:
            for entry, span in self.lists.lift_bans_on(vital) if self.engine else ():
                self._journal.warning(
                    f"The ban on {entry.prefix} is lifted: {span} is {vital[span]}"
                )
        except Failure as error:
            self._journal.repeated_warning("lifting", f"Cannot lift bans: {error}")

    def _report(self, anew: bool = False) -> None:
        """Logs what has not been logged yet. With `anew`, that is every warning."""
        attachments = self.engine.attachments if self.engine else []
        for each in attachments:
            if each not in self._reported or (anew and each.problem):
                level = "WARNING" if each.problem else "INFO"
                fields = {"interface": each.name, "mode": each.mode, "problem": each.problem}
                self._journal.event("interface", each.describe(), level=level, **fields)
        warnings = self.warnings()[sum(bool(each.problem) for each in attachments) :]
        for warning in warnings:
            if anew or warning not in self._reported:
                self._journal.warning(warning)
        self._reported = {*attachments, *warnings}

    async def _follow_if_on(self) -> None:
        if self.engine and (not self._follower or self._follower.done()):
            self._follower = asyncio.create_task(self._follow())
        elif not self.engine:
            await self._stop_following()

    async def _stop_following(self) -> None:
        async with self._changing:
            if self._follower:
                self._follower.cancel()
            self._follower = None

    async def _follow(self) -> None:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def on_change() -> None:
            signal.clear()
            changed.set()

        with contextlib.closing(netlink.ChangeSignal()) as signal:
            loop.add_reader(signal, on_change)
            try:
                while True:
                    changed.clear()
                    began = time.monotonic()
                    await self._catch_up()
                    # A router's stream of changes must not take more than a fifth of a core.
                    await asyncio.sleep(min(4 * (time.monotonic() - began), _LOOK_EVERY))
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), _LOOK_EVERY)
                    await asyncio.sleep(_SETTLE)
            finally:
                loop.remove_reader(signal)

    async def _catch_up(self) -> None:
        async with self._changing:
            try:
                if self.engine:
                    await self.in_worker(self.engine.follow_interfaces)
                    self._report()
                    await self._spare_anew()
                    await self.in_worker(lambda: self.lists.sweep())
            except Exception as error:  # whatever it is, the next interface must still be filtered
                reason = error if isinstance(error, Failure | OSError) else repr(error)
                self._journal.repeated_warning("network", f"Cannot follow the network: {reason}")

    async def _spare_anew(self) -> None:
        ruleset, network = self.ruleset, await self.survey()
        if ruleset.spares_the_same_in(network):
            if network != ruleset.network:
                await self.in_worker(self._lift_bans, network)
            ruleset.network = network
        else:
            async with self._change(ruleset.settings, ruleset.logins, ruleset.files):
                pass

    async def close(self) -> None:
        """What is attached stays."""
        await self._stop_following()
        await self.in_worker(self._close_engine)
        if self._lists:
            await self.in_worker(self._lists.store.close)
        self._worker.shutdown()
