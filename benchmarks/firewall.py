"""The firewall beside its peers: the cost of a drop, and of the traffic that is let through.

Every filter and size has namespaces of its own. They are all set up first, and then take turns
within each round, so that the machine's drift cancels.
"""

import argparse
import contextlib
import ctypes
import os
import random
import statistics
import time
from dataclasses import dataclass, field

from benchmarks import filters
from benchmarks.bench import Bench, bench, require_programs
from benchmarks.filters import Ebph, Filter, Load, OutOfReach
from benchmarks.testbed import Testbed, build_generator

LOADS = [Load(), Load(5000), Load(50_000), Load(1_000_000), Load(0, 5000), Load(50_000, 5000)]
XDP_FLOOR, NETFILTER_FLOOR = FLOORS = ("XDP that drops all", "nftables that drops all")
_TOOLS = {"ethtool": "ethtool", "iperf3": "iperf3", "ipset": "ipset", "iptables": "iptables"}
_TOOLS |= {"nft": "nftables", "xdp-filter": "xdp-tools"}
_FLOOD_NANOSECONDS = 4e7


@dataclass
class Case:
    filter: str
    load: Load
    bed: Testbed
    load_seconds: float
    flood: list[float] = field(default_factory=list)
    gigabits: list[float] = field(default_factory=list)
    round_trips: list[float] = field(default_factory=list)

    @property
    def in_xdp(self) -> bool:
        return self.filter.lower().startswith(("ebph", "xdp"))

    def measure_flood(self, generator: ctypes.CDLL) -> None:
        # The cost of a list depends on where the match is, so for iptables that is at the end.
        listed = self.load.addresses or 1_000_000
        sources = range(listed - 64 if self.filter == "iptables" else 0, listed)
        packets = max(64, int(_FLOOD_NANOSECONDS / min(self.flood))) if self.flood else 1024
        self.bed.flood(generator, sources, packets)  # warms the caches, as a lasting flood would
        nanoseconds, delivered = self.bed.flood(generator, sources, packets)
        if any(self.load) or self.filter in FLOORS:
            assert delivered == 0, f"{self.filter} let the flood in"
        else:
            assert delivered > 0.5, f"the flood does not reach the host past {self.filter}"
        self.flood.append(nanoseconds)

    def measure_permitted(self) -> None:
        self.round_trips.append(self.bed.round_trip_microseconds())
        self.gigabits.append(self.bed.gigabits(4 if self.round_trips[0] > 40 else 512))


def set_up(contenders: dict[str, Filter], loads: list[Load] = LOADS) -> list[Case]:
    cases: list[Case] = []
    for name, prepare in contenders.items():
        for load in loads:
            if all(load) and name != "ebpH":
                continue
            bed = Testbed("wan0")
            try:
                fill = prepare(bed, load)
            except OutOfReach as reason:
                if str(reason):
                    print(f"{name}, {load}: {reason}")
                continue
            began = time.monotonic()
            fill()
            cases.append(Case(name, load, bed, time.monotonic() - began))
    return cases


def spread(values: list[float], digits: int) -> str:
    if not values:
        return "-"
    low, middle, high = statistics.quantiles(values)
    return f"{middle:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def report(cases: list[Case]) -> None:
    floors = {case.filter: case for case in cases if case.filter in FLOORS}
    print("\nMedians, with quartiles. The filter's own cost is what it adds to dropping all there.")
    print("| Filter | Holding | Load, s | Mpps | ns a packet | Its own | Gbit/s | Round trip, us |")
    for case in cases:
        floor = floors[XDP_FLOOR if case.in_xdp else NETFILTER_FLOOR]
        costs = case.flood[1:]
        added = [ours - least for ours, least in zip(costs, floor.flood[1:], strict=True)]
        cells = [case.filter, case.load, f"{case.load_seconds:.2f}"]
        cells += [f"{1000 / statistics.median(costs):.3g}", spread(costs, 0), spread(added, 1)]
        cells += [spread(case.gigabits, 2), spread(case.round_trips, 1)]
        print("|", " | ".join(map(str, cells)), "|")


def compare_throughput(cases: list[Case], pairs: int) -> None:
    """A difference of 3% takes many more rounds to see."""
    empty, full = (c.bed for c in cases if c.filter == "ebpH" and c.load in (LOADS[0], LOADS[-1]))
    ratios = []
    for pair in range(pairs):
        speeds = {bed: bed.gigabits(256) for bed in [empty, full][:: 1 if pair % 2 else -1]}
        ratios.append(100 * speeds[full] / speeds[empty])
    print(f"\nebpH's throughput with {LOADS[-1]}, as a share of that with nothing,")
    print(f"in {pairs} pairs: {spread(ratios, 1)} percent")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = max(2, parser.parse_args().rounds)
    require_programs(_TOOLS)

    with contextlib.ExitStack() as cleanup:
        generator = build_generator(cleanup.enter_context(bench()).folder)

        def new_daemon() -> Bench:
            return cleanup.enter_context(bench())

        cases = set_up(
            {
                XDP_FLOOR: filters.empty_xdp_drop,
                NETFILTER_FLOOR: filters.empty_nftables_drop,
                "no filter": filters.no_filter,
                "ebpH": Ebph(new_daemon),
                "xdp-filter": filters.xdp_filter,
                "nftables set": filters.nftables_set,
                "ipset": filters.ipset,
                "iptables": filters.iptables,
            }
        )
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(cpus)})
        for _ in range(10 * rounds + 1):  # the first only sizes the rest
            for case in random.sample(cases, len(cases)):
                case.measure_flood(generator)
        os.sched_setaffinity(0, cpus)
        for _ in range(rounds):
            for case in cases:
                if case.filter not in FLOORS:
                    case.measure_permitted()
        report(cases)
        compare_throughput(cases, 8 * rounds)


if __name__ == "__main__":
    main()
