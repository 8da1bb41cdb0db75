"""The monitor's maps, which outlive the daemon as pins."""

import os
from collections.abc import Iterable, Iterator
from ctypes import Array, Structure, c_uint32, c_uint64
from pathlib import Path
from typing import Any, TypeVar

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.calls import weighty_calls
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.sources import fingerprint

_V = TypeVar("_V", bound="Structure | Array[c_uint64] | c_uint32")
HOLD_MAPS = ("holds", "stops")
# These maps have their layouts in other files, which may change by themselves.
_OWN_LAYOUTS = {
    **dict.fromkeys(
        ("member_slots", "more_members", "conditions", "access_stages"), "monitor/members.h"
    ),
    **dict.fromkeys(("steps", "heads", "step_counts"), "monitor/steps.h"),
    **dict.fromkeys(("cpu_states", "distances"), "monitor/preemption.h"),
    **dict.fromkeys(("ring_shares", "holdings"), "monitor/shares.h"),
    **dict.fromkeys(("first_runs", "loadings"), "monitor/runs.h"),
    "scratches": "monitor/scratch.c",
}
_LAYOUTS = ("common/call_ids.h", "monitor/monitor.h", "monitor/maps.c")


def layout_folder(pins: Path) -> Path:
    return pins / f"maps-{fingerprint(*_LAYOUTS)}"


def map_path(pins: Path, declared: str, name: str) -> Path:
    if declared in _OWN_LAYOUTS:
        return layout_folder(pins) / f"{name}-{fingerprint(_OWN_LAYOUTS[declared])}"
    return pins / name if name in HOLD_MAPS else layout_folder(pins) / name


def weighty_bits() -> tuple[int, ...]:
    return tuple(sum(1 << call for call in weighty_calls()).to_bytes(const.CALL_IDS // 8, "little"))


def blank_pairs(ignored_calls: Iterable[int]) -> struct.pairs:
    blank = struct.pairs()
    for call in ignored_calls:
        blank.index[call] = const.IGNORED_INDEX
    return blank


class HoldTables:
    """The maps of held and stopped processes, which keep their pins when other layouts change."""

    def __init__(self, pins: Path) -> None:
        self.holds = Map(libbpf.open_pinned(pins / "holds"), struct.process_key, struct.hold)
        self.stops = Map(libbpf.open_pinned(pins / "stops"), struct.process_key, struct.stop)

    def close(self) -> None:
        self.holds.close()
        self.stops.close()


class Tables:
    """The monitor's maps of settings, threads and profiles, opened from their pins."""

    def __init__(self, pins: Path) -> None:
        folder = layout_folder(pins)
        self._descriptors: list[int] = []

        def table(name: str, key: Any, value: type[_V]) -> Map[_V]:
            self._descriptors.append(libbpf.open_pinned(folder / name))
            return Map(self._descriptors[-1], key, value)

        self.settings = table("settings", c_uint32, struct.settings)
        self.host = table("host", c_uint32, struct.host)
        self.counters = table("counters", c_uint32, c_uint64 * libbpf.possible_cpus())
        self.thread_slots = table("thread_slots", c_uint32, struct.thread)
        self.more_threads = table("more_threads", c_uint32, struct.thread)
        self.profiles = table("profiles", c_uint32, struct.profile)
        self.origins = table("origins", c_uint32, struct.name)
        self.pairs = table("pairs", c_uint32, struct.pairs)
        self.blank_pairs = table("blank_pairs", c_uint32, struct.pairs)
        self.tiles = table("tiles", struct.tile_key, struct.tile)
        self.aliases = table("aliases", struct.name, struct.alias)
        self.roles = table("roles", struct.name, c_uint32)
        self.units = table("units", struct.unit_name, struct.unit)

    def counter(self, which: int) -> int:
        return sum(self.counters[which])

    def threads(self) -> Iterator[struct.thread]:
        """Yields every thread in scope, except the daemon's own."""
        for entries in (self.thread_slots.occupied_slots(), self.more_threads.items()):
            yield from (thread for _, thread in entries if thread.role != const.ROLE_DAEMON)

    def forget_thread(self, tid: int) -> None:
        """Removes the state of a thread that has exited. `tid` is the kernel's."""
        if self.thread_slots[tid % const.THREAD_SLOTS].owner == tid:
            self.thread_slots[tid % const.THREAD_SLOTS] = struct.thread()
        self.more_threads.discard(tid)

    def forget_threads(self) -> None:
        for slot, _ in self.thread_slots.occupied_slots():
            self.thread_slots[slot] = struct.thread()
        self.more_threads.clear()

    def close(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)
