"""Signatures in the kernel, in a worker and in iptables: throughput, delay and loss."""

import argparse
import json
import os
import random
import socket
import statistics
import string
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.bench import Bench, bench, require_programs
from benchmarks.testbed import FLOOD_PORT, HOST, PEER, Pacer, Testbed, frame, scatter
from ebph.kernel.loader import libbpf

SIZES = (0, 1, 50, 200, 2000)
PAYLOAD, PATTERN, FRAMES = 1472, 12, 1000
OFFERED, SECONDS = 100_000, 0.5
ALPHABETS = {"text": (string.ascii_letters + string.digits).encode(), "binary": bytes(range(256))}
_PROBE_PORT = FLOOD_PORT + 1
_PORTS = f"{FLOOD_PORT}:{_PROBE_PORT}"


class Case(NamedTuple):
    """Every signature is in the traffic's chain, and none matches. A header signature names a
    source and its port. In the worker each is a pcre, for one source or for every packet."""

    kind: str
    path: str
    size: int

    def rule(self, number: int, pattern: bytes) -> str:
        source, sport = scatter(number), 1000 + 2 * number
        if self.path == "iptables":
            payload = f"-m string --algo bm --hex-string |{pattern.hex()}|"
            test = payload if self.kind == "payload" else f"-s {source} --sport {sport}"
            return f"-A INPUT -p udp --dport {_PORTS} {test} -j DROP"
        sender = "any any" if self.kind == "payload" else f"{source} any"
        test = f'content:"|{pattern.hex()}|";'
        if self.path == "worker":
            test = 'pcre:"/' + "".join(rf"\x{byte:02x}" for byte in pattern) + '/";'
        elif self.kind == "header":
            sender, test = f"{source} {sport}", ""
        return f"drop udp {sender} -> {HOST} {_PORTS} ({test} sid:{number};)"


class Inspection:
    def __init__(self, daemon: Bench) -> None:
        self.daemon, self._ours, self._theirs = daemon, Testbed("wan0"), Testbed("wan1")
        self._pacer = Pacer(daemon.folder)
        self._write_config([])
        with self._ours.host.entered():
            daemon.ebphd("start")
        self._cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(daemon.status()["pid"], self._cpus[-1:])
        os.sched_setaffinity(0, self._cpus[:1])
        self.use("text")

    def use(self, alphabet: str) -> None:
        source = random.Random(1)
        self._patterns, self._payloads = (
            [bytes(source.choices(ALPHABETS[alphabet], k=length)) for _ in range(count)]
            for length, count in ((PATTERN, max(SIZES)), (PAYLOAD, FRAMES))
        )

    def _write_config(self, rules: Sequence[str]) -> None:
        path = self.daemon.folder / "bench.rules"
        path.write_text("\n".join(rules))
        settings = {"profiles": {"enabled": False}, "firewall": {"interfaces": ["wan0"]}}
        signatures = {"signatures": {"files": [str(path)] if rules else []}}
        self.daemon.paths.config.write_text(json.dumps(settings | signatures))

    def load(self, case: Case) -> Testbed:
        rules = [case.rule(n, pattern) for n, pattern in enumerate(self._patterns[: case.size], 1)]
        if case.path == "iptables":
            script = "\n".join(["*filter", *rules, "COMMIT\n"])
            self._theirs.host.run("iptables-restore", input=script)
            return self._theirs
        self._write_config(rules)
        self.daemon.reload()
        for worker in self._totals().get("workers", ()):
            os.sched_setaffinity(worker, self._cpus[-1:])
        return self._ours

    def frames(self, case: Case, length: int = PAYLOAD, dport: int = FLOOD_PORT) -> list[bytes]:
        """From each signature's source in turn, with the port of its neighbour."""
        numbers = (n * 37 % max(1, case.size) + 1 for n in range(FRAMES))
        return [
            frame(number, 1002 + 2 * number, payload[:length], dport)
            for number, payload in zip(numbers, self._payloads, strict=True)
        ]

    def crafted(self, case: Case) -> list[bytes]:
        """As many patterns as fit, with each byte wrong in a bit that the scan does not see."""
        alike = [bytes(byte ^ 0x80 for byte in pattern) for pattern in self._patterns[: case.size]]
        return [frame(1, 1, (b"".join(alike) * PAYLOAD)[:PAYLOAD])]

    def _totals(self) -> dict[str, Any]:
        return self.daemon.status()["signatures"] or {}

    def _run(self, case: Case, testbed: Testbed, rate: int) -> float:
        """The packets a second that were both delivered and inspected."""
        frames, in_worker = self.frames(case), case.path == "worker" and case.size

        def offer(seconds: float) -> None:
            self._pacer.offer(testbed, frames, rate, seconds)

        def inspected() -> int:
            if not in_worker:
                return testbed.delivered()
            totals = self._totals()
            return int(totals["copied"] - totals["lost_copies"])

        offer(0.1)  # fills the sink's buffer, and the worker's ring if it is going to be full
        before = inspected()
        seconds = SECONDS * (6 if in_worker else 1)  # so that what the ring holds hardly counts
        offer(seconds)
        return (inspected() - before) / seconds

    def _delay(self, case: Case, testbed: Testbed) -> float:
        """From a send to the receipt, in one thread."""
        with testbed.host.entered(), socket.socket(type=socket.SOCK_DGRAM) as receiver:
            receiver.bind((HOST, _PROBE_PORT))
            receiver.settimeout(10)
            times = []
            for each in self.frames(case, dport=_PROBE_PORT)[:200]:
                began = time.perf_counter_ns()
                testbed.sender.send(each)
                receiver.recv(PAYLOAD)
                times.append(time.perf_counter_ns() - began)
        return statistics.median(times) / 1000

    def _check_that_it_detects(self, case: Case, testbed: Testbed) -> None:
        payload = self._payloads[0][:-PATTERN] + self._patterns[case.size - 1]

        def matched() -> int:
            if case.path != "iptables":
                return sum(row["matched"] for row in self.daemon.signatures())
            rules = testbed.host.run("iptables", "-vxnL", "INPUT").splitlines()[2:]
            return sum(int(rule.split()[0]) for rule in rules)

        before, deadline = matched(), time.monotonic() + 10
        testbed.sender.send(frame(case.size, 1000 + 2 * case.size, payload))
        while matched() == before:
            assert time.monotonic() < deadline, f"{case} does not detect its last signature"

    def measure(self, case: Case) -> tuple[float, float, float]:
        testbed = self.load(case)
        if case.size:
            self._check_that_it_detects(case, testbed)
        delay = self._delay(case, testbed)
        loss = max(0, 1 - self._run(case, testbed, OFFERED) / OFFERED)
        rate = self._run(case, testbed, 0)
        self.load(case._replace(size=0))
        return rate, delay, loss

    def program(self) -> int:
        return self._ours.open_program()


