"""One module in the kernel and inline in a worker, as its work grows: rate, delay and loss."""

import argparse
import hashlib
import json
import os
import random
import statistics
import time
from collections import defaultdict
from typing import NamedTuple

from benchmarks.bench import Bench, bench, require_programs
from benchmarks.testbed import FLOOD_PORT, HOST, Pacer, Testbed, frame

WORK = (0, 64, 256, 1024)  # bytes that the module hashes
PAYLOAD, OFFERED, SECONDS = 1472, 50_000, 1
_PROBE_PORT = FLOOD_PORT + 1
_MODULES = {
    "kernel": """
int inspect(const struct ebph_packet *packet)
{
    u32 hash = 0;
#pragma nounroll
    for (int at = 0; at != WORK; at++)
        hash = (hash * 31 + packet->payload[at]) & 0xffffff;
    return packet->size == 4 || hash == 0xffffff ? EBPH_DROP : EBPH_NEXT;
}
""",
    "inline": """
def inspect(packet):
    hash = 0
    for byte in packet.payload[:WORK]:
        hash = (hash * 31 + byte) & 0xffffff
    return "drop" if packet.size == 4 or hash == 0xffffff else None
""",
}


class Figures(NamedTuple):
    rate: float
    delay: float
    loss: float


class Modules:
    """It fails closed, so that a packet which was delivered was also inspected."""

    def __init__(self, daemon: Bench) -> None:
        self._daemon, self._bed, self._pacer = daemon, Testbed("wan0"), Pacer(daemon.folder)
        self._receiver = self._bed.host.socket(HOST, port=_PROBE_PORT)
        self._receiver.settimeout(10)
        payload = random.Random(1).randbytes(PAYLOAD)
        self._frames = [frame(n, 1000 + n, payload) for n in range(100)]
        self._probe = frame(1, 1, payload, _PROBE_PORT)
        self._write_config([])
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cpus[-1:])  # which the daemon and its children inherit
        with self._bed.host.entered():
            daemon.ebphd("start")
        os.sched_setaffinity(0, cpus[:1])

    def _write_config(self, modules: list[dict[str, object]]) -> None:
        settings = {"profiles": {"enabled": False}, "firewall": {"interfaces": ["wan0"]}}
        signatures = {"signatures": {"modules": modules, "fail_closed": True}}
        self._daemon.paths.config.write_text(json.dumps(settings | signatures))

    def _load(self, path: str, work: int) -> None:
        text = _MODULES[path].replace("WORK", str(work)).encode()
        (file := self._daemon.folder / ("m.c" if path == "kernel" else "m.py")).write_bytes(text)
        digest = hashlib.sha256(text).hexdigest()
        module = {"sid": 1 + work, "file": str(file), "sha256": digest, "proto": "udp"}
        self._write_config([module | {"inline": True}])
        self._daemon.reload()
        for each in (frame(1, 1, b"drop", _PROBE_PORT), self._probe):
            self._bed.sender.send(each)
        assert len(self._receiver.recv(PAYLOAD)) == PAYLOAD, f"the {path} module does not drop"

    def _delay(self) -> float:
        times = []
        for _ in range(500):
            began = time.perf_counter_ns()
            self._bed.sender.send(self._probe)
            self._receiver.recv(PAYLOAD)
            times.append(time.perf_counter_ns() - began)
        return statistics.median(times) / 1000

    def _delivered(self, rate: float) -> float:
        """The packets a second, once the queues have filled."""
        self._pacer.offer(self._bed, self._frames, rate, 0.3)
        before = self._bed.delivered()
        self._pacer.offer(self._bed, self._frames, rate, SECONDS)
        delivered = self._bed.delivered() - before
        time.sleep(0.3)
        return delivered / SECONDS

    def measure(self, path: str, work: int) -> Figures:
        self._load(path, work)
        delay, loss = self._delay(), max(0, 1 - self._delivered(OFFERED) / OFFERED)
        return Figures(self._delivered(0), delay, 100 * loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    require_programs({"ethtool": "ethtool"})
    with bench() as daemon:
        modules, results = Modules(daemon), defaultdict[tuple[str, int], list[Figures]](list)
        for case in [(path, work) for path in _MODULES for work in WORK] * rounds:
            results[case].append(modules.measure(*case))
    print(f"| Module | Bytes hashed | Packets/s | Delay, µs | Loss at {OFFERED:,} a second, % |")
    for (path, work), figures in results.items():
        rate, delay, loss = map(statistics.median, zip(*figures, strict=True))
        print(f"| {path} | {work:,} | {rate:,.0f} | {delay:,.1f} | {loss:.1f} |")


if __name__ == "__main__":
    main()
