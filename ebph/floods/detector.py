"""The user-space half of flood detection: victims, baselines, and the lists of sources."""

import time
from collections.abc import Iterable, Iterator

from ebph._addresses import Span
from ebph._times import SECOND, rfc3339
from ebph.firewall.results import Entry
from ebph.firewall.ruleset import Ruleset
from ebph.floods.attacks import Attacks
from ebph.floods.baselines import MOST_VICTIMS, Baseline, BaselineFile
from ebph.floods.results import Flood, VictimRates
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.network.floods import PRIORITIES, VECTORS, FloodLimits, FloodMaps

_SAMPLE_SECONDS = 10
_SAVE_SECONDS = 600
_SWEEP_SECONDS = 10
_MOST_SPARED = 60_000
_SPARE_PLACES = 64


def prepare_maps(maps: FloodMaps, ruleset: Ruleset) -> set[int]:
    """Tells the kernel the host's addresses, and whom to spare. Returns those addresses."""
    network = ruleset.network
    vital = network.vital(ruleset.settings.never_ban)
    prefixes = [prefix for span in vital for prefix in span.prefixes()][-_MOST_SPARED:]
    maps.spare([prefix.mapped_prefix() for prefix in prefixes])
    own = {span.mapped_prefix()[0] for span in network.addresses}
    maps.place_victims(own)
    return own


