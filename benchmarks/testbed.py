"""Two network namespaces on a veth pair, with no other link, and the loads between them."""

import ctypes
import json
import os
import socket
import statistics
import struct
import subprocess
import time
from pathlib import Path

from benchmarks.bench import compile_c
from ebph.kernel.loader import libbpf
from tests.support.namespace import Namespace

HOST, PEER = "10.77.0.1", "10.77.0.2"
FLOOD_PORT = 60_000
HOST_MAC = "02:00:00:00:00:01"
_SO_MEMINFO, _SOL_PACKET, _PACKET_QDISC_BYPASS = 55, 263, 20


def scatter(number: int) -> str:
    """The nth of the addresses that are spread over the reserved 240.0.0.0/4."""
    number = number * 0x9E3779B & 0xFFFFFFF
    number ^= number >> 13
    return socket.inet_ntoa((0xF0000000 | number * 0x5BD1E99 & 0xFFFFFFF).to_bytes(4))


def build_generator(folder: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(compile_c("flood.c", folder / "flood.so", "-shared", "-fPIC")))


class Testbed:
    def __init__(self, name: str) -> None:
        """`name` is that of the host's interface."""
        self.name, self.host, self.peer = name, Namespace(), Namespace()
        self.host.ip(
            f"link add {name} address {HOST_MAC} type veth peer name far netns {self.peer.path}",
            f"address add {HOST}/24 dev {name}",
            f"link set {name} up",
        )
        self.peer.ip(f"address add {PEER}/24 dev far", "link set far up")
        self.host.ip(f"route add default via {PEER}")
        # As from a wire, whatever the filter: in frames of the MTU, polled by the receiver.
        self.peer.run("ethtool", "-K", "far", "tso", "off", "gso", "off")
        self.host.run("ethtool", "-K", name, "gro", "on")
        with self.host.entered():
            self._sink = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            self._devices = os.open("/proc/thread-self/net/dev", os.O_RDONLY)
        self._sink.bind((HOST, FLOOD_PORT))
        with self.peer.entered():
            self.sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.sender.bind(("far", 0))
        self.sender.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)

    def delivered(self) -> int:
        """How many datagrams found the sink's buffer full, which nothing ever empties."""
        meminfo = self._sink.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36)
        return int(struct.unpack("9I", meminfo)[8])

    def _received(self) -> int:
        table = os.pread(self._devices, 1 << 16, 0).decode()
        return int(table.partition(f"{self.name}:")[2].split()[1])

    def flood(
        self, generator: ctypes.CDLL, sources: range, packets: int, syn: bool = False
    ) -> tuple[float, float]:
        """The nanoseconds that one core takes to make and receive a packet, and the share that
        was delivered."""
        protocol = socket.IPPROTO_TCP if syn else socket.IPPROTO_UDP
        header = struct.pack("!BBHIBBH4x", 0x45, 0, 46, 0, 64, protocol, 0) + socket.inet_aton(HOST)
        rest = struct.pack("!8xBBH10x", 0x50, 2, 1024) if syn else struct.pack("!H20x", 26)
        link = bytes.fromhex(HOST_MAC.replace(":", "") + "0200000000020800")
        frame = link + header + struct.pack("!HH", 40000, FLOOD_PORT) + rest
        delivered, received, began = self.delivered(), self._received(), time.perf_counter_ns()
        sent = generator.flood(self.sender.fileno(), frame, sources.start, len(sources), packets)
        while self._received() < received + sent:  # a slow filter leaves a queue behind
            os.sched_yield()
        elapsed = time.perf_counter_ns() - began
        return elapsed / sent, (self.delivered() - delivered) / sent

    def open_program(self) -> int:
        """The XDP program on the host's interface."""
        link = self.host.link(self.name)
        return int(libbpf.library().bpf_prog_get_fd_by_id(link["xdp"]["prog"]["id"]))

    def gigabits(self, megabytes: int) -> float:
        client_cpu, server_cpu = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
        command = ["iperf3", "--server", "--one-off", "--forceflush", f"-A{server_cpu}"]
        with self.host.entered():
            server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        with server:
            assert server.stdout
            server.stdout.readline()
            report = self.peer.run(
                "iperf3", "-c", HOST, "-n", f"{megabytes}M", "--json", f"-A{client_cpu}"
            )
            server.communicate()
        return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 1e9

    def round_trip_microseconds(self, requests: int = 1000) -> float:
        """Both ends are in this thread, so no wake-up is in it."""
        with self.host.entered():
            listener = socket.create_server((HOST, 5202))
        with self.peer.entered():
            client = socket.create_connection((HOST, 5202))
        with listener, client, listener.accept()[0] as server:
            times = []
            for _ in range(requests):
                began = time.perf_counter_ns()
                client.send(b"?")
                server.send(server.recv(1))
                client.recv(1)
                times.append(time.perf_counter_ns() - began)
        return statistics.median(times) / 1000
