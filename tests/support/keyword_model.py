"""Random rules with relative contents, flows and thresholds, and a plain matcher for them.

It shares no code with the product, and tries every place where the product merges lists.
"""

from functools import cache
from typing import NamedTuple

from tests.support.packets import ACK, SYN, ethernet, ip, tcp, udp
from tests.support.signature_model import LIMIT, spelled

HOSTS = ["203.0.113.1", "203.0.113.2"]
PEERS = ["198.51.100.7", "198.51.100.8"]
SERVICES = {"http": {80}, "dns": {53}, "smtp,http": {25, 587, 80}}


class Piece(NamedTuple):
    text: bytes
    is_negated: bool
    is_relative: bool
    skip: int
    window: int | None
    ends_payload: bool


class Rest(NamedTuple):
    size: int
    is_negated: bool


def holds(steps, payload):
    @cache
    def from_step(number, cursor):
        if number == len(steps):
            return True
        step = steps[number]
        if isinstance(step, Rest):
            has_data = cursor + step.size <= len(payload)
            return has_data != step.is_negated and from_step(number + 1, cursor)
        first = cursor * step.is_relative + step.skip
        last = min(LIMIT, first + step.window if step.window else LIMIT)
        ends = (
            at + len(step.text)
            for at in range(max(0, first), min(last, len(payload)) - len(step.text) + 1)
            if payload.startswith(step.text, at)
            and (not step.ends_payload or at + len(step.text) == len(payload))
        )
        if step.is_negated:
            return not any(ends) and from_step(number + 1, cursor)
        return any(from_step(number + 1, end) for end in ends)

    return bool(payload) and from_step(0, 0)


def random_steps(random, alphabet):
    """The options of a rule, and the same as steps."""
    words, steps = [], []
    for number in range(random.randint(1, 4)):
        text = bytes(random.choices(alphabet, k=random.choice([1, 1, 2, 2, 3, 9])))
        is_negated, ends_payload = random.random() < 0.2, random.random() < 0.1
        skip = random.choice([0, 0, 1, 5])
        window = random.choice([None, len(text), len(text) + 1, len(text) + 6])
        style = random.choice(["relative"] * (1 + 5 * bool(number)) + ["absolute", "start"])
        if style == "start":
            skip, window, options = 0, len(text), ["startswith"]
        elif style == "absolute":
            options = [f"offset:{skip}"] + [f"depth:{window}"] * bool(window)
        else:
            has_start = any(isinstance(s, Piece) and not s.is_negated for s in steps)
            skip = random.choice([skip, skip, -4 * has_start])
            options = [f"distance:{skip}"] * bool(skip or not window)
            options += [f"within:{window}"] * bool(window)
        words += [f'content:{"!" * is_negated}"{spelled(text)}"', *options]
        words += ["endswith"] * ends_payload
        steps.append(Piece(text, is_negated, style == "relative", skip, window, ends_payload))
        if random.random() < 0.2:
            steps.append(Rest(random.choice([2, 3, 10]), random.random() < 0.5))
            words.append(f"isdataat:{'!' * steps[-1].is_negated}{steps[-1].size},relative")
    return "; ".join(words) + ";", steps


class Segment(NamedTuple):
    """A packet to the host, with what a connection tracker knows of it."""

    time: float
    proto: str
    src: str
    sport: int
    dst: str
    dport: int
    to_server: bool
    is_established: bool
    size: int