class FloodDetector:
    """Learns baselines, and reads the kernel's attacks. Only the firewall's thread may use it."""

    def __init__(self, maps: FloodMaps, file: BaselineFile) -> None:
        self.maps = maps
        self.attacks = Attacks(maps)
        self._file = file
        self._baselines = file.load()
        self._names: dict[int, str] = {}
        self._own: set[int] = set()
        self._victims: dict[int, int] = {}
        self._followed: object = None
        self._was_dry_run = False
        self._packets: dict[int, int] = {}
        self._disturbed: set[int] = set()
        self._sample_began = self._saved_at = self._swept_at = time.monotonic()

    def look(
        self, ruleset: Ruleset, limits: FloodLimits, learning_time: int
    ) -> list[tuple[str, Flood]]:
        """Returns the attacks that have started or ended."""
        now, followed = time.monotonic(), (ruleset.settings, ruleset.network, limits, learning_time)
        if followed != self._followed:
            self._followed = followed
            self._follow(ruleset, limits.dry_run)
        if (victims := self.maps.victims()) != self._victims or not self._names:
            self._name_victims(victims)
            self._set_expectations(limits.by_vector, learning_time)
        news = list(self.attacks.look())
        self._disturbed |= {meter // const.VECTORS for meter in self.attacks.meters()}
        if now - self._sample_began >= min(_SAMPLE_SECONDS, learning_time / SECOND / 2):
            self._learn(now - self._sample_began, learning_time)
            self._sample_began = now
            self._set_expectations(limits.by_vector, learning_time)
        if now - self._swept_at >= _SWEEP_SECONDS:
            self._swept_at = now
            self._sweep()
        if now - self._saved_at >= _SAVE_SECONDS:
            self.save()
        return news

    def _follow(self, ruleset: Ruleset, is_dry_run: bool) -> None:
        if self._was_dry_run and not is_dry_run:
            self.maps.forget_offenders([address for address, _ in self.maps.offenders()])
        self._was_dry_run = is_dry_run
        self._own, self._names = prepare_maps(self.maps, ruleset), {}
        for span in ruleset.network.vital(ruleset.settings.never_ban):
            if span.first == span.last:
                self.pardon(span)

    def _name_victims(self, victims: dict[int, int]) -> None:
        self._victims = victims
        self._names = {place: f"shared {place}" for place in range(const.SHARED_VICTIMS)}
        self._names |= {place: str(Span.of_mapped(address)) for place, address in victims.items()}

    def _free_quiet_places(self, packets: dict[int, float]) -> None:
        """Keeps some places free, at the cost of the forwarded victims that got the least."""
        needed = len(self._victims) + _SPARE_PLACES - (const.VICTIMS - const.SHARED_VICTIMS)
        forwarded = (place for place, address in self._victims.items() if address not in self._own)
        quiet = sorted(packets.keys() & forwarded, key=packets.__getitem__)
        for place in quiet[: max(0, needed)]:
            self.maps.free_place(place, self._victims.pop(place))
            del self._names[place], self._packets[self._meters(place)[0]]

    def _meters(self, place: int) -> range:
        return range(place * const.VECTORS, (place + 1) * const.VECTORS)

    def _learn(self, seconds: float, learning_time: int) -> None:
        earlier, totals = self._packets, dict[int, float]()
        self._packets = {n: self.maps.counts(n)[0] for p in self._names for n in self._meters(p)}
        for place, name in self._names.items():
            meters = self._meters(place)
            if place not in self._disturbed and meters[0] in earlier:
                rates = [(self._packets[meter] - earlier[meter]) / seconds for meter in meters]
                totals[place] = sum(rates)
                baseline = self._baselines.pop(name, Baseline())  # the latest are kept longest
                if baseline.seconds or any(rates) or place >= const.SHARED_VICTIMS:
                    self._baselines[name] = baseline.after(rates, seconds, learning_time)
        for name in set(list(self._baselines)[:-MOST_VICTIMS]) - set(self._names.values()):
            del self._baselines[name]
        self._free_quiet_places(totals)
        self._disturbed = set()

    def _set_expectations(self, limits: tuple[int, ...], learning_time: int) -> None:
        keys, values = [], []
        for place, name in self._names.items():
            baseline = self._baselines.get(name, Baseline())
            for vector, (meter, limit) in enumerate(zip(self._meters(place), limits, strict=False)):
                keys.append(meter.to_bytes(4, "little"))
                values.append(bytes(baseline.expectation(vector, limit, learning_time)))
        self.maps.expectations.update_many(b"".join(keys), b"".join(values))

    def _sweep(self) -> None:
        """Forgets offenders whose time is long over; in a crowded table, all whose time is over."""
        offenders, now = list(self.maps.offenders()), time.monotonic_ns()
        memory = const.OFFENCE_MEMORY if len(offenders) < const.MAX_OFFENDERS // 2 else 0
        self.maps.forget_offenders([key for key, each in offenders if each.until + memory < now])

    def relearn(self) -> None:
        self._baselines, self._followed = {}, None
        self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        self._file.save(self._baselines)

    def baselines(self, learning_time: int) -> Iterator[VictimRates]:
        for name in self._names.values():
            if (baseline := self._baselines.get(name)) and any(baseline.rates):
                rates = {v: round(rate, 1) for v, rate in zip(VECTORS, baseline.rates, strict=True)}
                is_learned = baseline.seconds * SECOND >= learning_time
                yield VictimRates(victim=name, learned=is_learned, rates=rates)

    def _entries(self, offenders: Iterable[tuple[int, struct.offender]]) -> Iterator[Entry]:
        offset = time.time() - time.monotonic()
        for address, each in offenders:
            is_blocked = each.victim == const.EVERY_VICTIM
            what = "again" if is_blocked else f"{self._names.get(each.victim, 'a victim')}"
            yield Entry(
                "block" if is_blocked else "gray",
                str(Span.of_mapped(address, each.length)),
                "flood",
                reason=f"flooded {what}, with {PRIORITIES[each.priority]} priority",
                added=rfc3339(offset + each.since / SECOND),
                expires=rfc3339(offset + each.until / SECOND),
            )

    def _in_force(self) -> list[tuple[int, struct.offender]]:
        now = time.monotonic_ns()
        return [(address, each) for address, each in self.maps.offenders() if each.until > now]

    def listed(self, newest: int | None = None) -> list[Entry]:
        return list(
            self._entries(sorted(self._in_force(), key=lambda each: -each[1].since)[:newest])
        )

    def sizes(self) -> tuple[int, int]:
        """Returns how many sources are gray, and how many are blocked."""
        victims = [each.victim for _, each in self._in_force()]
        blocked = victims.count(const.EVERY_VICTIM)
        return len(victims) - blocked, blocked

    def covering(self, span: Span) -> list[Entry]:
        return list(self._entries(filter(None, [self.maps.offender(span.mapped_prefix()[0])])))

    def pardon(self, span: Span) -> list[Entry]:
        found = list(filter(None, [self.maps.offender(span.mapped_prefix()[0])]))
        self.maps.forget_offenders([address for address, _ in found])
        return list(self._entries(found))
