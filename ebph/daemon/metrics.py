"""Collecting every feature's metrics, and the setting that says where to serve them."""

import contextlib
import ipaddress
import re
from typing import Annotated, ClassVar

from msgspec import Struct

from ebph import __version__
from ebph.config.kinds import about, scalar
from ebph.config.schema import Section
from ebph.daemon.metrics_server import Endpoint, MetricsServer
from ebph.feature import Cause, Context, Feature
from ebph.metrics import counter, gauge, render


def _parse_endpoint(text: str) -> Endpoint | None:
    if text.lower() in ("off", "false"):  # YAML libraries write one for the other.
        return None
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text)
    with contextlib.suppress(ValueError):
        if match and 0 < int(match[3]) < 65536:
            host = (match[1] or match[2]).replace("localhost", "127.0.0.1")
            return Endpoint(str(ipaddress.ip_address(host)), int(match[3]))
    raise ValueError(f'{text!r} is not an address and port, such as 127.0.0.1:9435 or "[::1]:9435"')


class MetricsSettings(Section, frozen=True):
    """The `metrics` section of the settings: where to serve them."""

    prefix: ClassVar[str] = "metrics."
    listen: Annotated[
        Endpoint | None,
        scalar(_parse_endpoint, lambda endpoint: str(endpoint or "off")),
        about("The address and port on which to serve Prometheus metrics."),
    ] = None


class Metrics(Feature[MetricsSettings, Struct]):
    """Serves Prometheus the metrics that each feature makes of its own status."""

    settings = MetricsSettings

    def __init__(self, context: Context) -> None:
        self._context = context
        self._server = MetricsServer(self._page)

    def change(
        self, new: MetricsSettings, cause: Cause
    ) -> contextlib.AbstractAsyncContextManager[None]:
        return self._server.moving_to(new.listen)

    async def _page(self) -> bytes:
        context = self._context
        counts = dict(context.events.counts)
        metrics = [
            gauge("info", "The daemon's version.", {__version__: 1}, "version"),
            gauge("start_time_seconds", "When the daemon started.", round(context.started, 3)),
            counter("events", "Events since the start.", counts, "type", "severity"),
        ]
        for feature in context.features:
            metrics += feature.metrics(await feature.status())
        return render(metrics)

    async def status(self) -> Struct:
        return _NoStatus()

    async def close(self, restarting: bool, save: bool) -> None:
        self._server.close()


class _NoStatus(Struct):
    """An empty status, since the daemon's status says nothing of metrics."""
