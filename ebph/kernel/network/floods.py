"""Flood detection in the kernel: its settings as the filter takes them, and its maps."""

import time
from collections.abc import Collection, Iterator, Mapping
from ctypes import c_uint8, c_uint32, c_uint64
from dataclasses import dataclass

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.headers import set_bytes
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map, Queue

MAP_NAMES = (
    *("flood_state", "victims", "meters", "meter_counts", "expectations", "source_counts"),
    *("offenders", "spared", "sent_syn_acks", "proven", "first_syns"),
)
OWN_MAPS = ("free_places", "lost_victims")  # which no daemon hands on
# A release pinned these under other names, and a restart must find them.
RELEASED_PINS = {"meters": "lanes", "meter_counts": "lane_counts", "sent_syn_acks": "greetings"}
VECTORS = tuple(name[7:].lower() for name in vars(const) if name.startswith("VECTOR_"))
SPREADINGS = tuple(name[7:].lower() for name in vars(const) if name.endswith(("_TUPLE", "_ROBIN")))
PRIORITIES = (None, "low", "high")
_LOW_HALF = 2**64 - 1


@dataclass(frozen=True)
class FloodLimits:
    """The limits that the filter applies to floods, in packets a second and in nanoseconds."""

    by_vector: tuple[int, ...]
    by_source: int
    gray_time_low: int
    gray_time_high: int
    block_time: int
    dry_run: bool
    answers_syns: bool

    def words(self) -> list[int]:
        rates = (*self.by_vector, self.by_source)
        in_a_window = [max(1, rate // const.WINDOWS_A_SECOND) for rate in rates]
        return [*in_a_window, self.gray_time_low, self.gray_time_high, self.block_time]


def number_of(address: struct.flood_address) -> int:
    return int(address.high << 64 | address.low)


def _address(number: int) -> struct.flood_address:
    return struct.flood_address(number >> 64, number & _LOW_HALF)


class FloodMaps:
    """The kernel's maps for flood detection. Its addresses are numbers, with IPv4 mapped."""

    def __init__(self, descriptors: Mapping[str, int]) -> None:
        self.meters = Map(descriptors["meters"], c_uint32, struct.meter)
        self.expectations = Map(descriptors["expectations"], c_uint32, struct.expectation)
        per_cpu = struct.meter_count * libbpf.possible_cpus()
        self._counts = Map(descriptors["meter_counts"], c_uint32, per_cpu)
        self._state = Map(descriptors["flood_state"], c_uint32, struct.flood_state)
        self._victims = Map(descriptors["victims"], struct.flood_address, c_uint32)
        self._free_places = Queue(descriptors["free_places"], c_uint32)
        self._lost_victims = Map(descriptors["lost_victims"], c_uint32, c_uint64)
        self._offenders = Map(descriptors["offenders"], struct.flood_address, struct.offender)
        self._spared = Map(descriptors["spared"], struct.spared_key, c_uint8)

    def alarms(self) -> int:
        return int(self._state[0].alarms)

    def counts(self, meter: int) -> tuple[int, int, int]:
        """Returns a meter's packets, bytes and drops, summed over the CPUs."""
        cpus = self._counts[meter]
        packets, size = sum(cpu.packets for cpu in cpus), sum(cpu.bytes for cpu in cpus)
        return packets, size, sum(cpu.dropped for cpu in cpus)

    def victims(self) -> dict[int, int]:
        """Returns the address in each place."""
        return {
            place.value % const.FORWARDED: number_of(key) for key, place in self._victims.items()
        }

    def place_victims(self, addresses: Collection[int]) -> None:
        """Gives the host's addresses places, and leaves the others to busy forwarded destinations.

        An address that has a place keeps it.
        """
        while self._free_places.pop():
            pass
        places = {number_of(key): place.value for key, place in self._victims.items()}
        new = sorted(set(addresses) - places.keys())
        others = [address for address in places if address not in addresses]
        staying = [address for address in others if places[address] & const.FORWARDED]
        room = const.VICTIMS - const.SHARED_VICTIMS - len(addresses)
        for address in set(others) - set(staying[: max(0, room)]):
            self._victims.discard(_address(address))
            del places[address]
        taken = {place % const.FORWARDED for place in places.values()}
        free = (p for p in range(const.SHARED_VICTIMS, const.VICTIMS) if p not in taken)
        places |= zip(new, free, strict=False)
        for address in places.keys() & set(addresses):
            self._victims[_address(address)] = c_uint32(places[address] % const.FORWARDED)
        for place in free:
            self._free_places.push(c_uint32(place | const.FORWARDED))

    def free_place(self, place: int, address: int) -> None:
        """Sends a forwarded victim back to its group."""
        self._victims.discard(_address(address))
        for meter in range(place * const.VECTORS, (place + 1) * const.VECTORS):
            self.expectations[meter] = struct.expectation()
        self._free_places.push(c_uint32(place | const.FORWARDED))

    def lost_victims(self) -> int:
        return self._lost_victims[0].value

    def spare(self, prefixes: Collection[tuple[int, int]]) -> None:
        """Replaces the spared prefixes with these, each of which is an address and a length."""
        wanted = {}
        for address, length in prefixes:
            key = struct.spared_key(length)
            set_bytes(key.address, address.to_bytes(16))
            wanted[bytes(key)] = key
        present = {bytes(key) for key, _ in self._spared.items()}
        self._spared.discard_many(b"".join(present - wanted.keys()))
        for content in wanted.keys() - present:
            self._spared[wanted[content]] = c_uint8(1)

    def offenders(self) -> Iterator[tuple[int, struct.offender]]:
        """Yields every offender, with those whose time is over but who are still remembered."""
        return ((number_of(key), offender) for key, offender in self._offenders.items())

    def offender(self, address: int) -> tuple[int, struct.offender] | None:
        """Returns the entry in force that covers this address, if there is one."""
        for first in (address, address & ~_LOW_HALF):
            found = self._offenders.get(_address(first))
            if (
                found
                and found.until > time.monotonic_ns()
                and (first == address or found.length < 128)
            ):
                return first, found
        return None

    def forget_offenders(self, addresses: Collection[int]) -> None:
        self._offenders.discard_many(b"".join(bytes(_address(each)) for each in addresses))
