"""Following the floods that the kernel has found, from their start to their end."""

import time
from collections import Counter
from collections.abc import Iterator

from ebph._addresses import Span
from ebph._times import SECOND, rfc3339
from ebph.floods.results import Flood
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.network.floods import VECTORS, FloodMaps, number_of

_TOP_SOURCES = 5
_MOST_SOURCES_COUNTED = 1000
_LEAST_AMPLIFIED_BYTES = 300


def _commonest(counts: Counter[int]) -> int | None:
    """Returns the value that over half of the samples have, if there is one."""
    value, count = counts.most_common(1)[0] if counts else (None, 0)
    return value if 2 * count > counts.total() else None


class Attack:
    """One flood on one of the kernel's meters, with its rates and samples since it began."""

    def __init__(self, meter: int, maps: FloodMaps, dropped_before: int) -> None:
        self.meter = meter
        self.has_ended = False
        self._maps = maps
        self._began, self._began_at = time.time(), time.monotonic()
        self._dropped_before = dropped_before
        self._counts, self._counted_at = maps.counts(meter), self._began_at
        self._first_counts = self._counts
        self._sampled = max(0, maps.meters[meter].sampled - const.SAMPLES)
        self._sources, self._victims, self._ports, self._source_ports = (
            Counter[int]() for _ in range(4)
        )
        self._priority = self._rate = self._peak = self._bits = self._peak_bits = 0
        self._seconds = 0.0

    @property
    def dropped_in_all(self) -> int:
        return self._counts[2]

    def update(self) -> None:
        meter, counts, now = (
            self._maps.meters[self.meter],
            self._maps.counts(self.meter),
            time.monotonic(),
        )
        packets, size = (new - old for new, old in zip(counts[:2], self._counts, strict=False))
        self._rate = round(packets / (now - self._counted_at))
        self._bits = round(8 * size / (now - self._counted_at))
        if not self._peak and self._rate < meter.onset_rate // 10:  # over before we looked
            self._rate, self._bits = meter.onset_rate, meter.onset_rate * 8 * counts[1] // counts[0]
        self._counts, self._counted_at = counts, now
        self._peak, self._peak_bits = max(self._peak, self._rate), max(self._peak_bits, self._bits)
        self._priority = max(self._priority, meter.priority)
        self._seconds = max(
            0, (meter.reported_until - const.ATTACK_LINGER) / SECOND - self._began_at
        )
        self.has_ended = meter.reported_until < time.monotonic_ns()
        self._take_samples(meter)

    def _take_samples(self, meter: struct.meter) -> None:
        since = (self._began_at - 2) * SECOND
        for number in range(max(self._sampled, meter.sampled - const.SAMPLES), meter.sampled):
            sample = meter.samples[number % const.SAMPLES]
            if sample.time >= since:
                self._sources[number_of(sample.source)] += 1
                self._victims[number_of(sample.destination)] += 1
                self._ports[sample.destination_port] += 1
                self._source_ports[sample.source_port] += 1
        self._sampled = meter.sampled
        for counts in (self._sources, self._victims, self._ports, self._source_ports):
            if len(counts) > _MOST_SOURCES_COUNTED:  # the rare ones become one unknown value
                rare = counts.most_common()[_MOST_SOURCES_COUNTED // 2 :]
                counts[-1] += sum(counts.pop(value) for value, _ in rare if value >= 0)

    def _port(self, counts: Counter[int]) -> int | None:
        port = _commonest(counts)
        return port if port is not None and 0 <= port < const.NO_PORT else None

    def _vector(self) -> str:
        vector, (packets, size, _) = VECTORS[self.meter % const.VECTORS], self._counts
        is_reflected = self._port(self._source_ports) is not None and len(self._sources) > 2
        is_large = size - self._first_counts[1] > _LEAST_AMPLIFIED_BYTES * (
            packets - self._first_counts[0]
        )
        return "amplification" if vector == "udp" and is_reflected and is_large else str(vector)

    def describe(self) -> Flood:
        sources = [(s, n) for s, n in self._sources.most_common(_TOP_SOURCES + 1) if s >= 0]
        victim = next((each for each, _ in self._victims.most_common(2) if each >= 0), None)
        return Flood(
            vector=self._vector(),
            victim=None if victim is None else str(Span.of_mapped(victim)),
            port=self._port(self._ports),
            source_port=self._port(self._source_ports),
            priority="high" if self._priority == const.PRIORITY_HIGH else "low",
            began=rfc3339(self._began),
            seconds=round(self._seconds, 1),
            packets_per_second=self._rate,
            bits_per_second=self._bits,
            peak_packets_per_second=self._peak,
            peak_bits_per_second=self._peak_bits,
            top_sources=[
                {
                    "address": str(Span.of_mapped(source)),
                    "share": round(n / self._sources.total(), 3),
                }
                for source, n in sources[:_TOP_SOURCES]
            ],
            dropped=self.dropped_in_all - self._dropped_before,
        )


class Attacks:
    """The floods under way, kept up to date from the kernel's meters."""

    def __init__(self, maps: FloodMaps) -> None:
        self.under_way: dict[int, Attack] = {}
        self._maps = maps
        self._alarms = maps.alarms()
        self._new: list[Attack] = []
        # What an earlier daemon saw dropped belongs to no attack of ours.
        meters = [number for number, meter in maps.meters.items() if meter.reported_until]
        self._dropped = {meter: maps.counts(meter)[2] for meter in meters}
        self._find_new()

    def _find_new(self) -> None:
        for number, meter in self._maps.meters.items():
            if meter.reported_until > time.monotonic_ns() and number not in self.under_way:
                self._new.append(Attack(number, self._maps, self._dropped.get(number, 0)))

    def meters(self) -> set[int]:
        return {*self.under_way, *(attack.meter for attack in self._new)}

    def look(self) -> Iterator[tuple[str, Flood]]:
        """Yields each flood that has started or ended, after the word `start` or `end`.

        A start waits for the next look, by when it has a rate.
        """
        starting, self._new = self._new, []
        self.under_way |= {attack.meter: attack for attack in starting}
        alarms = self._maps.alarms()
        has_news, self._alarms = alarms != self._alarms, alarms
        for attack in list(self.under_way.values()):
            attack.update()
            if attack in starting:
                yield "start", attack.describe()
            if attack.has_ended:
                self._dropped[attack.meter] = self.under_way.pop(attack.meter).dropped_in_all
                yield "end", attack.describe()
                self._alarms = -1  # look again: the kernel's clock lags, so it may yet prolong it
        if has_news:
            self._find_new()
