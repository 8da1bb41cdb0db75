"""The bans of the jails and of the fleet in the kernel."""

import math
import os
import shutil
import time
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import c_uint32, c_uint64, sizeof
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from ebph._times import FOREVER, SECOND
from ebph.kernel.loader import libbpf
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.loader.sources import fingerprint

_HASH, _ARRAY, _PER_CPU_HASH, _TRIE = 1, 2, 5, 11
_NO_PREALLOCATION = 1
_KEY_START = Struct("=II")  # of struct ban_key
_JAIL_BITS = 32
_MAPPED = bytes(10) + b"\xff\xff"
_KINDS = {
    "bans": (_HASH, sizeof(struct.ban_key), const.MAX_BANS),
    "wide_bans": (_TRIE, sizeof(struct.ban_key), const.MAX_BANS),
    "ban_drops": (_PER_CPU_HASH, sizeof(c_uint32), 4 * const.MAX_JAILS),
}
MAP_NAMES = tuple(_KINDS)


class JailScope(NamedTuple):
    """Which packets a jail's bans apply to. Empty protocols or ports stand for all."""

    name: str
    ipv6_prefix: int
    protocols: tuple[int, ...]
    ports: tuple[tuple[int, int], ...]


def jail_id(name: str) -> int:
    return zlib.crc32(name.encode())


def jail_table(scopes: Sequence[JailScope]) -> "array[int]":
    """Returns the table of which jails apply to a packet. bpf/firewall/firewall.h lays it out."""
    table = array("Q", bytes(8 * const.JAIL_PORTS))
    by_port = [0] * (const.NO_PORT + 1)
    for number, scope in enumerate(scopes):
        bit = 1 << number
        table[(bit * const.DE_BRUIJN) % 2**64 >> 58] = jail_id(scope.name) | scope.ipv6_prefix << 32
        for protocol in scope.protocols or range(256):
            table[const.JAIL_PROTOCOLS + protocol] |= bit
        covered = {port for first, last in scope.ports for port in range(first, last + 1)}
        for port in covered:
            by_port[port] |= bit
    everywhere = sum(1 << number for number, scope in enumerate(scopes) if not scope.ports)
    table.extend(jails | everywhere for jails in by_port)
    return table


def _kernel_keys(jail: int, keys: Iterable[bytes]) -> list[bytes]:
    """Returns a struct ban_key for each of `keys`, which are 16 bytes of prefix and 1 of length."""
    return [_KEY_START.pack(_JAIL_BITS + key[16], jail) + key[:16] for key in keys]


def _end_after(seconds: float) -> bytes:
    return bytes(c_uint64(time.monotonic_ns() + int(min(seconds * SECOND, FOREVER))))


def remove_pins(pins: Path, keep: Path | None = None) -> None:
    for folder in pins.glob("bans-*"):
        if folder != keep:
            shutil.rmtree(folder)


class BanMaps:
    """The maps of the jails' bans, and of the packets that those dropped.

    They are pinned, so that a restart leaves no gap.
    `exact` keys are as long as their jail bans by; `wide` ones have any other length.
    """

    def __init__(self, pins: Path, clear_cache: Callable[[], None]) -> None:
        """`clear_cache` must be called once a ban has ended early."""
        self.clear_cache = clear_cache
        folder = pins / f"bans-{fingerprint('firewall/firewall.h')}"
        remove_pins(pins, keep=folder)
        folder.mkdir(exist_ok=True)
        self.descriptors = {name: _open(name, folder / name) for name in MAP_NAMES}
        self._exact, self._wide = (
            Map(self.descriptors[name], struct.ban_key, c_uint64) for name in ("bans", "wide_bans")
        )
        self._per_cpu = c_uint64 * libbpf.possible_cpus()
        self._drops = Map(self.descriptors["ban_drops"], c_uint32, self._per_cpu)

    def add(self, jail: int, exact: list[bytes], wide: list[bytes], seconds: float) -> None:
        until = _end_after(seconds)
        for table, keys in ((self._exact, exact), (self._wide, wide)):
            table.update_many(b"".join(_kernel_keys(jail, keys)), until * len(keys))

    def remove(self, jail: int, exact: list[bytes], wide: list[bytes]) -> None:
        for table, keys in ((self._exact, exact), (self._wide, wide)):
            table.discard_many(b"".join(_kernel_keys(jail, keys)))

    def in_force(self) -> Iterator[tuple[int, bytes, float]]:
        """Yields each ban's jail, its key, and the seconds that it has left."""
        for table in (self._exact, self._wide):
            for key, until in table.items():
                bits, jail = _KEY_START.unpack_from(raw := bytes(key))
                if (left := until.value - time.monotonic_ns()) > 0:
                    seconds = math.inf if left > FOREVER // 2 else left / SECOND
                    yield jail, raw[_KEY_START.size :] + bytes([bits - _JAIL_BITS]), seconds

    def keep_only(self, wanted: Sequence[tuple[int, list[bytes], list[bytes]]]) -> None:
        """Removes every other ban, and makes room for counting the drops of just these jails."""
        for place, table in enumerate((self._exact, self._wide), 1):
            strays = {bytes(key) for key, _ in table.items()}
            for jail, *keys in wanted:
                strays.difference_update(_kernel_keys(jail, keys[place - 1]))
            table.discard_many(b"".join(strays))
        self.clear_cache()
        jails, counted = {each[0] for each in wanted}, set(self._drops.keys())
        for jail in counted - jails:
            self._drops.discard(jail)
        for jail in jails - counted:
            self._drops[jail] = self._per_cpu()

    def drops(self, jail: int) -> int:
        return sum(self._drops.get(jail) or ())

    def close(self) -> None:
        for descriptor in self.descriptors.values():
            os.close(descriptor)


