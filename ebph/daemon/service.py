"""The daemon's life, from taking its lock to removing its pins."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import time
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

from ebph import __version__
from ebph._errors import Failure
from ebph.config.schema import Config, with_value
from ebph.daemon import instance
from ebph.daemon.api import Api
from ebph.daemon.metrics_server import MetricsServer
from ebph.daemon.options import Options
from ebph.daemon.server import Server, identify
from ebph.daemon.systemd import Systemd
from ebph.daemon.trial import ROLLED_BACK, Trial
from ebph.events.forwarding import Forwarder
from ebph.events.history import History
from ebph.events.log import EventLog
from ebph.events.subscriptions import Subscriptions
from ebph.firewall.feature import Files, Filtering
from ebph.firewall.ruleset import Settings
from ebph.floods.feature import Flooding
from ebph.jails.feature import Jailing, scopes_of
from ebph.jails.settings import JAIL_SETTINGS, JailPlan, load_jails
from ebph.kernel.loader.pins import Pins
from ebph.kernel.network.hooks import remove_filter
from ebph.profiles import recovery
from ebph.profiles.session import Profiling
from ebph.response.peer_bans import PeerBans
from ebph.signatures.feature import Inspecting


def run(options: Options, flags: list[str], echo: bool, on_ready: Callable[[], None]) -> None:
    def become_ready() -> None:
        instance.remember_arguments(options.paths, flags)
        on_ready()

    async def serve() -> None:
        await Service(options, config, journal).run(become_ready)

    config = options.read_config()
    with instance.locked(options.paths):
        journal = EventLog(options.paths if options.log else None, echo, options.debug)
        try:
            asyncio.run(serve())
        except Exception as error:
            journal.echo = False
            expected = isinstance(error, Failure | OSError)
            journal.note("ERROR", str(error) if expected else traceback.format_exc())
            raise


class Service:
    def __init__(self, options: Options, config: Config, journal: EventLog) -> None:
        self.options = options
        self.config = config
        self.journal = journal
        self.systemd = Systemd()
        self.started = time.time()
        self.profiling: Profiling | None = None
        self._pins = Pins(options.paths)
        self._stopping = asyncio.Event()
        self._restarting = False
        self._configuring = asyncio.Lock()
        self.filtering = Filtering(options.paths, journal, self._pins.folder)
        self.jailing = Jailing(options.paths, journal, self.filtering, self._pins.folder)
        self.flooding = Flooding(options.paths.state, journal, self.filtering)
        self.inspecting = Inspecting(journal, self.filtering)
        self.trial = Trial(options.paths.state, lambda: self._in_background(self._roll_back()))
        self._background: set[asyncio.Task[None]] = set()
        self.history = History(options.paths.events)
        self.forwarder = Forwarder(options.paths.root, journal.repeated_warning)
        self.subscriptions = Subscriptions()
        journal.listeners += [self.history.note, self.forwarder.note, self.subscriptions.note]
        self._peer_bans = PeerBans(self.filtering, journal)
        self._api = Api(self)
        self._metrics = MetricsServer(self._api.status, journal.counts)

    def require_profiling(self) -> Profiling:
        if not self.profiling:
            raise Failure("profiling is switched off; run ebph-admin set profiles.enabled true")
        return self.profiling

    async def run(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._log_exception)
        loop.add_signal_handler(signal.SIGTERM, self.request_stop)
        loop.add_signal_handler(signal.SIGINT, self.request_stop)
        loop.add_signal_handler(signal.SIGUSR2, self.request_stop, True)
        loop.add_signal_handler(signal.SIGHUP, self._reload_on_signal)
        server = Server(self._api.methods(), self._api.audit, self.journal, self.subscriptions)
        await self._start(server)
        on_ready()
        self.systemd.notify("READY=1")
        await self._wait_for_stop()

        self.systemd.notify("STOPPING=1")
        server.close()
        self._metrics.close()
        self.options.paths.socket.unlink(missing_ok=True)
        async with self._configuring:
            self.trial.cancel()
            await self._peer_bans.close()
            await self.jailing.close()
            await self.flooding.close()
            await self.inspecting.close()
            await self.filtering.close()
            if not self._restarting:
                remove_filter(self._pins.folder)
            # If the save fails the pins stay, and with them what has been learned.
            await self._close_profiling()
        if not self._restarting:
            self._pins.remove()
        self.journal.event("stop", "Stopping for a restart" if self._restarting else "Stopped")
        self.forwarder.drain()

    async def _start(self, server: Server) -> None:
        inherited = self._pins.exist()
        self._apply_to_logs(self.config)
        try:
            self._pins.create()
            jails = await self._start_filtering()  # first, since loading profiles can take seconds
            await self._apply(self.config, jails=jails)
            await server.listen(self.options.paths.socket)
        except BaseException:
            await self.jailing.close()
            await self.flooding.close()
            await self.inspecting.close()
            await self.filtering.close()
            if not inherited:
                remove_filter(self._pins.folder)
                self._pins.remove()
            raise
        self.journal.event(
            "start",
            f"ebphd {__version__} started, watching {self.options.scope.describe()}",
            version=__version__,
            **identify(os.getpid(), os.getuid())._asdict(),
        )

    async def _start_filtering(self) -> JailPlan:
        if earlier := self.trial.settings_instead_of(self.config):
            self.journal.event("rollback", ROLLED_BACK, level="WARNING")
            self.config = earlier
        jails = await asyncio.to_thread(load_jails, self.config)
        self.jailing.prepare(jails)
        settings = Settings.from_config(self.config, scopes_of(jails))
        files = self.filtering.kept_files(settings) if earlier else None
        async with self.filtering.changing_to(settings, os.getpid(), files):
            pass
        await self.flooding.follow_settings(self.config["flood.learning_time"])
        await self.filtering.keep_files()
        return jails

    async def _wait_for_stop(self) -> None:
        """The watchdog is fed from the loop, so that a stuck loop starves it."""
        while not self._stopping.is_set():
            try:
                await asyncio.wait_for(self._stopping.wait(), self.systemd.watchdog_interval)
            except TimeoutError:
                self.systemd.notify("WATCHDOG=1")

    def request_stop(self, restarting: bool = False) -> None:
        self._restarting = restarting
        self._stopping.set()

    async def reload(
        self, caller: int | None = None, confirm_within: float | None = None
    ) -> list[str]:
        """Returns the keys that changed. A trial that is under way goes on."""
        config = await asyncio.to_thread(self.options.read_config)
        async with self._configuring:
            old = self.config
            with self.trial.covering(config, (old, self.filtering.ruleset.files), confirm_within):
                await self._apply(config, caller, rereading=True)
            await self._keep_files_unless_on_trial()
            return [key for key in config if config[key] != old[key]]

    async def set(self, key: str, value: Any, caller: int) -> None:
        async with self._configuring:
            await self._apply(await asyncio.to_thread(with_value, self.config, key, value), caller)

    async def confirm(self) -> None:
        async with self._configuring:
            self.trial.confirm()
            await self.filtering.keep_files()

    async def _roll_back(self) -> None:
        while True:
            async with self._configuring:
                if not (earlier := self.trial.overdue()):
                    return
                try:
                    await self._apply(earlier[0], files=earlier[1])
                except Exception as error:  # whatever it is, someone may be locked out
                    self.journal.repeated_warning("rollback", f"Cannot roll back yet: {error}")
                else:
                    self.trial.note_rollback()
                    self.journal.event("rollback", ROLLED_BACK, level="WARNING")
            await asyncio.sleep(1)

    async def _keep_files_unless_on_trial(self) -> None:
        if not self.trial.confirm_by():
            await self.filtering.keep_files()

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def _reload_on_signal(self) -> None:
        async def reload() -> None:
            try:
                changed = await self.reload()
                self.journal.note("INFO", f"Reloaded; changed: {', '.join(changed) or 'nothing'}")
            except Failure as error:
                self.journal.warning(f"Not reloaded: {error}")

        self._in_background(reload())

    async def _apply(
        self,
        config: Config,
        caller: int | None = None,
        rereading: bool = False,
        files: Files | None = None,
        jails: JailPlan | None = None,
    ) -> None:
        """The firewall is verified first and swapped last, so a failure leaves it as it was."""
        if not jails and (rereading or any(config[k] != self.config[k] for k in JAIL_SETTINGS)):
            jails = await asyncio.to_thread(load_jails, config, self.jailing.plan)
        jails = jails or self.jailing.plan
        self.jailing.prepare(jails)
        async with contextlib.AsyncExitStack() as change:
            await change.enter_async_context(self._metrics.moving_to(config["metrics.listen"]))
            settings = Settings.from_config(config, scopes_of(jails))
            if rereading or files is not None or settings != self.filtering.ruleset.settings:
                await change.enter_async_context(
                    self.filtering.changing_to(settings, caller, files)
                )
            await self._apply_to_profiling(config)
        self._apply_to_logs(config)
        self.config = config
        await self.flooding.follow_settings(config["flood.learning_time"])
        await self.inspecting.follow_settings()
        await self.jailing.switch_to(jails, anew=rereading)

    def _apply_to_logs(self, config: Config) -> None:
        self.journal.max_bytes = config["log.max_megabytes"] << 20
        self.journal.keep = config["log.keep"]
        self.forwarder.switch_to(config["log.forward"])
        # Under systemd, standard error goes to the journal too.
        self.journal.echo_events = config["log.forward"] == "none" or not self.systemd.unit

    async def _apply_to_profiling(self, config: Config) -> None:
        if not config["profiles.enabled"]:
            if self.profiling:
                await self._close_profiling()
            elif self.options.save:
                recovery.save_leftovers(self._pins.folder, self.options.paths.state)
            recovery.discard_monitor(self._pins.folder)
        elif self.profiling:
            await self.profiling.reconfigure(config)
        else:
            self.profiling = await Profiling.open(
                self.options, config, self.journal, self._pins.folder
            )
            self.profiling.on_guilty_peer = self._peer_bans.consider
            self.options = dataclasses.replace(self.options, load=True)  # --noload is for the start

    async def _close_profiling(self) -> None:
        profiling, self.profiling = self.profiling, None
        if profiling:
            await profiling.close()

    def _log_exception(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        detail = "".join(traceback.format_exception(error)) if error else context["message"]
        self.journal.repeated_warning(type(error).__name__, f"Internal error: {detail}")
