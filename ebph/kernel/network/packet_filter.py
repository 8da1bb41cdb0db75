"""The packet filter in the kernel: its maps, and its programs for one rule set."""

import contextlib
import mmap
import os
import secrets
import shutil
import sys
from array import array
from collections.abc import Mapping
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass, field
from pathlib import Path

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map, RingBuffer, mapped
from ebph.kernel.loader.objects import CompiledObject, compiled
from ebph.kernel.loader.sources import fingerprint
from ebph.kernel.network import capture, floods, lists

_SPREAD_QUEUE = 2048  # packets
_HANDED_ON = ("outcomes", "hash_key", "flows", "fragments", "chain_slot")
_NEED_FLOWS = (
    const.FLOOD_TABLE,
    const.POLICY_DROPS,
    const.RULES_NAME_STATES,
    const.SIGNATURES_NAME_FLOWS,
)
_LAYOUTS = (
    *("firewall/firewall.h", "floods/floods.h", "signatures/module.h", "signatures/signatures.h"),
    *("firewall/maps.c", "floods/maps.c", "signatures/handover.c"),
)


def _name_outcomes() -> list[tuple[str, str]]:
    names = [name for name in vars(const) if name.startswith(("PASS_", "DROP_", "REPLY_"))]
    return [(verdict, reason) for verdict, _, reason in (n.lower().partition("_") for n in names)]


OUTCOMES = _name_outcomes()  # the verdict and the reason, by number


def compile_filter(cache: Path, may_write: bool = True) -> CompiledObject:
    return compiled("filter", "firewall/filter.c", cache, may_write=may_write, for_any_kernel=True)


@dataclass
class Image:
    """A compiled rule set. bpf/firewall/firewall.h has the layout."""

    words: "array[int]" = field(default_factory=lambda: array("Q", [0]))  # no offset is 0
    parameters: list[int] = field(default_factory=lambda: [0] * const.PARAMETERS)
    rules: int = 0
    spread_cpus: tuple[int, ...] = ()
    ban_maps: dict[str, int] = field(default_factory=dict)  # of the jails and the fleet
    path_tables: dict[str, int] = field(default_factory=dict)  # of the interfaces that rules name
    named_routes: dict[str, int] = field(default_factory=dict)  # by outgoing interface
    marks_packets: bool = False  # for netfilter's queue

    @property
    def needs_flows(self) -> bool:
        return any(self.parameters[each] for each in _NEED_FLOWS)


class FilterMaps:
    """The maps that outlast a rule set. With `pins`, some outlast the daemon."""

    def __init__(self, code: CompiledObject, pins: Path | None = None) -> None:
        self.code = code
        self.descriptors = {
            name: code.create_map(name) for name in ("state", *lists.MAP_NAMES)
        } | capture.create_maps(code)
        self.state = mapped(self.descriptors["state"], struct.filter_state)
        self.lists = lists.ListMaps(self.descriptors, self.state)
        folder = self._folder = _map_folder(pins) if pins else None
        self.floods: floods.FloodMaps | None = None
        self.descriptors |= {name: self._hand_on(name, folder) for name in _HANDED_ON}
        keys = Map(self.descriptors["hash_key"], c_uint32, struct.hash_key)
        if not keys[0].words[0]:
            keys[0] = struct.hash_key(tuple(secrets.randbits(64) | 1 for _ in range(3)))

    def _hand_on(self, name: str, folder: Path | None, entries: int = 0) -> int:
        pin = folder / floods.RELEASED_PINS.get(name, name) if folder else None
        if pin and pin.exists():
            return libbpf.open_pinned(pin)
        descriptor = self.code.create_map(name, entries=entries)
        if pin:
            libbpf.pin(descriptor, pin)
        return descriptor

    def open(self, name: str, entries: int = 0) -> int:
        """Returns a map that is handed on, and is large enough to be made only when needed."""
        if name not in self.descriptors:
            self.descriptors[name] = self._hand_on(name, self._folder, entries)
        return self.descriptors[name]

    def open_flood_maps(self) -> None:
        if not self.floods:
            self.descriptors |= {name: self.open(name) for name in floods.MAP_NAMES}
            self.descriptors |= {name: self.code.create_map(name) for name in floods.OWN_MAPS}
            self.floods = floods.FloodMaps(self.descriptors)

    def open_works(self) -> int:
        """Returns the `works` map, which is made only when there are signatures."""
        return self.open("works", libbpf.possible_cpus())

    def set_chain(self, program: int | None) -> None:
        """Puts a signature chain in force, or none, in one step for every interface."""
        slot = Map(self.descriptors["chain_slot"], c_uint32, c_uint32)
        if program is None:
            slot.discard(0)
        else:
            slot[0] = c_uint32(program)

    def keep_matches(self, ring: int | None) -> int:
        """Pins the ring of the chain in force. Returns how many matches the last one had left."""
        assert self._folder
        pin, unread = self._folder / "matches", 0
        if pin.exists():
            with contextlib.closing(RingBuffer(libbpf.open_pinned(pin))) as earlier:
                unread = len(earlier.read(sys.maxsize))
            pin.unlink()
        if ring is not None:
            libbpf.pin(ring, pin)
        return unread

    def counter(self, which: int) -> int:
        per_cpu = c_uint64 * libbpf.possible_cpus()
        return sum(Map(self.descriptors["outcomes"], c_uint32, per_cpu)[which])

    def close(self) -> None:
        for descriptor in self.descriptors.values():
            os.close(descriptor)


