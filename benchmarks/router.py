"""A router's throughput, round trips and UDP loss, under ebpH, nftables and iptables.

Each filter blocks the same sources, and drops new flows to the same ports of the inner network. The
traffic matches none of that. The routers take turns within each round, so that drift cancels.
"""

import argparse
import contextlib
import json
import random
import statistics
from collections import defaultdict
from collections.abc import Callable

from benchmarks.bench import Bench, bench, require_programs
from benchmarks.filters import Load
from benchmarks.firewall import spread
from benchmarks.testbed import FLOOD_PORT, INNER, Pacer, Testbed, frame

LOADS = [Load(), Load(5000), Load(50_000), Load(0, 5000), Load(50_000, 5000)]
STATEFUL = "the same, after a rule that passes established flows"
OFFERED, SECONDS = 100_000, 0.3
_UNLISTED = 2_000_000


def _ports(load: Load) -> list[int]:
    return [port - 1 for port in load.ports()]


def ebph(bed: Testbed, load: Load, is_stateful: bool, daemon: Bench) -> None:
    (listed := daemon.folder / "sources.txt").write_text("\n".join(load.sources()))
    rule = {"action": "drop", "out_interface": "lan0", "state": "new", "proto": "udp"}
    firewall = {
        "interfaces": [bed.name, "lan0"],
        "block_files": [str(listed)] * bool(load.addresses),
        "rules": [{"action": "pass", "state": "established"}] * is_stateful
        + [rule | {"dport": port} for port in _ports(load)],
    }
    daemon.paths.config.write_text(
        json.dumps({"profiles": {"enabled": False}, "firewall": firewall})
    )
    with bed.host.entered():
        daemon.ebphd("start")


def nftables(bed: Testbed, load: Load, is_stateful: bool) -> None:
    """With sets, which is how it is meant to be used."""
    rules = [f"ip saddr {{ {','.join(load.sources())} }} drop"] * bool(load.addresses)
    rules += ["ct state established,related accept"] * is_stateful
    ports = ",".join(map(str, _ports(load)))
    rules += [f"oif lan0 ct state new udp dport {{ {ports} }} drop"] * bool(ports)
    chain = "\n".join(["chain through { type filter hook forward priority 0", *rules, "}"])
    bed.host.run("nft", "-f", "-", input=f"table inet bench {{\n{chain}\n}}\n")


def iptables(bed: Testbed, load: Load, is_stateful: bool) -> None:
    matches = [f"-s {source}" for source in load.sources()]
    new = "-m conntrack --ctstate NEW"
    matches += [f"-o lan0 -p udp --dport {port} {new}" for port in _ports(load)]
    rules = "".join(f"-A FORWARD {match} -j DROP\n" for match in matches)
    first = "-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT\n" * is_stateful
    bed.host.run("iptables-restore", input=f"*filter\n{first}{rules}COMMIT\n")


def udp_loss(bed: Testbed, pacer: Pacer) -> float:
    frames = [frame(_UNLISTED + n, 1000 + n, bytes(18), FLOOD_PORT, INNER) for n in range(1000)]
    pacer.offer(bed, frames, OFFERED, 0.05)
    before = bed.delivered()
    pacer.offer(bed, frames, OFFERED, SECONDS)
    return 100 * max(0, 1 - (bed.delivered() - before) / (OFFERED * SECONDS))


def check_that_it_drops(bed: Testbed, load: Load) -> None:
    """Of a listed source, a listed port and neither, only the last may arrive."""
    port = _ports(load)[-1] if load.port_rules else FLOOD_PORT + 1
    with bed.server.socket(INNER, port=port) as listed, bed.server.socket(INNER, port=9) as other:
        for source, to in [(0, 9)] * bool(load.addresses) + [(_UNLISTED, port), (_UNLISTED, 9)]:
            bed.sender.send(frame(source, 7, source.to_bytes(4), to, INNER))
        other.settimeout(10)
        assert other.recv(4) == _UNLISTED.to_bytes(4), "a listed source got through"
        listed.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            assert listed.recv(4) and not load.port_rules, "a listed port was reached"


def compare(empty: Testbed, full: Testbed, measure: Callable[[Testbed], float], pairs: int) -> str:
    """A difference of 3% takes many more rounds to see."""
    ratios = []
    for pair in range(pairs):
        figures = {bed: measure(bed) for bed in [empty, full][:: 1 if pair % 2 else -1]}
        ratios.append(100 * figures[full] / figures[empty])
    return spread(ratios, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = max(2, parser.parse_args().rounds)
    require_programs(
        {"nft": "nftables"} | {name: name for name in ("ethtool", "iperf3", "iptables")}
    )
    with contextlib.ExitStack() as cleanup:
        pacer = Pacer(cleanup.enter_context(bench()).folder)
        filters: dict[str, Callable[[Testbed, Load, bool], None]] = {
            "ebpH": lambda bed, load, state: ebph(bed, load, state, cleanup.enter_context(bench())),
            "nftables": nftables,
            "iptables": iptables,
        }
        loads = {str(load): load for load in LOADS} | {STATEFUL: LOADS[-1]}
        beds = {(name, load): Testbed("wan0", is_router=True) for name in filters for load in loads}
        for (name, load), bed in beds.items():
            filters[name](bed, loads[load], load == STATEFUL)
            check_that_it_drops(bed, loads[load])
        results: dict[Testbed, list[tuple[float, ...]]] = defaultdict(list)
        for _ in range(rounds):
            for bed in random.sample(list(beds.values()), len(beds)):
                round_trip = bed.round_trip_microseconds()
                gigabits = bed.gigabits(4 if round_trip > 60 else 512)
                results[bed].append((gigabits, 1e6 / round_trip, udp_loss(bed, pacer)))
        print("| Filter | Holding | Gbit/s | TCP_RR, a second | UDP loss, % |")
        for (name, load), bed in beds.items():
            speed, trips, loss = map(statistics.median, zip(*results[bed], strict=True))
            print(f"| {name} | {load} | {speed:.2f} | {trips:,.0f} | {loss:.1f} |")
        print(f"\nebpH as a percentage of itself with nothing, in {10 * rounds} pairs:")
        for load in list(loads)[2:]:
            pair = beds["ebpH", str(Load())], beds["ebpH", load]
            speeds = compare(*pair, lambda bed: bed.gigabits(256), 10 * rounds)
            rates = compare(*pair, lambda bed: 1 / bed.round_trip_microseconds(), 10 * rounds)
            print(f"| {load} | throughput {speeds} | TCP_RR {rates} |")


if __name__ == "__main__":
    main()
