"""Flood detection: the first drop, a packet's cost, spreading, memory, and work under fire."""

import argparse
import asyncio
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, bench, require_programs
from benchmarks.memory import kilobytes, show
from benchmarks.testbed import FLOOD_PORT, HOST, PEER, Testbed, build_generator
from ebph.kernel.loader import libbpf
from ebph.kernel.network.floods import SPREADINGS, VECTORS

SOURCES = range(1, 10_000_001)
ROUNDS, PACKETS = 7, 100_000
CLIENTS, LOOKUPS, LOAD_SECONDS = 1000, 500, 14
WANTED, _MARKER = 20_000, b"this packet is wanted"
ON = {"enabled": True}
NO_LIMITS = ON | {f"{name}_limit": "never" for name in (*VECTORS, "source")}


class Floods:
    def __init__(self, daemon: Bench) -> None:
        self.daemon, self.testbed = daemon, Testbed("wan0")
        self._generator = build_generator(daemon.folder)

    def start(self, flood: dict[str, Any]) -> None:
        self.daemon.close()
        self.daemon.ebphd("stop")
        settings = {"profiles": {"enabled": False}, "firewall": {"interfaces": ["wan0"]}}
        self.daemon.paths.config.write_text(json.dumps(settings | {"flood": flood}))
        with self.testbed.host.entered():
            self.daemon.ebphd("start")

    def send(
        self, packets: int, sources: range = SOURCES, syn: bool = False
    ) -> tuple[float, float]:
        return self.testbed.flood(self._generator, sources, packets, syn)

    def program_account(self) -> tuple[int, int]:
        """The kernel's count of the filter's nanoseconds and runs."""
        descriptor = self.testbed.open_program()
        fields = dict(
            re.findall(r"(\w+):\t(\w+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
        )
        os.close(descriptor)
        return int(fields["run_time_ns"]), int(fields["run_cnt"])


def first_drop(floods: Floods) -> None:
    floods.start(ON)
    floods.send(500)  # fills the sink's buffer
    times = []
    for _ in range(5):
        time.sleep(3.5)
        began = time.perf_counter()
        while floods.send(64)[1] > 0.9:
            pass
        times.append((time.perf_counter() - began) * 1000)
    show("first drop of a forged UDP flood, slowest of 5", max(times), "ms")


def cost(floods: Floods) -> None:
    cases: dict[str, tuple[dict[str, Any], bool]] = {
        "detection off": ({}, False),
        "at rest, unasked packets": (NO_LIMITS, False),
        "under a UDP flood": (ON, False),
        "under a SYN flood": (ON, True),
    }
    accounting = libbpf.checked(libbpf.library().bpf_enable_stats(0), "count programs' time")

    def nanoseconds(load: Any, *arguments: Any) -> float:
        before = floods.program_account()
        load(*arguments)
        after = floods.program_account()
        return (after[0] - before[0]) / (after[1] - before[1])

    for name, (settings, syn) in cases.items():
        floods.start(settings)
        costs = [nanoseconds(floods.send, PACKETS, SOURCES, syn) for _ in range(ROUNDS)]
        show(name, statistics.median(costs), "ns")
        if settings is not ON:
            costs = [nanoseconds(floods.testbed.gigabits, 100) for _ in range(ROUNDS)]
            show("  a download", statistics.median(costs), "ns")
    os.close(accounting)


def _busy_ticks() -> list[int]:
    rows = re.findall(r"^cpu\d+ (.*)", Path("/proc/stat").read_text(), re.MULTILINE)
    return [sum(int(row.split()[field]) for field in (0, 1, 2, 5, 6)) for row in rows]


def spreading(floods: Floods) -> None:
    cores = sorted(os.sched_getaffinity(0))
    for policy in (None, *SPREADINGS):
        floods.start(NO_LIMITS | ({"spread_over": cores, "spread_by": policy} if policy else {}))
        os.sched_setaffinity(0, cores[:1])
        before, (_, delivered) = _busy_ticks(), floods.send(10 * PACKETS)
        tick = 1e9 / os.sysconf("SC_CLK_TCK") / (10 * PACKETS * delivered)
        costs = " / ".join(
            f"{(b - a) * tick:.0f}" for a, b in zip(before, _busy_ticks(), strict=True)
        )
        print(f"{policy or 'no spreading':14} ns on each core: {costs}; delivered {delivered:.0%}")
        os.sched_setaffinity(0, cores)


def memory(floods: Floods) -> None:
    floods.start(ON)
    pid = floods.daemon.status()["pid"]
    for when in ("before", f"after {len(SOURCES)} sources"):
        texts = [path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir()]
        maps = {
            found[2]: int(found[1])
            for t in texts
            if (found := re.search(r"memlock:\t(\d+)\nmap_id:\t(\d+)", t))
        }
        show(f"the filter's maps, {when}", sum(maps.values()) / 2**20, "MB")
        show(f"ebphd resident, {when}", kilobytes(f"/proc/{pid}/status", "VmRSS") / 1024, "MB")
        for syn in (False, True) if when == "before" else ():
            floods.send(len(SOURCES) // 2, SOURCES, syn)


@contextlib.contextmanager
def _both_floods(floods: Floods) -> Iterator[None]:
    is_over, rates = threading.Event(), list[float]()

    def send() -> None:
        deadline = time.monotonic() + 2 * LOAD_SECONDS
        while not is_over.is_set() and time.monotonic() < deadline:
            rates.extend(1e9 / floods.send(2048, SOURCES, syn)[0] for syn in (False, True))

    sender = threading.Thread(target=send)
    sender.start()
    time.sleep(0.5)
    try:
        yield
    finally:
        is_over.set()
        sender.join()
        show("  flood", statistics.harmonic_mean(rates), "packets/s")


async def _connect(testbed: Testbed, number: int) -> float | None:
    """Each client has an address of its own, so that none gains from another's proof."""
    await asyncio.sleep(number * (LOAD_SECONDS - 4) / CLIENTS)
    with testbed.peer.entered():
        client = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    loop, began = asyncio.get_running_loop(), time.monotonic()
    with client, contextlib.suppress(OSError):
        client.bind((f"10.78.{number // 250}.{1 + number % 250}", 0))
        async with asyncio.timeout(3):
            await loop.sock_connect(client, (HOST, FLOOD_PORT))
            await loop.sock_sendall(client, b"?")
            return time.monotonic() - began if await loop.sock_recv(client, 1) else None
    return None


async def _look_up(testbed: Testbed, resolver: socket.socket, number: int) -> bool:
    await asyncio.sleep(number * (LOAD_SECONDS - 4) / LOOKUPS)
    with testbed.host.entered():
        asker = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    loop = asyncio.get_running_loop()
    with asker, contextlib.suppress(OSError):
        async with asyncio.timeout(1):
            asker.sendto(b"question", (PEER, 53))
            resolver.sendto(b"answer", resolver.recvfrom(99)[1])
            return bool(await loop.sock_recv(asker, 99))
    return False


async def _real_work(floods: Floods) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(await reader.read(1))

    testbed = floods.testbed
    with testbed.host.entered():
        server = await asyncio.start_server(answer, HOST, FLOOD_PORT, backlog=511)
    with testbed.peer.entered():
        resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind((PEER, 53))
    resolver.settimeout(1)
    with contextlib.closing(server), resolver, _both_floods(floods):
        connecting = asyncio.gather(*(_connect(testbed, n) for n in range(CLIENTS)))
        answered = await asyncio.gather(*(_look_up(testbed, resolver, n) for n in range(LOOKUPS)))
        times = [each for each in await connecting if each is not None]
    show(f"  of {CLIENTS} new clients, served within 3 s", len(times))
    show("  their median wait", statistics.median(times or [0]) * 1000, "ms")
    show(
        "  their 99th percentile",
        max(sorted(times)[: len(times) * 99 // 100], default=0) * 1000,
        "ms",
    )
    show(f"  of {LOOKUPS} look-ups, answered", sum(answered))


def _download(floods: Floods) -> None:
    """It is open before the floods begin."""
    with floods.testbed.peer.entered():
        listener = socket.create_server((PEER, 0))
    with floods.testbed.host.entered():
        receiver = socket.create_connection(listener.getsockname(), timeout=5)
    with listener, receiver, listener.accept()[0] as sender, _both_floods(floods):
        received, began = 0, time.monotonic()
        sender.setblocking(False)
        while time.monotonic() < began + 3:
            with contextlib.suppress(BlockingIOError):
                sender.send(bytes(1 << 18))
            received += len(receiver.recv(1 << 20))
    show("  the open download", received * 8 / 3e6, "Mbit/s")


def _syns_taken(floods: Floods) -> int:
    """By a counter of nftables, which it adds the first time."""
    host = floods.testbed.host
    if "seen" not in host.run("nft", "list tables"):
        chain = "chain syns { type filter hook input priority 0; tcp flags syn / syn,ack counter; }"
        host.run("nft", f"table inet seen {{ {chain}; }}")
    return int(host.run("nft", "list table inet seen").split("packets")[1].split()[0])


def live(floods: Floods) -> None:
    floods.testbed.peer.ip("route add local 10.78.0.0/16 dev lo")
    floods.testbed.peer.run("ethtool", "-K", "far", "gro", "on")  # or it gets nothing from XDP
    for name, settings, cookies in (
        ("ebpH", ON, 1),
        ("ebpH, with no cookies to be had", ON, 0),
        ("ebpH, with answer_syns off", ON | {"answer_syns": False}, 1),
        ("no protection", {}, 1),
        ("no protection, and no SYN cookies", {}, 0),
    ):
        floods.start(settings)
        with floods.testbed.host.entered():
            Path("/proc/sys/net/ipv4/tcp_syncookies").write_text(str(cookies))
        print(name)
        syns = _syns_taken(floods)
        asyncio.run(_real_work(floods))
        show("  SYNs that reached the stack", _syns_taken(floods) - syns)
        _download(floods)


def _captured(floods: Floods, decodes: bool) -> int:
    """The wanted packets are of a flow that the host has opened. The tool has a core of its own."""
    bed, file, cpus = floods.testbed, floods.daemon.folder / "seen", sorted(os.sched_getaffinity(0))
    invocation = ["tcpdump", "-n", "-i", bed.name, *(["-vv"] if decodes else ["-w", "-"])]
    os.sched_setaffinity(0, cpus[-1:])
    with bed.host.entered(), file.open("wb") as output:
        tool = subprocess.Popen(invocation, stdout=output, stderr=subprocess.PIPE, text=True)
    os.sched_setaffinity(0, cpus[:1])
    with tool, bed.host.socket(HOST) as receiver, bed.peer.socket(PEER, port=5001) as sender:
        assert tool.stderr and "listening" in tool.stderr.readline()
        receiver.sendto(b"?", sender.getsockname())
        with _both_floods(floods):
            for number in range(WANTED):
                sender.sendto(_MARKER.ljust(1000), receiver.getsockname())
                if number % 10 == 0:
                    time.sleep(0.001)
        time.sleep(2)
        tool.terminate()
        tool.communicate()
    os.sched_setaffinity(0, cpus)
    return file.read_bytes().count(f"{PEER}.5001 >".encode() if decodes else _MARKER)


def behind(floods: Floods) -> None:
    for name, settings in (("behind ebpH", ON), ("with no protection", {})):
        floods.start(settings)
        for decodes in (False, True):
            print(f"tcpdump {'-vv' if decodes else '-w'}, {name}")
            show(f"  of {WANTED} wanted packets, captured", _captured(floods, decodes))


def main() -> None:
    parts = {part.__name__: part for part in (first_drop, cost, spreading, memory, live, behind)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    require_programs(
        {"nft": "nftables"} | {name: name for name in ("ethtool", "iperf3", "tcpdump")}
    )
    with bench() as daemon:
        floods = Floods(daemon)
        for name in arguments.only or parts:
            parts[name](floods)


if __name__ == "__main__":
    main()
