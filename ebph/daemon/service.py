"""The daemon's life, from taking its lock to removing its pins."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ebph import __version__, _procfs, _stalls
from ebph._background import Background
from ebph._errors import Failure, explain_os_error
from ebph._options import Options
from ebph._watchdog import give_up_if_stuck
from ebph.bans.owner import Bans
from ebph.config.schema import Config
from ebph.daemon import instance
from ebph.daemon.api import Api
from ebph.daemon.features import FEATURES, read_config
from ebph.daemon.logs import Logs
from ebph.daemon.reloading import Reloader
from ebph.daemon.server import Server
from ebph.daemon.systemd import Systemd
from ebph.events.history import History
from ebph.events.log import EventLog
from ebph.events.types import Started, Stopped
from ebph.feature import Context
from ebph.kernel.loader.pins import Pins

_MOST_THREADS = 32  # A few slow commands must leave some for `status`.
_FULL_COLLECTION_AFTER = 300  # partial ones. In a flood of bans, each stops every thread for 0.2 s.
_TURN_OF_A_THREAD = 0.001  # The loop may wait so long after each of its system calls.


def _shorten_pauses() -> None:
    sys.setswitchinterval(_TURN_OF_A_THREAD)
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_AFTER)


def run(options: Options, flags: list[str], echo: bool, on_ready: Callable[[], None]) -> None:
    def become_ready() -> None:
        try:
            instance.remember_arguments(options.paths, flags)
        except OSError as error:
            events.warning(f"A restart needs the flags again: {explain_os_error(error)}")
        on_ready()

    async def serve() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        await Service(options, config, events, unlock).run(become_ready)

    config = read_config(options)
    with instance.locked(options.paths) as unlock:
        events = EventLog(options.paths if options.log else None, echo, options.debug)
        try:
            asyncio.run(serve())
        except Exception as error:
            events.echo = False
            expected = isinstance(error, Failure | OSError)
            events.note("ERROR", str(error) if expected else traceback.format_exc())
            raise
        finally:
            events.close()


class Service:
    """Makes each feature, starts them all, serves the socket, and closes them again."""

    def __init__(
        self, options: Options, config: Config, events: EventLog, unlock: Callable[[], None]
    ) -> None:
        paths = options.paths
        self._unlock = unlock
        self._events = events
        self._systemd = Systemd()
        self._pins = Pins(paths)
        self._background = Background("daemon")
        self._stopping = asyncio.Event()
        self._restarting = False
        self._context = context = Context(
            options,
            paths,
            self._pins.folder,
            events,
            History(paths.events, paths.high_alerts),
            Bans(paths.root, events),
            started=time.time(),
            systemd_unit=self._systemd.unit,
        )
        for feature in FEATURES:
            context.features.append(feature(context))
        self._logs = context.feature(Logs)
        self._reloader = Reloader(context, config, self._background)
        api = Api(context, self._reloader, self._request_stop)
        self._server = Server(api.methods(), api.audit, events, self._logs.subscriptions)

    async def run(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._log_exception)
        loop.add_signal_handler(signal.SIGTERM, self._request_stop)
        loop.add_signal_handler(signal.SIGINT, self._request_stop)
        loop.add_signal_handler(signal.SIGUSR2, self._request_stop, True)
        loop.add_signal_handler(signal.SIGHUP, lambda: self._background.spawn(self._reload()))

        await self._start()
        await self._events.written()
        on_ready()
        _stalls.mark_as_loop()
        _shorten_pauses()
        self._systemd.notify("READY=1")
        await self._wait_for_stop()

        self._systemd.notify("STOPPING=1")
        give_up_if_stuck(self._context.paths.state, self._abandon)
        self._server.close()
        self._context.paths.socket.unlink(missing_ok=True)
        await self._close(self._restarting, save=True)
        self._events.write(Stopped(), "Stopping for a restart" if self._restarting else "Stopped")
        self._logs.forwarder.drain()

    async def _start(self) -> None:
        inherited = self._pins.exist()
        try:
            self._pins.create()
            await self._reloader.start()
            await self._server.listen(self._context.paths.socket)
        except BaseException:
            await self._close(restarting=inherited, save=False)
            raise
        pid, scope = os.getpid(), self._context.options.describe_scope()
        started = Started(__version__, pid, os.getuid(), _procfs.login_uid(pid))
        self._events.write(started, f"ebphd {__version__} started, watching {scope}")

    async def _close(self, restarting: bool, save: bool) -> None:
        """Closes every feature. If one cannot save, the pins stay, with what has been learned."""
        async with self._reloader.lock:
            self._reloader.trial.cancel()
            await self._context.bans.close()
            async with contextlib.AsyncExitStack() as steps:
                for feature in reversed(self._context.features):
                    steps.push_async_callback(feature.finish)
                for feature in self._context.features:
                    steps.push_async_callback(feature.close, restarting, save)
        if not restarting:
            self._pins.remove()

    def _abandon(self, reason: str) -> None:
        """Runs in another thread, since the loop may be stuck."""
        for feature in FEATURES:
            feature.release(self._pins.folder)
        self._events.warning(f"Stopping without saving, since {reason}")
        self._events.close()
        self._unlock()

    async def _wait_for_stop(self) -> None:
        """Waits for a stop, and feeds the watchdog from the loop, so a stuck loop starves it."""
        while not self._stopping.is_set():
            try:
                await asyncio.wait_for(self._stopping.wait(), self._systemd.watchdog_interval)
            except TimeoutError:
                self._systemd.notify("WATCHDOG=1")

    def _request_stop(self, restarting: bool = False) -> None:
        self._restarting = restarting
        self._stopping.set()

    async def _reload(self) -> None:
        try:
            changed = await self._reloader.reload()
            self._events.note("INFO", f"Reloaded; changed: {', '.join(changed) or 'nothing'}")
        except Failure as error:
            self._events.warning(f"Not reloaded: {error}")

    def _log_exception(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        detail = "".join(traceback.format_exception(error)) if error else context["message"]
        self._events.repeated_warning(type(error).__name__, f"Internal error: {detail}")
