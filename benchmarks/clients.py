"""Who is named and banned for a misuse behind a proxy, and what the tracing adds to a request.

Each try comes from an address of its own, and forges a busy client's in X-Forwarded-For.
"""

import argparse
import contextlib
import http.client
import ipaddress
import json
import os
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, bench, require_programs
from benchmarks.range import proxies, site
from benchmarks.range.crowd import Crowd, busy
from benchmarks.range.host import Unit, private_host, run, until
from benchmarks.range.proxies import Backend
from ebph.events.reader import EventReader
from ebph.events.types import LoggedEvent
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.pins import Pins
from tests.support.namespace import Namespace

_HOST = "10.77.0.1"
_BUSY = [f"10.77.0.{number}" for number in range(10, 30)]
_INTRUDERS = ipaddress.IPv4Network("10.78.0.0/16")
_ORDINARY = ("/page?name=index.html", "/price?name=6*7", "/report?name=sales.csv")
_MISUSES = ("/page?name=../.aws/credentials", "/report?name=sales.csv%3Bid")
_PAUSE = 0.06  # between tries, which keeps them below the daemon's limits on alerts
_SETTINGS = """
response: {on_high: refuse, ban_peer: 1h, max_peer_bans: 10000}
firewall: {interfaces: [wan0]}
"""


class Trial:
    """One daemon, and the network from which all clients come."""

    def __init__(self, daemon: Bench, outside: Namespace) -> None:
        self._daemon = daemon
        self._outside = outside
        self._events = EventReader(daemon.paths.events, from_start=True)
        self._intruders: set[str] = set()  # An alert about one may come in the next trial.
        self._addresses = map(str, _INTRUDERS.hosts())

    def ask(self, port: int, backend: Backend, path: str, source: str, timeout: float = 10) -> int:
        with self._outside.entered(), contextlib.suppress(OSError, http.client.HTTPException):
            line = http.client.HTTPConnection(_HOST, port, timeout, (source, 0))
            with contextlib.closing(line):
                forged = {"X-Forwarded-For": _BUSY[0], "X-Real-IP": _BUSY[1]}
                line.request("GET", path, headers={"Host": backend.name, **forged})
                return line.getresponse().status
        return 0

    @contextlib.contextmanager
    def crowd(self, port: int, backend: Backend, count: int) -> Iterator[list[Any]]:
        paths = _ORDINARY[: 2 + backend.shop.runs_a_shell]

        def choose(chance: random.Random) -> tuple[str, str]:
            return backend.name, chance.choices(paths, (10, 10, 1)[: len(paths)])[0]

        with contextlib.ExitStack() as cleanup:
            with self._outside.entered():
                crowd = Crowd((_HOST, port), _BUSY[:count], choose, 0.04)
                visits = cleanup.enter_context(busy(crowd))
            yield visits

    def _is_dropped(self, port: int, backend: Backend, source: str) -> bool:
        def dropped() -> int:
            return int(self._daemon.status()["firewall"]["dropped"].get("ban", 0))

        before = dropped()
        return not self.ask(port, backend, _ORDINARY[0], source, 0.005) and dropped() > before

    def _until_quiet(self) -> list[LoggedEvent]:
        events: list[LoggedEvent] = []
        while True:
            time.sleep(1.5)
            events += (news := list(self._events.read()))
            if not any(e["type"] == "ban" or e.get("severity") == "high" for e in news):
                return events

    def misuse(self, port: int, backend: Backend, tries: int, others: int) -> Counter[str]:
        intruders = [next(self._addresses) for _ in range(tries)]
        self._intruders.update(intruders)
        misuses = _MISUSES[: 1 + backend.shop.runs_a_shell]
        with self.crowd(port, backend, others) as visits:
            time.sleep(0.5)
            for number, source in enumerate(intruders):
                self.ask(port, backend, misuses[number % len(misuses)], source)
                time.sleep(_PAUSE)
        events = self._until_quiet()
        high = (e["peer"] for e in events if e.get("severity") == "high" and e.get("peer"))
        peers = list(filter(None, high))
        named = {each["address"] for each in peers if each["certain"]}
        suspected = {address for each in peers for address in each.get("suspects", ())}
        banned = {each["address"] for each in events if each["type"] == "ban"}
        for event in events:
            peer = event.get("peer")
            if peer and peer["certain"] and peer["address"] in named - self._intruders:
                print("Wrongly named:", ascii((event["type"], event.get("why"), peer)))
        asked = {f"GET {each.partition('?')[0]}" for each in misuses}
        return Counter(
            tries=tries,
            named=len(named.intersection(intruders)),
            dropped=sum(self._is_dropped(port, backend, a) for a in banned.intersection(intruders)),
            suspected=len((suspected - named).intersection(intruders)),
            with_request=min(tries, sum(each.get("request") in asked for each in peers)),
            others_blamed=len((named | banned) - self._intruders),
            requests=len(visits),
            failed=sum(each.status != 200 for each in visits),
        )


