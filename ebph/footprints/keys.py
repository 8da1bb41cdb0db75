"""The hashes by which bpf/footprints/lookup.c finds an entry, a marker or a hint."""

import ipaddress
import os
import struct
from functools import lru_cache, reduce

from ebph.footprints.entries import (
    ACTIONS,
    ANY,
    PRIVILEGES,
    PROTOCOLS,
    AccessEntry,
    Action,
    NetworkTarget,
)
from ebph.kernel.loader.layout import const

_WORD = 2**64 - 1
_NAME = struct.Struct(f"<{const.HASHED_NAME_BYTES // 8}Q")
_REACHES = {"exact": const.REACH_EXACT, "folder": const.REACH_FOLDER, "tree": const.REACH_TREE}


def _stir(hash: int, value: int) -> int:
    for word in (value, 0):
        hash = (hash ^ word) * 0x9E3779B97F4A7C15 & _WORD
        hash ^= hash >> 29
    return hash


def as_word(text: str) -> int:
    return int.from_bytes(os.fsencode(text), "little")


class Keys:
    """Computes keys under one seed, which lasts as long as the kernel's maps do."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.name = lru_cache(4096)(self._name)

    def _name(self, name: str) -> int:
        raw = os.fsencode(name)
        words = _NAME.unpack(raw[: _NAME.size].ljust(_NAME.size, b"\0"))
        return reduce(_stir, words, self._seed ^ len(raw))

    def path(self, path: str) -> int:
        return reduce(_stir, map(self.name, filter(None, path.split("/"))), self._seed)

    def below(self, folder: int, name: str | None) -> int:
        """Returns the hash of a name in the folder that has this hash. None is any name."""
        return _stir(folder, const.ANY_NAME if name is None else self.name(name))

    def address(self, address: str) -> int:
        mapped = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}")
        return reduce(_stir, struct.unpack("<QQ", mapped.packed), self._seed)

    def _parts(self, entry: AccessEntry) -> tuple[int, int, int]:
        if entry.action == "privilege":
            return (
                const.REACH_ADDRESS,
                self.address("::"),
                list(PRIVILEGES).index(entry.target),
            )
        if entry.is_path:
            suffix = const.ANY_SUFFIX if entry.suffix == ANY else as_word(entry.suffix)
            return (
                _REACHES[entry.reach],
                self.path(entry.target),
                suffix * (entry.reach != "exact"),
            )
        protocol, address, port = NetworkTarget.parse(entry.target)
        detail = PROTOCOLS[protocol] << 32 | (const.ANY_PORT if port == ANY else int(port))
        if address == ANY:
            return const.REACH_PUBLIC, 0, detail
        return const.REACH_ADDRESS, self.address(address), detail

    def entry(self, service: int, entry: AccessEntry) -> int:
        return self._key(service, entry.action, *self._parts(entry))

    def hint(self, service: int, action: Action, kind: int, place: int, detail: int) -> int:
        return self._key(service, action, const.REACHES + kind, place, detail)

    def _key(self, service: int, action: Action, reach: int, target: int, detail: int) -> int:
        kind = ACTIONS.index(action) << 8 | reach
        return reduce(_stir, (service, kind, target, detail), self._seed)

    def marker(self, kind: int, text: str) -> int:
        if kind == const.MARK_PATH:
            return _stir(kind + 1, self.path(text))
        if kind == const.MARK_PAIR:
            return _stir(kind + 1, _stir(*map(self.name, text.split("/"))))
        is_name = kind in (const.MARK_NAME, const.MARK_LEAF)
        return _stir(kind + 1, self.name(text) if is_name else as_word(text))