def _map_folder(pins: Path) -> Path:
    folder = pins / f"maps-{fingerprint(*_LAYOUTS)}"
    for other in pins.glob("maps-*"):
        if other != folder:
            shutil.rmtree(other)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def create_table(code: CompiledObject, name: str, content: "array[int]") -> tuple[int, int]:
    """Returns the map and its size in bytes: a power of two, so a mask keeps any offset inside."""
    used = content.itemsize * len(content)
    size = 1 << (used - 1).bit_length()
    descriptor = code.create_map(name, value_bytes=size)
    with mmap.mmap(descriptor, used) as table:
        table.write(content)
    return descriptor, size


def read_counts(descriptor: int) -> list[tuple[int, int]]:
    """Returns each struct rule_count in the map, summed over the CPUs."""
    counts = Map(descriptor, c_uint32, c_uint64 * (2 * libbpf.possible_cpus()))
    return [(sum(each[::2]), sum(each[1::2])) for _, each in counts.items()]


def _open_shared_maps(shared: FilterMaps, image: Image) -> None:
    parameters = image.parameters
    if parameters[const.FLOOD_TABLE]:
        shared.open_flood_maps()
    if parameters[const.HAS_SIGNATURES]:
        shared.open_works()
    if image.needs_flows:
        shared.open("sent_syn_acks")
    if parameters[const.SIGNATURES_NAME_FLOWS]:
        shared.open("openers")
    if image.marks_packets:
        shared.open("stamps")
        shared.open("next_mark")


class Programs:
    """One rule set's programs and maps in the kernel.

    Making one raises OSError unless the verifier accepts it.
    """

    def __init__(self, shared: FilterMaps, image: Image, replay: bool = False) -> None:
        self._code = shared.code
        self._rules = image.rules
        self._path_tables = image.path_tables
        self._named_routes = image.named_routes
        self.marks_packets = image.marks_packets
        self._loaded: dict[tuple[str, bool, int], int] = {}
        self._parameters = list(image.parameters)
        self._parameters[const.IS_REPLAY] = replay
        self._parameters[const.CACHE_FACTOR] = secrets.randbits(64) | 1
        self.watches_egress = image.needs_flows
        _open_shared_maps(shared, image)
        if replay:
            self._parameters[const.SPREAD_COUNT] = 0
        with contextlib.ExitStack() as self._cleanup:
            self._maps = shared.descriptors | {"table": self._create_table(image.words)}
            for name in ("rule_counts", "rule_clocks"):
                self._maps[name] = self._keep(self._code.create_map(name, entries=image.rules))
            self._maps |= {name: self._keep(os.dup(d)) for name, d in image.ban_maps.items()}
            for name in ("cache", "named_routes", "queue_fillers"):
                self._maps[name] = self._keep(self._code.create_map(name))
            self._add_cpus(() if replay else image.spread_cpus)
            for name in self._code.map_names - self._maps.keys():  # of stages that are off
                self._maps[name] = self._keep(self._code.create_map(name, entries=1))
            self.ingress()
            if self.watches_egress:
                self.egress()
            self._cleanup = self._cleanup.pop_all()

    def _keep(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _add_cpus(self, cpus: tuple[int, ...]) -> None:
        descriptor = self._code.create_map("spread_cpus", entries=max(cpus, default=0) + 1)
        self._maps["spread_cpus"] = self._keep(descriptor)
        for cpu in cpus:
            Map(descriptor, c_uint32, c_uint32)[cpu] = c_uint32(_SPREAD_QUEUE)

    def _create_table(self, words: "array[int]") -> int:
        descriptor, size = create_table(self._code, "table", words)
        self._parameters[const.TABLE_MASK] = size // 8 - 1
        return self._keep(descriptor)

    def ingress(self, has_ethernet: bool = True, interface: str = "") -> int:
        unnamed = self._parameters[const.FIELD_TABLES + const.FIELD_PATH]
        paths = self._path_tables.get(interface, unnamed)
        return self._load("ebph_filter", libbpf.PROGRAM_XDP, has_ethernet, paths)

    def marker(self, has_ethernet: bool) -> int:
        return self._load("ebph_mark", libbpf.PROGRAM_TC, has_ethernet, 0)

    def follow_interfaces(self, indexes: Mapping[str, int]) -> list[str]:
        """Gives the outgoing interfaces that rules name their indexes. Returns those with none."""
        routes = Map(self._maps["named_routes"], c_uint32, c_uint32)
        wanted = {indexes[n]: route for n, route in self._named_routes.items() if n in indexes}
        for index in set(routes.keys()) - wanted.keys():
            routes.discard(index)
        for index, route in wanted.items():
            routes[index] = c_uint32(route)
        return sorted(self._named_routes.keys() - indexes.keys())

    def egress(self, has_ethernet: bool = True) -> int:
        return self._load("ebph_egress", libbpf.PROGRAM_TC, has_ethernet, 0)

    def _load(self, name: str, kind: int, has_ethernet: bool, path_table: int) -> int:
        variant = (name, has_ethernet, path_table)
        if variant not in self._loaded:
            parameters = list(self._parameters)
            parameters[const.HAS_ETHERNET] = has_ethernet
            parameters[const.FIELD_TABLES + const.FIELD_PATH] = path_table
            self._loaded[variant] = self._keep(self._code.load(name, kind, self._maps, parameters))
        return self._loaded[variant]

    def rule_counts(self) -> list[tuple[int, int]]:
        """Returns how many packets each rule matched, and how many of those it dropped."""
        return read_counts(self._maps["rule_counts"])[: self._rules]

    def close(self) -> None:
        """Closes the descriptors. The programs go on for as long as they are attached."""
        self._cleanup.close()