def conversations(random, count):
    """Yields each frame's time, the frame, and a Segment if it is sent to the host."""
    time = 0
    for number in range(count):
        proto, we_serve = random.choice(["tcp", "udp"]), random.random() < 0.6
        ports = [random.choice([25, 53, 80, 9999]), 20000 + number][:: 1 if we_serve else -1]
        ours, theirs = zip((random.choice(HOSTS), random.choice(PEERS)), ports, strict=True)
        opening = [(SYN, 10, 0), (SYN | ACK, 20, 11), (ACK, 11, 21)] * (proto == "tcp")
        turns = [True, False, True][: len(opening)] or [True]
        turns += random.choices([True, False], k=random.randrange(5))
        has_answered = False
        for step, from_client in enumerate(turns):
            time += random.choice([0.01, 0.01, 0.4])
            is_inbound = from_client == we_serve
            (src, sport), (dst, dport) = (theirs, ours) if is_inbound else (ours, theirs)
            flags, seq, ack = opening[step] if step < len(opening) else (ACK, 11, 21)
            data = b"x" * random.choice([1, 5, 6]) * (step >= len(opening))
            inner = tcp(dport, sport, flags, seq, ack, data=data)
            frame = ethernet(ip(src, dst, inner if proto == "tcp" else udp(dport, sport, data)))
            has_answered |= not from_client
            is_established = step >= 2 if proto == "tcp" else has_answered
            fields = (proto, src, sport, dst, dport, from_client, is_established, len(data))
            yield time, frame, Segment(time, *fields) if is_inbound else None


class StatefulRule:
    """A rule with some of flow, service, an absolute isdataat, and a threshold."""

    def __init__(self, random, sid, needs_worker):
        self.sid, self.action = sid, random.choice(["alert"] * 5 + ["drop"] * (not needs_worker))
        self.direction = random.choice(
            [None, "to_server", "from_client", "to_client", "from_server"]
        )
        self.state = random.choice([None, "established", "not_established"])
        self.service = random.choice([None, None, *SERVICES])
        self.place = random.choice([None, None, "5", "!5"])
        self.kind = random.choice([None, "limit", "threshold", "both", "filter"])
        self.track = random.choice(["by_src", "by_dst", "by_both", "by_rule", "by_flow"])
        self.count, self.seconds = random.choice([1, 2, 3]), random.choice([1, 7])
        self.needs_data, self.periods = needs_worker or self.place, {}
        flow = ",".join(filter(None, [self.direction, self.state]))
        limits = f"track {self.track}, count {self.count}, seconds {self.seconds};"
        options = [f"flow:{flow};"] * bool(flow) + [f"service:{self.service};"] * bool(self.service)
        options += [f"isdataat:{self.place};"] * bool(self.place) + ['pcre:"/x/";'] * needs_worker
        if self.kind:
            is_filter = self.kind == "filter"
            options.append("detection_filter:" if is_filter else f"threshold: type {self.kind},")
            options.append(limits)
        self.text = f"{self.action} ip any any -> any any ({' '.join(options)} sid:{sid};)"

    def accepts(self, packet):
        for_server = self.direction in (None, "to_server", "from_client")
        for_client = self.direction in (None, "to_client", "from_server")
        ports = {packet.dport * for_server, packet.sport * for_client}
        return (
            (for_server if packet.to_server else for_client)
            and self.state in (None, "established" if packet.is_established else "not_established")
            and (not self.service or bool(ports & SERVICES[self.service]))
            and self.place in (None, "5" if packet.size > 5 else "!5")
            and (packet.size or not self.needs_data)
        )

    def sees(self, packet):
        """Whether the rule acts on the packet, and whether it alerts."""
        if not self.accepts(packet):
            return False, False
        key = {
            "by_src": packet.src,
            "by_dst": packet.dst,
            "by_both": (packet.src, packet.dst),
            "by_rule": None,
            "by_flow": packet[1:6],
        }[self.track]
        times = self.periods.setdefault(key, [])
        if times and round(packet.time - times[0], 6) >= self.seconds:
            times.clear()
        times.append(packet.time)
        seen, count = len(times), self.count
        return {
            None: (True, True),
            "limit": (True, seen <= count),
            "threshold": (seen % count == 0,) * 2,
            "both": (seen >= count, seen == count),
            "filter": (seen > count,) * 2,
        }[self.kind]
