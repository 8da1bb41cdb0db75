"""What footprints cost: on a known call, on a known open, in nginx, and in memory.

The conditions take turns within each round, so that the machine's drift cancels.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict

from benchmarks import servers, workloads
from benchmarks.bench import Bench, bench, enter_private_network, require_programs
from benchmarks.conditions import Estimate, empty_hook, percent_in_programs
from benchmarks.memory import kernel_kb, kilobytes, show, show_resident
from ebph.footprints.document import to_document
from ebph.footprints.entries import AccessEntry
from ebph.footprints.footprint import Footprint, Identity

# So many calls that no profile freezes.
_CONFIG = "profiles: {min_stable_calls: 1000000000000}"
_CONDITIONS = ("no hook", "empty hook", "off", "on")
_SERVICES, _ENTRIES = 200, 40


def measure_calls(daemon: Bench, rounds: int) -> None:
    (file := daemon.folder / "srv/www/index.html").parent.mkdir(parents=True)
    file.touch()
    pipes = subprocess.PIPE
    with subprocess.Popen(
        [daemon.load, "serve", file], stdin=pipes, stdout=pipes, bufsize=0
    ) as load:
        os.sched_setaffinity(load.pid, {max(os.sched_getaffinity(0))})

        def nanoseconds(request: bytes) -> float:
            assert load.stdin and load.stdout
            load.stdin.write(request)
            return float(load.stdout.readline())

        times: defaultdict[tuple[str, bytes], list[float]] = defaultdict(list)
        for _ in range(rounds):
            for condition in random.sample(_CONDITIONS, len(_CONDITIONS)):
                daemon.set("footprints.enabled", condition == "on")
                daemon.on() if condition in ("off", "on") else daemon.off()
                with empty_hook() if condition == "empty hook" else contextlib.nullcontext():
                    nanoseconds(b"o")
                    for request in (b"c", b"o"):
                        times[condition, request].append(nanoseconds(request))
        daemon.set("footprints.enabled", True)
        daemon.on()
        assert daemon.footprint(pid=load.pid)["counts"]["read"], "the opens were not seen"

    def added(more: str, less: str, request: bytes) -> Estimate:
        pairs = zip(times[more, request], times[less, request], strict=True)
        return Estimate.of([one - other for one, other in pairs])

    floor, extra = added("empty hook", "no hook", b"c"), added("on", "off", b"c")
    print(f"hooks: {daemon.status()['footprint_hooks']}; nanoseconds, with 95% intervals")
    print(f"a call, with no hook               {statistics.median(times['no hook', b'c']):.0f}")
    print(f"  an empty hook adds               {floor}")
    print(f"  ebphd without footprints adds    {added('off', 'no hook', b'c')}")
    print(f"  footprints add                   {extra}")
    print(f"  which is, in empty hooks         {extra.value / floor.value:.2f}")
    print(f"an open, with no hook              {statistics.median(times['no hook', b'o']):.0f}")
    print(f"  footprints add                   {added('on', 'off', b'o')}")


def measure_nginx(daemon: Bench, rounds: int) -> None:
    """ebphd ignores wrk, but the hooks' first steps in its calls still count against nginx."""
    rules = [{"exe": [sys.executable, shutil.which("wrk")], "mode": "ignore"}]
    daemon.paths.config.write_text(f"programs: {json.dumps(rules)}\n{_CONFIG}")
    daemon.reload()
    shares: dict[bool, list[float]] = {False: [], True: []}
    with servers.running(*workloads.on_core(1), *servers.nginx_command(daemon.folder, False)):
        servers.wait_for_port(servers.NGINX_PORT)
        for _ in range(rounds):
            for is_on, values in shares.items():
                daemon.set("footprints.enabled", is_on)
                values.append(percent_in_programs(daemon, workloads.time_nginx))
    for is_on, values in shares.items():
        what = f"nginx in our programs, footprints {'on' if is_on else 'off'}"
        show(what, statistics.median(values), "%")


def measure_memory(daemon: Bench) -> None:
    """Imports services that have as many entries as a web application has."""
    show_resident(daemon, "idle")
    status = f"/proc/{daemon.status()['pid']}/status"
    documents = []
    for number in range(_SERVICES):
        footprint = Footprint(Identity("unit", name := f"shop{number}.service", name))
        for folder in range(_ENTRIES):
            footprint.add(
                AccessEntry("read", f"/srv/shop{number}/current/folder{folder}", "folder"), 0
            )
        documents.append(to_document(footprint))
    kernel, resident = kernel_kb(), kilobytes(status, "VmRSS")
    for document in documents:
        daemon.import_profile(document)
    grown = {"daemon": kilobytes(status, "VmRSS") - resident, "kernel": kernel_kb() - kernel}
    grown["live copy"] = (
        sum(each.stat().st_blocks for each in daemon.paths.live_footprints.iterdir()) // 2
    )
    for place, size in grown.items():
        show(f"a service of {_ENTRIES} entries: {place}", size / _SERVICES, "KB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    rounds = parser.parse_args().rounds
    require_programs({name: workloads.PACKAGES[name] for name in ("nginx", "wrk")})
    enter_private_network()
    with bench(_CONFIG) as daemon:
        daemon.ebphd("start")
        measure_memory(daemon)
        measure_calls(daemon, rounds)
        measure_nginx(daemon, max(1, rounds // 10))


if __name__ == "__main__":
    main()
