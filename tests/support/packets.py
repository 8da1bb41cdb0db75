"""Building packets and captures, and running packets through the real filter."""

import ipaddress
import json
import struct

from ebph.daemon.features import SCHEMA
from ebph.kernel.loader import libbpf
from ebph.replay.captures import Captured
from ebph.replay.packets import PacketReplay, ReplayConfig

TCP, UDP, ICMP, ICMP6 = 6, 17, 1, 58
FIN, SYN, RST, ACK = 1, 2, 4, 16
HOP_BY_HOP, ROUTING, FRAGMENT, AH, DESTINATION_OPTIONS = 0, 43, 44, 51, 60
# This host, and somebody else, in each family.
US = {4: "203.0.113.1", 6: "2001:db8:1::1"}
THEM = {4: "198.51.100.7", 6: "2001:db8:2::7"}


def tcp(dport, sport=40000, flags=SYN, seq=1, ack=0, options=b"", data=b""):
    fields = (sport, dport, seq, ack, 20 + len(options) << 2, flags, 1024, 0, 0)
    return TCP, struct.pack("!HHIIBBHHH", *fields) + options + data


def udp(dport, sport=40000, data=b"data"):
    return UDP, struct.pack("!HHHH", sport, dport, 8 + len(data), 0) + data


def icmp(version, type, data=b"", id=0):
    return ICMP if version == 4 else ICMP6, struct.pack("!BBHHH", type, 0, 0, id, 0) + data


def behind(headers, inner):
    """Puts IPv6 extension headers in front."""
    for kind in reversed(headers):
        size = 24 if kind == AH else 16
        inner = kind, bytes([inner[0], 4 if kind == AH else 1]).ljust(size, b"\0") + inner[1]
    return inner


def ip(src, dst, inner, *, offset=0, more=False, id=1, options=b"", hops=64, length=None):
    protocol, body = inner
    addresses = ipaddress.ip_address(src).packed + ipaddress.ip_address(dst).packed
    if len(addresses) == 32:
        if offset or more:
            body = struct.pack("!BBHI", protocol, 0, offset | more, id) + body
            protocol = FRAGMENT
        length = len(body) if length is None else length
        return struct.pack("!IHBB", 6 << 28, length, protocol, hops) + addresses + body
    size = 20 + len(options)
    length = size + len(body) if length is None else length
    fields = (0x40 | size // 4, 0, length, id, more << 13 | offset // 8, hops, protocol)
    total = sum(
        struct.unpack(f"!{size // 2 - 1}H", struct.pack("!BBHHHBB", *fields) + addresses + options)
    )
    return struct.pack("!BBHHHBBH", *fields, 0xFFFF - total % 0xFFFF) + addresses + options + body


def checksummed(src, dst, inner):
    """A packet whose TCP checksum is right, so that a listener takes it."""
    protocol, body = inner
    if protocol == TCP:
        words = ipaddress.ip_address(src).packed + ipaddress.ip_address(dst).packed + body
        total = int.from_bytes(words + bytes(len(words) % 2)) + TCP + len(body)
        body = body[:16] + (-total % 0xFFFF).to_bytes(2) + body[18:]
    return ip(src, dst, (protocol, body))


def ethernet(packet, tags=(), type=None, to=b"\xff" * 6):
    type = type or (0x86DD if packet[0] >> 4 == 6 else 0x0800)
    stack = b"".join(struct.pack("!HH", tag, 5) for tag in tags)
    return to + b"\x02\0\0\0\0\x01" + stack + struct.pack("!H", type) + packet


def inbound(version, inner, **options):
    return ethernet(ip(THEM[version], US[version], inner, **options))


def outbound(version, inner, **options):
    return ethernet(ip(US[version], THEM[version], inner, **options))


def sent_by(source, inner=None):
    return ethernet(ip(source, US[ipaddress.ip_address(source).version], inner or udp(9)))


def pcap(records, link_type=1, order="<", ticks=10**6):
    """A record is a time in ticks and the data."""
    magic = 0xA1B2C3D4 if ticks == 10**6 else 0xA1B23C4D
    return struct.pack(f"{order}IHHIIII", magic, 2, 4, 0, 0, 65535, link_type) + b"".join(
        struct.pack(f"{order}IIII", *divmod(time, ticks), len(data), len(data)) + data
        for time, data in records
    )


def pcapng(records, interfaces=((1, 6),), order="<"):
    """An interface is a link type and a resolution. A record starts with its interface."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack(f"{order}I", len(body) + 12)
        return struct.pack(f"{order}I", kind) + length + body + length

    blocks = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for link_type, resolution in interfaces:
        fields = struct.pack(f"{order}HHIHHB3xI", link_type, 0, 0, 9, 1, resolution, 0)
        blocks += [block(1, fields), block(0xBAD, b"unknown")]
    for interface, time, data in records:
        fields = (interface, *divmod(time, 1 << 32), len(data), len(data))
        blocks.append(block(6, struct.pack(f"{order}5I", *fields) + data))
    return b"".join(blocks)


def settings_of(section):
    others = {key: section.get(key) for key in ("flood", "signatures")}
    firewall = {key: value for key, value in section.items() if key not in others}
    text = json.dumps({"firewall": firewall, **others}, default=str)
    return SCHEMA.build(SCHEMA.parse(text.encode(), "test"), ReplayConfig)


class Replayer(PacketReplay):
    def __init__(self, cache, section, hosts=(), interface=None, routes=()):
        super().__init__(settings_of(section), list(hosts), interface, cache, routes)
        self.seconds = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def verdict(self, frame):
        return self.judge(Captured(round(self.seconds * 10**9), frame))

    def run(self, frame):
        """Quicker than `verdict`: the clock stays, and nothing is read back."""
        libbpf.run_on_packet(self._ingress, frame)

    def __call__(self, frame):
        """Such as `drop rule`."""
        return "{} {}".format(*self.verdict(frame))
