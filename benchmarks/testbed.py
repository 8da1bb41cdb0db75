"""Two network namespaces on a veth pair, with no other link, and the loads between them."""

import ctypes
import json
import os
import socket
import statistics
import struct
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import compile_c
from ebph.kernel.loader import libbpf
from tests.support.namespace import Namespace

HOST, PEER = "10.77.0.1", "10.77.0.2"
FLOOD_PORT = 60_000
GATEWAY, INNER = "10.78.0.1", "10.78.0.2"
HOST_MAC = "02:00:00:00:00:01"
_SO_MEMINFO, _SOL_PACKET, _PACKET_QDISC_BYPASS = 55, 263, 20


def scatter(number: int) -> str:
    """The nth of the addresses that are spread over the reserved 240.0.0.0/4."""
    number = number * 0x9E3779B & 0xFFFFFFF
    number ^= number >> 13
    return socket.inet_ntoa((0xF0000000 | number * 0x5BD1E99 & 0xFFFFFFF).to_bytes(4))


def build_generator(folder: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(compile_c("flood.c", folder / "flood.so", "-shared", "-fPIC")))


def frame(
    source: int, sport: int, payload: bytes, dport: int = FLOOD_PORT, dst: str = HOST
) -> bytes:
    """A UDP datagram from the scattered address with this number."""
    addresses = socket.inet_aton(scatter(source)) + socket.inet_aton(dst)
    start = struct.pack("!BBHIBB", 0x45, 0, 28 + len(payload), 0, 64, socket.IPPROTO_UDP)
    checksum = 0xFFFF - sum(struct.unpack("!9H", start + addresses)) % 0xFFFF
    link = bytes.fromhex(HOST_MAC.replace(":", "") + "0200000000020800")
    udp = struct.pack("!HHHH", sport, dport, 8 + len(payload), 0)
    return link + start + checksum.to_bytes(2) + addresses + udp + payload


class Pacer:
    """Sends frames of one size round and round."""

    def __init__(self, folder: Path) -> None:
        library = compile_c("offer.c", folder / "offer.so", "-shared", "-fPIC")
        self._offer = ctypes.CDLL(str(library)).offer
        self._offer.restype = ctypes.c_long

    def offer(self, bed: "Testbed", frames: Sequence[bytes], rate: float, seconds: float) -> int:
        """Returns how many were sent. A rate of 0 is as fast as can be."""
        arguments = (b"".join(frames), len(frames), len(frames[0]))
        times = (ctypes.c_double(rate), ctypes.c_double(seconds))
        return int(self._offer(bed.sender.fileno(), *arguments, *times))


class Testbed:
    def __init__(self, name: str, is_router: bool = False) -> None:
        """`name` is that of the host's interface. A router's loads end in a third namespace."""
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
        self.server, self.target = (self._add_inner(), INNER) if is_router else (self.host, HOST)
        with self.host.entered():
            self._devices = os.open("/proc/thread-self/net/dev", os.O_RDONLY)
        self._sink = self.server.socket(self.target, port=FLOOD_PORT)
        with self.peer.entered():
            self.sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.sender.bind(("far", 0))
        self.sender.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)

    def _add_inner(self) -> Namespace:
        inner = Namespace()
        self.host.run("sysctl", "-qw", "net.ipv4.ip_forward=1")
        self.host.ip(
            f"link add lan0 type veth peer name far netns {inner.path}",
            f"address add {GATEWAY}/24 dev lan0",
            "link set lan0 up",
        )
        self.host.run("ethtool", "-K", "lan0", "gro", "on")
        inner.ip(
            f"address add {INNER}/24 dev far", "link set far up", f"route add default via {GATEWAY}"
        )
        self.peer.ip(f"route add {INNER} via {HOST}")
        return inner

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
        with self.server.entered():
            server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        with server:
            assert server.stdout
            server.stdout.readline()
            report = self.peer.run(
                "iperf3", "-c", self.target, "-n", f"{megabytes}M", "--json", f"-A{client_cpu}"
            )
            server.communicate()
        return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 1e9

    def round_trip_microseconds(self, requests: int = 1000) -> float:
        """Both ends are in this thread, so no wake-up is in it."""
        with self.server.entered():
            listener = socket.create_server((self.target, 5202))
        with self.peer.entered():
            client = socket.create_connection((self.target, 5202))
        with listener, client, listener.accept()[0] as server:
            times = []
            for _ in range(requests):
                began = time.perf_counter_ns()
                client.send(b"?")
                server.send(server.recv(1))
                client.recv(1)
                times.append(time.perf_counter_ns() - began)
        return statistics.median(times) / 1000
