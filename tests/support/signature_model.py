"""Random signatures and packets, and a plain matcher that shares no code with the product."""

import ipaddress
import re
from typing import NamedTuple

from tests.support.packets import DESTINATION_OPTIONS, behind, ethernet, icmp, ip, tcp, udp

LIMIT = 2048
NETWORKS = ["10.0.0.0/8", "10.1.0.0/16", "10.1.2.3/32", "2001:db8::/32", "2001:db8:1::/48"]
ADDRESSES = {
    4: ["10.1.2.3", "10.1.9.9", "10.9.9.9", "198.51.100.7"],
    6: ["2001:db8:1::1", "2001:db8:2::7", "fd00::1"],
}
PORTS = [0, 22, 53, 80, 1023, 1024, 65535]
FLAGS = "FSRPAUEC"


class Packet(NamedTuple):
    proto: str
    src: str
    dst: str
    sport: int | None
    dport: int | None
    flags: int | None
    itype: int | None
    ttl: int
    payload: bytes


class Rule(NamedTuple):
    action: str
    sid: int
    text: str
    tests: list
    pieces: list
    is_late: bool


def matching_sids(rules, packet):
    """In the order in which they count, and whether the packet is dropped."""
    matching = [rule for rule in rules if all(test(packet) for test in rule.tests)]

    def sids(action):
        return [rule.sid for rule in matching if rule.action == action and not rule.is_late]

    if sids("pass"):
        return sids("pass")[:1], False
    late = [rule.sid for rule in matching if rule.is_late and not sids("drop")]
    return sids("drop") + sids("alert") + late, bool(sids("drop"))


def _addresses(random):
    one, other = random.sample(NETWORKS[::-2] if random.random() < 0.2 else NETWORKS, 2)

    def inside(address, network):
        return ipaddress.ip_address(address) in ipaddress.ip_network(network)

    return random.choice(
        [("any", lambda _: True)] * 8
        + [
            (one, lambda a: inside(a, one)),
            (f"!{one}", lambda a: not inside(a, one)),
            (f"[{one}, {other}]", lambda a: inside(a, one) or inside(a, other)),
            (f"![{one},{other}]", lambda a: not inside(a, one) and not inside(a, other)),
            (
                "[$TEN,!10.1.0.0/16]",
                lambda a: inside(a, NETWORKS[0]) and not inside(a, NETWORKS[1]),
            ),
        ]
    )


def _ports(random):
    low, high = sorted(random.sample(PORTS[1:-1], 2))
    text, test = random.choice(
        [
            (f"{low}", lambda port: port == low),
            (f"!{low}", lambda port: port != low),
            (f"{low}:{high}", lambda port: low <= port <= high),
            (f":{low}", lambda port: port <= low),
            (f"[{low}:,!{high}]", lambda port: low <= port != high),
        ]
    )
    if random.random() < 0.7:
        return "any", lambda _: True
    return text, lambda port: port is not None and test(port)


def _comparison(random, numbers):
    low, high = sorted(random.sample(numbers, 2))
    return random.choice(
        [
            (f"{high}", lambda n: n == high),
            (f">{low}", lambda n: n > low),
            (f"<{high}", lambda n: n < high),
            (f"<={high}", lambda n: n <= high),
            (f"!{low}", lambda n: n != low),
            (f"{low}<>{high}", lambda n: low < n < high),
            (f"{low}-{high}", lambda n: low <= n <= high),
        ]
    )


def _flags(random):
    named = random.choice([2, 3, 18, 16, 41])
    letters = "".join(flag for bit, flag in enumerate(FLAGS) if named >> bit & 1)
    return random.choice(
        [
            (letters, lambda flags: flags == named),
            (f"{letters}+", lambda flags: flags & named == named),
            (f"*{letters}", lambda flags: flags & named),
            (f"!{letters}", lambda flags: not flags & named),
            (f"{letters},12", lambda flags: flags & 63 == named),
        ]
    )


def spelled(text):
    return re.sub(rb"[^a-zA-Z0-9]+", lambda run: b"|%b|" % run[0].hex(" ").encode(), text).decode()


def _content(random, text):
    is_negated, nocase = random.random() < 0.12, random.random() < 0.4
    offset = random.choice([0, 0, 0, 1, 7, 60])
    depth = random.choice([None, None, None, len(text), len(text) + 1, len(text) + 70])
    words = f'content:{"!" * is_negated}"{spelled(text)}";' + " nocase;" * nocase
    words += f" offset:{offset};" * bool(offset) + f" depth:{depth};" * bool(depth)

    def test(packet):
        window = packet.payload[:LIMIT][offset:][:depth]
        is_there = text.lower() in window.lower() if nocase else text in window
        return packet.payload and is_there != is_negated

    return words, test


