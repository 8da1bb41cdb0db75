"""The daemon's own methods of the socket API, and the log of commands. See docs/api.md."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from ebph import __version__, _lookups, _stalls
from ebph._errors import BadInput
from ebph._text import decode
from ebph._times import SECOND, read_duration, rfc3339
from ebph.daemon.features import SCHEMA
from ebph.daemon.reloading import Reloader
from ebph.daemon.results import Confirmed, DaemonStatus, Reloaded, Stopping
from ebph.events.types import CommandGiven
from ebph.feature import CALLER, Caller, Context, Feature, Method

_LONGEST_LOGGED_VALUE = 1000
_LONGEST_TRIAL = 86400
_STATUS_SECONDS, _PROBE_SECONDS = 0.1, 0.3


class Api:
    """Joins the features' methods, statuses and warnings with those about settings."""

    def __init__(
        self, context: Context, reloader: Reloader, request_stop: Callable[[bool], None]
    ) -> None:
        self._context = context
        self._reloader = reloader
        self._request_stop = request_stop
        self._asking: dict[object, asyncio.Future[msgspec.Struct]] = {}
        self._latest: dict[object, msgspec.Struct] = {}

    def methods(self) -> Iterator[Method]:
        for reading in (self.status, self.get):
            yield Method(reading.__name__, reading)
        for changing in (self.set, self.reload, self.confirm, self.stop):
            yield Method(changing.__name__, changing, changes=True)
        for feature in self._context.features:
            yield from feature.methods()

    def audit(
        self, caller: Caller, method: str, params: Mapping[str, object], error: str | None
    ) -> None:
        shown = {
            ascii(name)[1:-1][:100]: _loggable(value)
            for name, value in list(params.items())[:10]
            if name == "value" or (value not in (None, False) and name != "profile")
        }
        words = " ".join([method, *(f"{name}={value}" for name, value in shown.items())])
        login = "none" if caller.login_uid is None else caller.login_uid
        self._context.events.write(
            CommandGiven(method, shown, error, *caller),
            f"Command from PID {caller.pid}, login uid {login}: {words}"
            + (f" failed: {error}" if error else ""),
        )

    async def _status_of(self, feature: Feature[Any, Any]) -> msgspec.Struct:
        """Returns an earlier status if the feature is waiting for a disk that hangs."""
        asking = self._asking.get(feature)
        if not asking or asking.done() or not _stalls.stalls():
            asking = self._asking[feature] = asyncio.ensure_future(feature.status())
        while not (await asyncio.wait([asking], timeout=_STATUS_SECONDS))[0]:
            try:
                state = self._context.paths.state
                await asyncio.to_thread(_lookups.require_writable, state, _PROBE_SECONDS)
            except _stalls.Stalled:
                if feature in self._latest:
                    return self._latest[feature]
        status = self._latest[feature] = asking.result()
        return status

    async def status(self) -> dict[str, object]:
        context, trial = self._context, self._reloader.trial
        parts: dict[object, msgspec.Struct] = {}
        for is_sum in (False, True):
            asked = [each for each in context.features if each.status_sums_up_others == is_sum]
            parts.update(
                zip(asked, await asyncio.gather(*map(self._status_of, asked)), strict=True)
            )
        own = DaemonStatus(
            running=True,
            version=__version__,
            pid=os.getpid(),
            started=rfc3339(context.started),
            scope=context.options.describe_scope(),
            systemd_unit=context.systemd_unit,
            confirm_by=trial.confirm_by(),
            rolled_back=trial.rolled_back,
        )
        fields = map(msgspec.structs.asdict, (own, *(parts[each] for each in context.features)))
        return {name: value for part in fields for name, value in part.items()}

    async def reload(self, confirm_within: str | None = None) -> Reloaded:
        window = None if confirm_within is None else read_duration(confirm_within) / SECOND
        if window is not None and not 0 < window <= _LONGEST_TRIAL:
            raise BadInput("the time to confirm in must be over 0 and at most 1d")
        file = self._context.options.config_file or self._context.paths.config
        return Reloaded(
            changed=await self._reloader.reload(CALLER.get().pid, window),
            file=decode(bytes(file)) if await asyncio.to_thread(file.exists) else None,
            warnings=[each for feature in self._context.features for each in feature.warnings()],
            confirm_by=self._reloader.trial.confirm_by(),
        )

    async def confirm(self) -> Confirmed:
        await self._reloader.confirm()
        return Confirmed(True)

    async def get(self, key: str | None = None) -> object:
        return SCHEMA.show(self._reloader.config, key)

    async def set(self, key: str, value: object) -> object:
        await self._reloader.set(key, value, CALLER.get().pid)
        return await self.get(key)

    async def stop(self, restarting: bool = False) -> Stopping:
        self._request_stop(restarting)
        return Stopping(os.getpid())


def _loggable(value: object) -> bool | int | str:
    if isinstance(value, bool | int):
        return value
    return str(value)[:_LONGEST_LOGGED_VALUE].encode(errors="backslashreplace").decode()