class FleetMaps:
    """The maps of other hosts' bans. A ban is known by its key and by the number of its scope."""

    def __init__(self, clear_cache: Callable[[], None]) -> None:
        self.clear_cache = clear_cache
        size, places = sizeof(struct.ban_key), const.FLEET_PORTS + const.NO_PORT + 1
        self.descriptors = {
            name: libbpf.create_map(name, kind, size, 8, const.MAX_FLEET_BANS, _NO_PREALLOCATION)
            for name, kind in (("fleet_bans", _HASH), ("wide_fleet_bans", _TRIE))
        }
        self._tables = [Map(each, struct.ban_key, c_uint64) for each in self.descriptors.values()]
        self.descriptors["fleet_scopes"] = libbpf.create_map(
            "fleet_scopes", _ARRAY, 4, 4, places, 0
        )
        self._scopes = Map(self.descriptors["fleet_scopes"], c_uint32, c_uint32)
        self._bits = array("I", bytes(4 * places))

    def toggle_scope(
        self, number: int, protocols: Sequence[int], ports: Sequence[tuple[int, int]]
    ) -> None:
        """Gives a free number to this scope, or frees the number that it has."""
        places = array("I", set(protocols or range(const.FLEET_PORTS)))
        last_seen = -1
        for first, last in sorted(ports or [(0, const.NO_PORT)]):
            start, last_seen = max(first, last_seen + 1), max(last, last_seen)
            places.extend(range(const.FLEET_PORTS + start, const.FLEET_PORTS + last + 1))
        for place in places:
            self._bits[place] ^= 1 << number
        values = array("I", map(self._bits.__getitem__, places))
        self._scopes.update_many(places.tobytes(), values.tobytes())

    def write(self, ends: Iterable[tuple[tuple[bytes, int], float]]) -> None:
        """Sets when each ban ends, in seconds since 1970. One that has ended is removed."""
        now = time.time()
        kept, ended, values = ((list[bytes](), list[bytes]()) for _ in range(3))
        for (key, scope), end in ends:
            is_wide = key[16] != (128 if key[:12] == _MAPPED else const.FLEET_IPV6_PREFIX)
            (kept if end > now else ended)[is_wide].extend(_kernel_keys(scope, [key]))
            if end > now:
                values[is_wide].append(_end_after(end - now))
        for place, table in enumerate(self._tables):
            table.discard_many(b"".join(ended[place]))
            table.update_many(b"".join(kept[place]), b"".join(values[place]))

    def close(self) -> None:
        for descriptor in self.descriptors.values():
            os.close(descriptor)


def _open(name: str, pin: Path) -> int:
    if pin.exists():
        return libbpf.open_pinned(pin)
    kind, key_size, entries = _KINDS[name]
    descriptor = libbpf.create_map(name, kind, key_size, 8, entries, _NO_PREALLOCATION)
    libbpf.pin(descriptor, pin)
    return descriptor
