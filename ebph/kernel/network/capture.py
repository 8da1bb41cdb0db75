"""The kernel's end of a capture: what the filter is to copy, and the rings that it copies into."""

import contextlib
import ctypes
import mmap
import os
import struct as packing
from collections.abc import Iterable, Mapping
from ctypes import c_int, c_size_t, c_uint32, c_void_p
from typing import NamedTuple

from ebph._times import SECOND
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map, mapped
from ebph.kernel.loader.objects import CompiledObject

_MAP_NAMES = ("capture_request", "capture_counts", "capture_rings")
_HEADER = packing.Struct("=QIIII")  # struct captured_frame
_ALL_RINGS_BYTES, _LEAST_RING_BYTES = 32 << 20, 1 << 20


class CopiedFrame(NamedTuple):
    """A struct captured_frame, and the start of its frame."""

    time: int
    length: int
    interface: int
    outcome: int
    detail: int
    data: bytes


def create_maps(code: CompiledObject) -> dict[str, int]:
    sizes = {"capture_rings": libbpf.possible_cpus()}
    return {name: code.create_map(name, entries=sizes.get(name, 0)) for name in _MAP_NAMES}


def map_ids(descriptors: Mapping[str, int]) -> dict[str, int]:
    """Returns the ids by which another process can open the maps of a capture."""
    return {name: libbpf.map_id(descriptors[name]) for name in ("state", *_MAP_NAMES)}


class Tap:
    """Has the filter copy the packets of some outcomes. There may be only one at a time."""

    _Callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_uint32)

    def __init__(
        self, ids: Mapping[str, int], outcomes: Iterable[int], interface: int, rate: int, snap: int
    ) -> None:
        self._outcomes, self._snap_length = sum(1 << outcome for outcome in outcomes), snap
        self._frames: list[CopiedFrame] = []
        self._callback = self._Callback(self._collect)
        with contextlib.ExitStack() as self._cleanup:
            request, counts, rings = (self._open(ids[name]) for name in _MAP_NAMES)
            self._state = mapped(self._open(ids["state"]), struct.filter_state)
            per_cpu = struct.capture_count * libbpf.possible_cpus()
            self._counts = Map(counts, c_uint32, per_cpu)
            self.stop()
            wanted = struct.capture_request(SECOND // rate, interface, snap)
            Map(request, c_uint32, struct.capture_request)[0] = wanted
            for outcome in range(const.OUTCOMES):
                self._counts[outcome] = per_cpu()
            self._rings = self._map_rings(rings)
            self._cleanup.callback(libbpf.library().perf_buffer__free, self._rings)
            self._cleanup.callback(self.stop)
            self.renew()
            self._cleanup = self._cleanup.pop_all()

    def _open(self, id: int) -> int:
        descriptor = libbpf.checked(libbpf.library().bpf_map_get_fd_by_id(id), "open a BPF map")
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _map_rings(self, descriptor: int) -> c_void_p:
        size = max(_LEAST_RING_BYTES, _ALL_RINGS_BYTES >> (libbpf.possible_cpus()).bit_length())
        create = libbpf.library().perf_buffer__new
        create.restype = c_void_p
        pages = c_size_t(size // mmap.PAGESIZE)
        if not (rings := create(descriptor, pages, self._callback, None, None, None)):
            libbpf.checked(-ctypes.get_errno(), "map the rings of a capture")
        return c_void_p(rings)

    def _collect(self, _context: int, _cpu: int, data: int, size: int) -> None:
        record = ctypes.string_at(data, size)
        header = _HEADER.unpack_from(record)
        end = _HEADER.size + min(header[1], self._snap_length)  # The record is padded.
        self._frames.append(CopiedFrame._make((*header, record[_HEADER.size : end])))

    def read(self) -> list[CopiedFrame]:
        """Returns the frames that wait, oldest first."""
        self._frames = []
        libbpf.library().perf_buffer__consume(self._rings)
        return sorted(self._frames)

    def missed(self) -> tuple[int, int]:
        """Returns how many packets were skipped to keep to the rate, and how many found no room."""
        counts = [each for _, cpus in self._counts.items() for each in cpus]
        return sum(each.skipped for each in counts), sum(each.lost for each in counts)

    def renew(self) -> None:
        """Makes the request. The filter withdraws it if some CPU has no ring."""
        self._state.captured = self._outcomes

    def stop(self) -> None:
        self._state.captured = 0

    def close(self) -> None:
        self._cleanup.close()
