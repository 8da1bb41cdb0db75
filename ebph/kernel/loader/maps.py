"""Typed access to BPF maps and ring buffers."""

import ctypes
import errno
import mmap
import os
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from typing import Any, Generic, TypeVar

from ebph.kernel.loader.libbpf import checked, library, quick_library

_V = TypeVar("_V", bound="ctypes.Structure | ctypes.Array[Any] | ctypes._SimpleCData[int]")
_S = TypeVar("_S", bound=ctypes.Structure)
_BATCH_BYTES = 256 << 10


class Map(Generic[_V]):
    """A BPF map of ctypes keys and values. A plain int will do for an integer key."""

    def __init__(self, descriptor: int, key: Any, value: type[_V]) -> None:
        self.descriptor = descriptor
        self._key = key
        self._value: Any = value

    def _key_pointer(self, key: Any) -> Any:
        return byref(self._key(key) if isinstance(key, int) else key)

    def get(self, key: Any) -> _V | None:
        value: _V = self._value()
        result = quick_library().bpf_map_lookup_elem(
            self.descriptor, self._key_pointer(key), byref(value)
        )
        if result == -errno.ENOENT:
            return None
        checked(result, "read a BPF map")
        return value

    def __getitem__(self, key: Any) -> _V:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: _V) -> None:
        # The kernel allocates entries from a small reserve, and refills it a moment later.
        for pause in (0, 0.0001, 0.001, 0.01, 0.1, 0.5):
            if pause:
                time.sleep(pause)
            result = library().bpf_map_update_elem(
                self.descriptor, self._key_pointer(key), byref(value), c_uint64(0)
            )
            if result != -errno.ENOMEM:
                break
        checked(result, "add to a full BPF map" if result == -errno.E2BIG else "write a BPF map")

    def discard(self, key: Any) -> None:
        result = library().bpf_map_delete_elem(self.descriptor, self._key_pointer(key))
        if result != -errno.ENOENT:
            checked(result, "delete from a BPF map")

    def update_many(self, keys: bytes, values: bytes) -> None:
        """Writes many entries at once. `keys` and `values` each hold their elements end to end."""
        key_size, value_size = sizeof(self._key), sizeof(self._value)
        while keys:
            count = c_uint32(len(keys) // key_size)
            if not library().bpf_map_update_batch(
                self.descriptor, keys, values, byref(count), None
            ):
                return
            keys, values = keys[count.value * key_size :], values[count.value * value_size :]
            self[self._key.from_buffer_copy(keys)] = self._value.from_buffer_copy(values)
            keys, values = keys[key_size:], values[value_size:]

    def discard_many(self, keys: bytes) -> None:
        while keys:
            count = c_uint32(len(keys) // sizeof(self._key))
            result = library().bpf_map_delete_batch(self.descriptor, keys, byref(count), None)
            if result != -errno.ENOENT:
                checked(result, "delete from a BPF map")
            keys = keys[(count.value + 1) * sizeof(self._key) :]

    def _batches(self) -> Iterator[tuple[Any, Any, int]]:
        room = max(64, _BATCH_BYTES // (sizeof(self._key) + sizeof(self._value)))
        keys, values = (self._key * room)(), (self._value * room)()
        # A bucket's number in a hash, and a whole key in other maps.
        position, first = ctypes.create_string_buffer(8 + sizeof(self._key)), True
        while True:
            count = c_uint32(room)
            result = library().bpf_map_lookup_batch(
                self.descriptor,
                None if first else byref(position),
                byref(position),
                keys,
                values,
                byref(count),
                None,
            )
            if result != -errno.ENOENT:
                checked(result, "read a BPF map")
            yield keys, values, count.value
            if result:
                return
            first = False

    def _value_at(self, values: Any, index: int) -> _V:
        value: _V = self._value.from_buffer_copy(values, index * sizeof(self._value))
        return value

    def items(self) -> Iterator[tuple[Any, _V]]:
        """Yields every entry, even while others come and go. An integer key comes as an int."""
        for keys, values, count in self._batches():
            for index in range(count):
                yield _detached(keys[index]), self._value_at(values, index)

    def occupied_slots(self) -> Iterator[tuple[int, _V]]:
        """Yields the entries of an array whose first eight bytes are not zero."""
        for keys, values, count in self._batches():
            first_words = memoryview(values).cast("B").cast("Q")[:: sizeof(self._value) // 8]
            for index, word in enumerate(first_words[:count]):
                if word:
                    yield keys[index], self._value_at(values, index)

    def keys(self) -> Iterator[Any]:
        """Yields every key, and starts over if the last one is deleted meanwhile.

        This is cheaper than `items` for large values.
        """
        key = None
        while True:
            following = self._key()
            result = library().bpf_map_get_next_key(self.descriptor, key, byref(following))
            if result == -errno.ENOENT:
                return
            checked(result, "read a BPF map")
            key = byref(following)
            yield getattr(following, "value", following)

    def clear(self) -> None:
        for key in list(self.keys()):
            self.discard(key)

    def close(self) -> None:
        os.close(self.descriptor)


def _detached(element: Any) -> Any:
    return element if isinstance(element, int) else type(element).from_buffer_copy(element)


def mapped(descriptor: int, layout: type[_S]) -> _S:
    """Returns the first value of an array that can be mapped, as memory shared with the kernel."""
    return layout.from_buffer(mmap.mmap(descriptor, sizeof(layout)))


class Queue(Generic[_V]):
    """A BPF queue."""

    def __init__(self, descriptor: int, value: type[_V]) -> None:
        self._descriptor = descriptor
        self._value = value

    def push(self, value: _V) -> None:
        result = library().bpf_map_update_elem(self._descriptor, None, byref(value), c_uint64(0))
        checked(result, "add to a BPF queue")

    def pop(self) -> _V | None:
        value = self._value()
        result = library().bpf_map_lookup_and_delete_elem(self._descriptor, None, byref(value))
        if result == -errno.ENOENT:
            return None
        checked(result, "read a BPF queue")
        return value


class RingBuffer:
    """The reading end of a BPF ring buffer."""

    _Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._records: list[bytes] = []
        self._limit = 0
        self._callback: Callable[..., int] = self._Callback(self._collect)
        library().ring_buffer__new.restype = c_void_p
        self._ring = c_void_p(library().ring_buffer__new(descriptor, self._callback, None, None))
        if not self._ring:
            checked(-ctypes.get_errno(), "map the event ring")

    def _collect(self, _context: int, data: int, size: int) -> int:
        self._records.append(ctypes.string_at(data, size))
        return -errno.EAGAIN if len(self._records) >= self._limit else 0

    def read(self, limit: int) -> list[bytes]:
        self._records, self._limit = [], limit
        library().ring_buffer__consume(self._ring)
        return self._records

    def close(self) -> None:
        library().ring_buffer__free(self._ring)
        os.close(self.descriptor)