class Generator:
    def __init__(self, random, alphabet, plain=False):
        """With `plain`, the rules have contents alone."""
        self.random, self.alphabet, self.plain = random, alphabet, plain
        self.texts = []

    def bytes(self, size):
        return bytes(self.random.choices(self.alphabet, k=size))

    def text(self):
        """Often a piece of an earlier one, or one that overlaps it."""
        random = self.random
        text = self.bytes(random.choice([1, 2, 3, 4, 7, 8, 9, 16, 17, 40]))
        if self.texts and random.random() < 0.5:
            earlier = random.choice(self.texts)
            cut = random.randrange(len(earlier))
            text = random.choice([earlier[cut:], earlier[: cut + 1], earlier[cut:] + text[:3]])
        self.texts.append(text)
        return text

    def header(self):
        random = self.random
        proto = random.choice(["ip", "ip", "tcp", "udp", "icmp"])
        ports = [("any", lambda _: True) if proto == "icmp" else _ports(random) for _ in "sd"]
        fields = [_addresses(random), ports[0], _addresses(random), ports[1]]
        arrow = random.choice(["->", "->", "<>"])

        def test(packet):
            ends = [packet.src, packet.sport, packet.dst, packet.dport]
            return proto in ("ip", packet.proto) and any(
                all(accepts(value) for (_, accepts), value in zip(fields, values, strict=True))
                for values in [ends, ends[2:] + ends[:2]][: 1 + (arrow == "<>")]
            )

        words = [proto, *(text for text, _ in fields)]
        return " ".join([*words[:3], arrow, *words[3:]]), test

    def rule(self, sid, late=False):
        random = self.random
        header, test = ("ip any any -> any any", bool) if self.plain else self.header()
        options = [("", test)]
        for name, field, (text, accepts) in (
            ("ttl", "ttl", _comparison(random, [1, 64, 254])),
            ("dsize", "payload", _comparison(random, [0, 8, 64, 1460, 2100])),
            ("flags", "flags", _flags(random)),
            ("itype", "itype", _comparison(random, [0, 8, 128])),
        ):
            needs = {"flags": "tcp", "itype": "icmp"}.get(name, "")
            if not self.plain and header.startswith(needs) and random.random() < 0.2:

                def test(packet, field=field, accepts=accepts):
                    value = getattr(packet, field)
                    return accepts(len(value) if field == "payload" else value)

                options.append((f"{name}:{text};", test))
        contents = random.choice([1, 1, 2, 3] + [0] * (not self.plain))
        pieces = [self.text() for _ in range(contents)]
        options += [_content(random, text) for text in pieces]
        action = random.choices(["alert", "drop", "pass"], [40, 3, 1 if len(pieces) > 1 else 0])[0]
        if is_late := late and action != "pass" and random.random() < 0.3:
            pattern = rb"\x%02x.?\x%02x" % tuple(self.bytes(2))
            words = f'pcre:"/{pattern.decode()}/s";'
            options.append((words, lambda p: re.search(pattern, p.payload[:LIMIT], re.DOTALL)))
        body = " ".join(words for words, _ in options)
        tests = [test for _, test in options]
        return Rule(action, sid, f"{action} {header} ({body} sid:{sid};)", tests, pieces, is_late)

    def payload(self, rules):
        random = self.random
        size = random.choice([0, 1, 8, 9, 64, 72, 73, 1460, 2048, 2100, random.randrange(1500)])
        payload = bytearray(random.choice([self.bytes(size), b"~" * size, b"~" * size]))
        for rule in random.sample(rules, random.randrange(3)):
            for text in rule.pieces:
                last = max(0, size - len(text))
                at = min(last, random.choice([0, 1, 7, 60, last, last, random.randint(0, last)]))
                text = random.choice([text, text, text, text.swapcase(), text[:-1]])
                payload[at : at + len(text)] = text
        return bytes(payload)

    def packet(self, rules):
        """The packet, and its frame."""
        random = self.random
        version, proto = random.choice([4, 6]), random.choice(["tcp", "udp", "icmp"])
        src, dst = random.choices(ADDRESSES[version], k=2)
        sport, dport = (None, None) if proto == "icmp" else random.choices(PORTS, k=2)
        flags = random.choice([0, 2, 3, 16, 18, 24, 41, 194]) if proto == "tcp" else None
        itype = random.choice([0, 8, 9, 128, 129]) if proto == "icmp" else None
        ttl, payload = random.choice([1, 2, 64, 254, 255]), self.payload(rules)
        if proto == "tcp":
            inner = tcp(
                dport, sport, flags, options=self.bytes(random.choice([0, 12])), data=payload
            )
        else:
            inner = icmp(version, itype, payload) if proto == "icmp" else udp(dport, sport, payload)
        if version == 6 and random.random() < 0.2:
            inner = behind([DESTINATION_OPTIONS], inner)
        network = ip(src, dst, inner, hops=ttl, options=b"\1" * random.choice([0, 0, 8]))
        frame = ethernet(network, [0x8100] * random.randrange(2)) + self.bytes(
            random.choice([0, 6])
        )
        return Packet(proto, src, dst, sport, dport, flags, itype, ttl, payload), frame
