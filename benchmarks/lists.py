"""Timed entries and bans beside an nftables set, and the time to load a million of each kind."""

import argparse
import contextlib
import ipaddress
import json
import os
import random
import statistics
import time
from collections.abc import Callable

from benchmarks import filters
from benchmarks.bench import Bench, bench, require_programs
from benchmarks.filters import Ebph, Filter, Load
from benchmarks.firewall import NETFILTER_FLOOR, XDP_FLOOR, Case, set_up, spread
from benchmarks.testbed import Testbed, build_generator, scatter

MILLION = 1_000_000
SIZES = [Load(), Load(5000), Load(50_000), Load(MILLION)]
_BANNED_AT_MOST = 50_000


def _ipv6(number: int) -> str:
    return str(ipaddress.IPv6Address(0x3FFF << 112 | number))


def _kinds(chance: random.Random) -> dict[str, tuple[str, Callable[[int], str]]]:
    """For each kind, its type in nftables and its nth entry. No two entries overlap."""
    sites = [chance.getrandbits(chance.choice([20, 32, 44])) << 64 for _ in range(MILLION // 10)]

    def block(number: int) -> int:
        return 0xF0000000 | (number * 0x9E3779B & 0xFFFFFF) << 4

    return {
        "IPv4 addresses": ("ipv4_addr", scatter),
        "IPv4 prefixes": ("ipv4_addr", lambda n: f"{ipaddress.IPv4Address(block(n))}/{28 + n % 3}"),
        "IPv4 ranges": (
            "ipv4_addr",
            lambda n: "-".join(
                str(ipaddress.IPv4Address(block(n) + end)) for end in (1, 2 + n % 9)
            ),
        ),
        "IPv6 addresses": ("ipv6_addr", lambda _: _ipv6(chance.getrandbits(108))),
        "IPv6 addresses, ten to a /64": (
            "ipv6_addr",
            lambda _: _ipv6(chance.choice(sites) | chance.getrandbits(64)),
        ),
        "IPv6 prefixes": (
            "ipv6_addr",
            lambda n: f"{_ipv6(block(n) % 2**28 << 80)}/{48 + n % 3 * 8}",
        ),
    }


def _seconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    began = time.monotonic()
    action(*arguments, **options)
    return time.monotonic() - began


def loading(new_daemon: Callable[[], Bench]) -> None:
    bed, daemon = Testbed("wan0"), new_daemon()
    add_timed, listed = (
        Ebph(lambda: daemon, by_command=True)(bed, Load(MILLION)),
        daemon.folder / "list",
    )
    plain = json.loads(daemon.paths.config.read_text())

    def load(files: list[str]) -> None:
        firewall = {"interfaces": bed.name, "block_files": files}
        daemon.paths.config.write_text(json.dumps(plain | {"firewall": firewall}))
        assert not daemon.call("reload")["warnings"]

    def by_nftables(type: str, entries: list[str], flags: str) -> float:
        bed.host.run("nft", "flush ruleset")
        body = f"type {type}; {flags} elements = {{{','.join(entries)}}}"
        script = f"table inet bench {{ set listed {{ {body} }}; }}\n"
        return _seconds(bed.host.run, "nft", "-f", "-", input=script)

    print("| A million | ebpH, s | nftables, s |")
    for name, (type, entry) in _kinds(random.Random(1)).items():
        entries = list(map(entry, range(MILLION)))
        listed.write_text("\n".join(entries))
        ours = statistics.median(_seconds(load, [str(listed)]) for _ in range(3))
        assert daemon.status()["firewall"]["entries"]["block"] == MILLION
        theirs = by_nftables(type, entries, "" if "addresses" in name else "flags interval;")
        print(f"| {name} | {ours:.1f} | {theirs:.1f} |", flush=True)
    load([])
    theirs = by_nftables("ipv4_addr", Load(MILLION).sources(), "flags timeout; timeout 1d;")
    print(f"| Timed entries, by `block` | {_seconds(add_timed):.1f} | {theirs:.1f} |")
    daemon.close()
    daemon.ebphd("stop")
    with bed.host.entered():
        print(f"| Timed entries, at the daemon's start | {daemon.ebphd('start'):.1f} | |")


def _banning(new_daemon: Callable[[], Bench]) -> Filter:
    def prepare(bed: Testbed, load: Load) -> Callable[[], object]:
        if not 0 < load.addresses <= _BANNED_AT_MOST:
            raise filters.OutOfReach("")
        daemon = new_daemon()
        (log := daemon.folder / "bench.log").touch()
        jail = {"regex": "from <ADDR>$", "file": str(log), "maxretry": 1, "bantime": "1d"}
        settings = {"profiles": {"enabled": False}, "firewall": {"interfaces": bed.name}}
        daemon.paths.config.write_text(json.dumps(settings | {"jails": {"all": jail}}))
        with bed.host.entered():
            daemon.ebphd("start")

        def fill() -> None:
            log.write_text("".join(f"failure from {each}\n" for each in load.sources()))
            deadline = time.monotonic() + 60
            while daemon.jails()[0]["banned"] < load.addresses:
                assert time.monotonic() < deadline, "the jail does not ban them all"
                time.sleep(0.05)

        return fill

    return prepare


def cost(new_daemon: Callable[[], Bench], rounds: int) -> None:
    generator = build_generator(new_daemon().folder)
    contenders: dict[str, Filter] = {
        XDP_FLOOR: filters.empty_xdp_drop,
        NETFILTER_FLOOR: filters.empty_nftables_drop,
        "ebpH, list file": Ebph(new_daemon),
        "ebpH, timed entries": Ebph(new_daemon, by_command=True),
        "ebpH, a jail's bans": _banning(new_daemon),
        "nftables set": filters.nftables_set,
    }
    floors: dict[bool, Case] = {}
    cases = [c for c in set_up(contenders, SIZES) if any(c.load) or "drops all" in c.filter]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for case in cases:
        floors.setdefault(case.in_xdp, case)
        # As a flood that has lasted some seconds, in which most sources have sent before.
        case.bed.flood(generator, range(case.load.addresses or 1), 8 * case.load.addresses + 64)
    for _ in range(rounds + 1):
        for case in random.sample(cases, len(cases)):
            case.measure_flood(generator)
    print("| Filter | Holding | Its own cost, ns |")
    for case in cases[2:]:
        pairs = zip(case.flood[1:], floors[case.in_xdp].flood[1:], strict=True)
        print(f"| {case.filter} | {case.load} | {spread([a - b for a, b in pairs], 0)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("loading", "cost"))
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    require_programs({"ethtool": "ethtool", "nft": "nftables"})
    with contextlib.ExitStack() as cleanup:
        if arguments.only != "cost":
            loading(lambda: cleanup.enter_context(bench()))
        if arguments.only != "loading":
            cost(lambda: cleanup.enter_context(bench()), arguments.rounds)


if __name__ == "__main__":
    main()
