"""The daemon's status as Prometheus metrics. No label comes from a program or a packet."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client.registry import Collector

from ebph.kernel.network.floods import VECTORS

__all__ = ["CONTENT_TYPE", "render"]

Row = dict[str, Any]
_JAIL_COUNTERS = {
    "lines": "Log lines read.",
    "failures": "Failures counted.",
    "bans": "Bans made.",
    "dropped": "Packets that its bans dropped.",
}
_JAIL_LOSSES = ("long_lines", "slow_lines", "evicted", "lost_bans")
_SIGNATURE_LOSSES = ("bytes_past_limit", "lost_copies", "failed_checks", "lost_alerts", "lost_bans")
_ALWAYS_COUNTED = Counter({("anomaly", "low"): 0, ("anomaly", "high"): 0, ("ban", ""): 0})


def _family(kind: Any, name: str, help: str, labels: str, values: Any) -> Metric:
    family: Any = kind(f"ebph_{name}", help, labels=labels.split())
    for key, value in values.items() if labels else [((), values)]:
        family.add_metric([key] if isinstance(key, str) else key, value)
    assert isinstance(family, Metric)
    return family


def _gauge(name: str, help: str, values: Any, labels: str = "") -> Metric:
    return _family(GaugeMetricFamily, name, help, labels, values)


def _counter(name: str, help: str, values: Any, labels: str = "") -> Metric:
    return _family(CounterMetricFamily, name, help, labels, values)


class _Snapshot(Collector):
    def __init__(self, status: Row, events: Mapping[tuple[str, str], int]) -> None:
        self._status = status
        self._events = {**_ALWAYS_COUNTED, **events}

    def collect(self) -> Iterator[Metric]:
        status, firewall = self._status, self._status["firewall"]
        started = datetime.fromisoformat(status["started"]).timestamp()
        yield _gauge("info", "The daemon's version.", {status["version"]: 1}, "version")
        yield _gauge("start_time_seconds", "When the daemon started.", started)
        yield _gauge("monitoring", "Whether system calls are watched.", status["monitoring"])
        yield _counter("calls", "System calls seen.", status["calls"])
        yield _gauge("processes", "Processes watched.", status["processes"])
        yield _gauge("threads", "Threads watched.", status["threads"])
        yield _gauge("held_processes", "Processes that a delay holds.", status["held"])
        yield _gauge("profiles", "Profiles by status.", status["profiles_by_status"], "status")
        yield _counter("evicted_profiles", "Profiles evicted for room.", status["evicted"])
        yield _counter("events", "Events since the start.", self._events, "type severity")
        losses = {k[5:]: v for k, v in (status | firewall).items() if k.startswith("lost_")}
        yield _counter("lost", "What was lost for lack of room or time.", losses, "what")
        yield from _firewall(firewall)
        yield from _floods(status["flood"]) if status["flood"] else ()
        yield from _signatures(status["signatures"]) if status["signatures"] else ()
        yield from _jails(status["jails"], status["reports"])


def _firewall(firewall: Row) -> Iterator[Metric]:
    packets = {
        (verdict, reason): count
        for verdict, name in (("pass", "passed"), ("drop", "dropped"))
        for reason, count in firewall[name].items()
    }
    yield _counter("packets", "Packets by verdict and reason.", packets, "verdict reason")
    yield _gauge("list_entries", "Entries of the address lists.", firewall["entries"], "list")
    yield _gauge("rules", "Packet rules.", firewall["rules"])
    modes = Counter(each["mode"] or "none" for each in firewall["interfaces"])
    by_mode = {mode: modes[mode] for mode in ("native", "generic", "none")}
    yield _gauge("interfaces", "Interfaces by the mode of their filter.", by_mode, "mode")


def _floods(flood: Row) -> Iterator[Metric]:
    attacks, rates = dict.fromkeys(VECTORS, 0), dict.fromkeys(VECTORS, 0)
    for attack in flood["attacks"]:
        attacks[attack["vector"]] += 1
        rates[attack["vector"]] += attack["packets_per_second"]
    yield _gauge("floods", "Floods under way.", attacks, "vector")
    yield _gauge("flood_packets_per_second", "Their rate.", rates, "vector")
    sizes = {name: flood[name] for name in ("gray", "blocked")}
    yield _gauge("flood_sources", "Sources listed for flooding.", sizes, "list")


def _signatures(chains: Row) -> Iterator[Metric]:
    states = {"in_force": chains["signatures"], "skipped": chains["skipped"]}
    yield _gauge("signatures", "Signatures by state.", states, "state")
    yield _gauge("signature_workers", "Workers that run.", sum(map(bool, chains["workers"])))
    stages = {name: chains[name] for name in ("selected", "copied", "examined")}
    yield _counter("signature_packets", "Packets by how far they came.", stages, "stage")
    losses = {name: chains[name] for name in _SIGNATURE_LOSSES}
    yield _counter("signature_lost", "What was not inspected or not reported.", losses, "what")


def _jails(jails: list[Row], reports: Row | None) -> Iterator[Metric]:
    def by_jail(field: str) -> Row:
        return {jail["name"]: jail[field] for jail in jails}

    running = {name: state == "running" for name, state in by_jail("state").items()}
    yield _gauge("jail_running", "Whether the jail has a source to read.", running, "jail")
    yield _gauge("jail_banned", "Bans in force.", by_jail("banned"), "jail")
    for field, help in _JAIL_COUNTERS.items():
        yield _counter(f"jail_{field}", help, by_jail(field), "jail")
    losses = {(jail["name"], what): jail[what] for jail in jails for what in _JAIL_LOSSES}
    yield _counter("jail_lost", "What a jail skipped or had no room for.", losses, "jail what")
    if reports:
        attached = {role: reports[role] for role in ("writers", "readers")}
        outcomes = {name: count for name, count in reports.items() if name not in attached}
        yield _gauge("report_clients", "Who is attached to the reporting API.", attached, "role")
        yield _counter("reports", "Reports by what became of them.", outcomes, "outcome")


def render(status: Row, events: Mapping[tuple[str, str], int]) -> bytes:
    return generate_latest(_Snapshot(status, events))
