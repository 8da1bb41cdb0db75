"""The daemon's life, from taking its lock to removing its pins."""

import asyncio
import dataclasses
import os
import signal
import time
import traceback
from collections.abc import Callable
from typing import Any

from ebph import __version__
from ebph._errors import Failure
from ebph.daemon import instance, recovery
from ebph.daemon.api import Api
from ebph.daemon.config import Config
from ebph.daemon.journal import Journal
from ebph.daemon.options import Options
from ebph.daemon.profiling import Profiling
from ebph.daemon.server import Server, identify
from ebph.daemon.systemd import Systemd
from ebph.kernel.pins import Pins


def run(options: Options, flags: list[str], echo: bool, on_ready: Callable[[], None]) -> None:
    def become_ready() -> None:
        instance.remember_arguments(options.paths, flags)
        on_ready()

    config = options.read_config()
    with instance.locked(options.paths):
        journal = Journal(options.paths if options.log else None, echo, options.debug)
        try:
            asyncio.run(Service(options, config, journal).run(become_ready))
        except Exception as error:
            journal.echo = False
            expected = isinstance(error, Failure | OSError)
            journal.note("ERROR", str(error) if expected else traceback.format_exc())
            raise


class Service:
    def __init__(self, options: Options, config: Config, journal: Journal) -> None:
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
        self._reloads: set[asyncio.Task[None]] = set()

    async def run(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._log_exception)
        loop.add_signal_handler(signal.SIGTERM, self.request_stop)
        loop.add_signal_handler(signal.SIGINT, self.request_stop)
        loop.add_signal_handler(signal.SIGUSR2, self.request_stop, True)
        loop.add_signal_handler(signal.SIGHUP, self._reload_on_signal)
        api = Api(self)
        server = Server(api.methods(), api.audit, self.journal)
        await self._start(server)
        on_ready()
        self.systemd.notify("READY=1")
        await self._wait_for_stop()

        self.systemd.notify("STOPPING=1")
        server.close()
        self.options.paths.socket.unlink(missing_ok=True)
        async with self._configuring:
            # If the save fails the pins stay, and with them what has been learned.
            await self._close_profiling()
        if not self._restarting:
            self._pins.remove()
        self.journal.event("stop", "Stopping for a restart" if self._restarting else "Stopped")

    async def _start(self, server: Server) -> None:
        inherited = self._pins.exist()
        try:
            self._pins.create()
            await self._apply(self.config)
            await server.listen(self.options.paths.socket)
        except BaseException:
            if not inherited:
                self._pins.remove()
            raise
        self.journal.event(
            "start",
            f"ebphd {__version__} started, watching {self.options.scope.describe()}",
            version=__version__,
            **identify(os.getpid(), os.getuid())._asdict(),
        )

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

    async def reload(self) -> list[str]:
        config = await asyncio.to_thread(self.options.read_config)
        return await self.change_config(lambda _: config)

    def _reload_on_signal(self) -> None:
        async def reload() -> None:
            try:
                changed = await self.reload()
                self.journal.note("INFO", f"Reloaded; changed: {', '.join(changed) or 'nothing'}")
            except Failure as error:
                self.journal.warning(f"Not reloaded: {error}")

        task = asyncio.create_task(reload())
        self._reloads.add(task)
        task.add_done_callback(self._reloads.discard)

    async def change_config(self, change: Callable[[Config], Config]) -> list[str]:
        """Returns the keys that changed."""
        async with self._configuring:
            old, new = self.config, change(self.config)
            await self._apply(new)
            return [key for key in new if new[key] != old[key]]

    async def _apply(self, config: Config) -> None:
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
            self.options = dataclasses.replace(self.options, load=True)  # --noload is for the start
        self.journal.max_bytes = config["log.max_megabytes"] << 20
        self.journal.keep = config["log.keep"]
        self.config = config

    async def _close_profiling(self) -> None:
        profiling, self.profiling = self.profiling, None
        if profiling:
            await profiling.close()

    def _log_exception(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        detail = "".join(traceback.format_exception(error)) if error else context["message"]
        self.journal.repeated_warning(type(error).__name__, f"Internal error: {detail}")