def _hook_nanoseconds(daemon: Bench) -> int:
    """Returns the time spent so far in the hook on system calls, with all that it calls."""
    (pin,) = Pins(daemon.paths).folder.glob("links-*/on_call")
    with libbpf.opened(pin) as link:
        program = libbpf.library().bpf_prog_get_fd_by_id(libbpf.linked_program_id(link))
    text = Path(f"/proc/self/fdinfo/{program}").read_text()
    os.close(program)
    return int(re.findall(r"run_time_ns:\s*(\d+)", text)[0])


def _cost(daemon: Bench, top: Path, port: int, backend: Backend) -> str:
    """Compares the hook's time for each request, since a request's own time varies by more."""

    def cpu() -> int:
        return 1000 * int((top / "cpu.stat").read_text().split()[1])

    hook: dict[bool, list[float]] = {True: [], False: []}
    whole = []
    url = f"http://127.0.0.1:{port}{_ORDINARY[0]}"
    for traces in (True, False) * 15:
        daemon.set("profiles.trace_clients", traces)
        before = _hook_nanoseconds(daemon), cpu()
        printed = run("wrk", "-t1", "-c4", "-d1", "-H", f"Host: {backend.name}", url)
        requests = int(re.findall(r"(\d+) requests in", printed)[0])
        hook[traces].append((_hook_nanoseconds(daemon) - before[0]) / requests)
        whole.append((cpu() - before[1]) / requests)
    added = statistics.median(hook[True]) - statistics.median(hook[False])
    request = statistics.median(whole)
    return f"adds {added / 1000:.2f} µs to {request / 1000:.0f} µs of CPU: {added / request:.2%}"


def _plug(outside: Namespace) -> None:
    run(*f"ip link add name wan0 type veth peer name wan0 netns {outside.path}".split())
    run("ip", "-batch", "-", input=f"address add {_HOST}/24 dev wan0\nlink set wan0 up\n")
    run("ip", "route", "add", _INTRUDERS, "via", "10.77.0.2")
    outside.ip(
        "link set wan0 up",
        *(f"address add {each}/24 dev wan0" for each in ("10.77.0.2", *_BUSY)),
        f"route add local {_INTRUDERS} dev lo",
    )


def _train(trial: Trial, daemon: Bench, units: dict[str, Unit], backends: list[Backend]) -> None:
    for unit in units.values():
        for backend in backends:
            for path in _ORDINARY[: 2 + backend.shop.runs_a_shell] * 10:
                status = trial.ask(unit.port or 0, backend, path, _BUSY[0])
                assert status == 200, (unit.name, backend.name, path, status)
    until(lambda: len(daemon.services()) == len(units) + 3, "the services")
    for row in daemon.services():
        daemon.normalize(service=row["name"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=200)
    parser.add_argument(
        "--others", type=int, default=20, choices=range(len(_BUSY) + 1), metavar="N"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="such as nginx/php")
    parser.add_argument("--cost", action="store_true", help="measure the cost instead; needs wrk")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the counts there")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep compiled code there")
    arguments = parser.parse_args()
    require_programs(site.PACKAGES | proxies.PACKAGES | ({"wrk": "wrk"} if arguments.cost else {}))
    results = {}
    with contextlib.ExitStack() as cleanup:
        output = cleanup.enter_context(arguments.json.open("w")) if arguments.json else None
        daemon = cleanup.enter_context(bench(cache=arguments.cache))
        daemon.paths.config.write_text(_SETTINGS)
        top = cleanup.enter_context(private_host(daemon.folder / "scratch"))
        _plug(outside := Namespace())
        backends, servers = proxies.backends_in(top)
        units = proxies.proxies_in(top, backends)
        daemon.ebphd("start", top)
        for unit in (*servers, *units.values()):
            unit.start()
        _train(trial := Trial(daemon, outside), daemon, units, backends)
        if arguments.cost:
            cleanup.callback(os.close, libbpf.library().bpf_enable_stats(0))
        for name, port, backend in (
            (f"{proxy}/{each.name}", unit.port or 0, each)
            for proxy, unit in units.items()
            for each in backends
            if re.search(arguments.only, f"{proxy}/{each.name}")
        ):
            if arguments.cost:
                print(f"{name:22}{_cost(daemon, top, port, backend)}", flush=True)
                continue
            results[name] = trial.misuse(port, backend, arguments.tries, arguments.others)
            print(
                f"{name:22}", *(f"{k} {n}" for k, n in results[name].items()), sep="  ", flush=True
            )
        if output:
            json.dump(results, output, indent=1)


if __name__ == "__main__":
    main()
