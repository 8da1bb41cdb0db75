"""The Simplefail2ban experiment: a UDP server reports 131,068 clients, who are banned for 30 s."""

import argparse
import itertools
import os
import subprocess
import time

from benchmarks.bench import cpu_seconds, require_programs
from benchmarks.jailed import TRANSPORTS, Jailed, jailed

CLIENTS, LIMIT, BAN_SECONDS, PORT = 131_068, 3, 30, 7000
FAMILIES = {"IPv4": "4", "IPv6": "6", "mixed": "46"}


def _start(*command: str) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout and process.stdout.readline()
    return process


def _counts(process: "subprocess.Popen[bytes]") -> list[int]:
    process.terminate()
    return list(map(int, process.communicate()[0].split()))


def run(jail: Jailed, family: str, transport: str, has_reader: bool, cycles: int) -> None:
    # The clients have one core, on which XDP runs too. All else shares the other.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[1:])
    jail.start(maxretry=LIMIT, bantime=f"{BAN_SECONDS}s", ports=PORT, protocol="udp")
    way, seconds = str(TRANSPORTS.get(transport, jail.log)), cycles * BAN_SECONDS
    with jail.testbed.host.entered():
        server = _start(jail.tool, "server", way)
    reader = _start(jail.tool, "reader", way) if has_reader else None
    before = sum(map(cpu_seconds, pids := jail.pids()))
    clients = [jail.tool, "clients", "far", str(seconds), FAMILIES[family]]
    sent = jail.testbed.peer.run("taskset", "-c", str(cores[0]), *clients)
    wanted, unwanted = map(int, sent.split())
    busy = (sum(map(cpu_seconds, pids)) - before) / seconds
    time.sleep(0.5)
    (answered, reported), status = _counts(server), jail.daemon.jails()[0]
    share = status["dropped"] / (unwanted - cycles * CLIENTS * LIMIT)
    unread = f"{reported - _counts(reader)[0]} missed" if reader else "none"
    print(
        f"| {family} | {transport} | {unread} | {(wanted + unwanted) / seconds:,.0f} | {share:.2%}"
        f" | {status['bans']:,} | {wanted - answered} of {wanted:,} | {busy:.1%} |",
        flush=True,
    )
    os.sched_setaffinity(0, cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, action="append")
    parser.add_argument("--transport", choices=["file", *TRANSPORTS], action="append")
    parser.add_argument("--reader", choices=["no", "yes"], action="append")
    parser.add_argument("--cycles", type=int, default=3)
    arguments = parser.parse_args()
    require_programs({"ethtool": "ethtool"})
    print(
        "| Clients | Reports by | Second reader | Packets/s | Dropped | Bans | Wanted lost | CPU |"
    )
    with jailed() as jail:
        for family, transport, reader in itertools.product(
            arguments.family or FAMILIES,
            arguments.transport or ["file", *TRANSPORTS],
            arguments.reader or ["no", "yes"],
        ):
            run(jail, family, transport, reader == "yes", arguments.cycles)


if __name__ == "__main__":
    main()
