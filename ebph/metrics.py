"""Metrics, as a feature states them. No label may come from a program or a packet."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from msgspec import Struct

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# One number; or numbers by the value of one label, or by those of several.
_Values = float | Mapping[str, float] | Mapping[tuple[str, str], float]


class Metric(NamedTuple):
    """A family of samples. Features may each add samples to a family of one name."""

    type: Literal["counter", "gauge"]
    name: str  # without ebph_ and _total
    help: str
    labels: tuple[str, ...]
    values: _Values


def gauge(name: str, help: str, values: _Values, *labels: str) -> Metric:
    return Metric("gauge", name, help, labels, values)


def counter(name: str, help: str, values: _Values, *labels: str) -> Metric:
    return Metric("counter", name, help, labels, values)


def losses(status: Struct) -> Metric:
    """Returns the status's `lost_` fields, as samples of the one family for all that is lost."""
    lost = (name for name in status.__struct_fields__ if name.startswith("lost_"))
    values: dict[str, float] = {name.removeprefix("lost_"): getattr(status, name) for name in lost}
    return counter("lost", "What was lost for lack of room or time.", values, "what")


def render(metrics: Iterable[Metric]) -> bytes:
    """Returns the page that Prometheus scrapes, which is of the type CONTENT_TYPE."""
    # A daemon that serves no metrics is spared this library's memory.
    from prometheus_client import core, generate_latest

    types = {"counter": core.CounterMetricFamily, "gauge": core.GaugeMetricFamily}
    families: dict[str, Any] = {}
    for type, name, help, labels, values in metrics:
        family = families.setdefault(name, types[type](f"ebph_{name}", help, labels=labels))
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            family.add_metric([key] if isinstance(key, str) else key, value)
    return generate_latest(SimpleNamespace(collect=families.values))