def live(inspection: Inspection, rounds: int) -> None:
    paths = ("kernel", "worker", "iptables")
    cases = [Case(kind, path, n) for kind in ("header", "payload") for path in paths for n in SIZES]
    results: dict[Case, list[tuple[float, float, float]]] = defaultdict(list)
    for _ in range(rounds):
        for case in cases:
            results[case].append(inspection.measure(case))
    print("| Signatures | Path | Number | Packets/s | Delay, µs | Loss, % | ns a payload byte |")
    medians = {c: list(map(statistics.median, zip(*results[c], strict=True))) for c in cases}
    for case, (rate, delay, loss) in medians.items():
        # A worker has a core of its own, so none of its time is the generator's.
        base = 0 if case.path == "worker" else 1e9 / medians[case._replace(size=0)][0]
        per_byte = f"{(1e9 / rate - base) / PAYLOAD:,.1f}" * (case.size and case.kind == "payload")
        cells = [*case, f"{rate:,.0f}", f"{delay:,.1f}", f"{100 * loss:.1f}", per_byte]
        print("|", " | ".join(map(str, cells)), "|")
    ours = Case("payload", "kernel", 200)
    for one, other in ((ours, ours._replace(path="iptables")), (ours._replace(size=2000), ours)):
        ratios = sorted(a[0] / b[0] for a, b in zip(results[one], results[other], strict=True))
        print(f"{one} over {other}, by round:", *(f"{ratio:.2f}" for ratio in ratios))


def _nanoseconds(program: int, frames: Sequence[bytes], repeat: int = 1) -> float:
    return statistics.mean(libbpf.time_on_packet(program, each, repeat) for each in frames)


def programs(inspection: Inspection, rounds: int) -> None:
    """The nanoseconds in the kernel's programs alone, over that of a filter with no signatures."""
    print("| Patterns | Number | Other port | Other host | 18 B | Crafted | 1,472 B | A byte |")
    inspection.load(Case("payload", "kernel", 0))
    without = inspection.program()
    for alphabet in ALPHABETS:
        inspection.use(alphabet)
        for case in (Case("payload", "kernel", size) for size in SIZES[1:]):
            inspection.load(case)
            program, added = inspection.program(), []
            for frames, repeat in (
                ([frame(1, 1, bytes(PAYLOAD), dport=9)], 100_000),
                ([frame(1, 1, bytes(PAYLOAD), dst=PEER)], 100_000),
                (inspection.frames(case, 18), 1),
                (inspection.crafted(case), 100),
                (inspection.frames(case), 1),
            ):
                turns = (
                    _nanoseconds(program, frames, repeat) - _nanoseconds(without, frames, repeat)
                    for _ in range(10 * rounds)
                )
                added.append(statistics.median(turns))
            cells = [alphabet, case.size, *(f"{each:,.0f}" for each in added)]
            print("|", " | ".join(map(str, cells)), f"| {added[-1] / PAYLOAD:.1f} |")
    inspection.use("text")


def main() -> None:
    parts = {part.__name__: part for part in (programs, live)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    require_programs({"ethtool": "ethtool", "iptables": "iptables"})
    with bench() as daemon:
        inspection = Inspection(daemon)
        for name in arguments.only or parts:
            parts[name](inspection, arguments.rounds)


if __name__ == "__main__":
    main()
