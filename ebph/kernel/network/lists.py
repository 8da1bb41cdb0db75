"""The list entries that were added at run time, in the kernel."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from struct import Struct

from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map

MAP_NAMES = ("hosts", "prefixes")
_KEY, _VALUE = Struct("=II16s"), Struct("=QII")  # struct listed_key, and struct listed
_KIND_BITS = 32
_AT_ONCE = 20_000
# The address, the prefix length, the outcome, and the end on the monotonic clock or 0 for ever.
KernelEntry = tuple[bytes, int, int, int]


def _kind_of(address: bytes, length: int, blocks: bool) -> int:
    kind: int = const.KIND_BLOCK * blocks + const.KIND_IPV6 * (len(address) > 4)
    return kind + (const.KIND_PREFIXES if length < 8 * len(address) else 0)


class ListMaps:
    """The maps of the run-time entries. The filter's state says which kinds there are."""

    def __init__(self, descriptors: Mapping[str, int], state: struct.filter_state) -> None:
        self._state = state
        self._hosts, self._prefixes = (
            Map(descriptors[name], struct.listed_key, struct.listed) for name in MAP_NAMES
        )
        self._sizes: Counter[int] = Counter()
        self.clear_cache()

    def _map_of(self, kind: int) -> Map[struct.listed]:
        return self._prefixes if kind & const.KIND_PREFIXES else self._hosts

    def _key_if_there(self, address: bytes, length: int, blocks: bool) -> struct.listed_key | None:
        kind = _kind_of(address, length, blocks)
        key = struct.listed_key.from_buffer_copy(_KEY.pack(_KIND_BITS + length, kind, address))
        entry = self._map_of(kind).get(key)  # A trie answers with any prefix that covers the key.
        return key if entry and entry.bits == key.bits else None

    def add(
        self, entries: Iterable[KernelEntry], earlier: Iterable[tuple[bytes, int, bool]] = ()
    ) -> None:
        """Adds entries. `earlier` names those that may be there already, as for `remove`."""
        replaced = [key.kind for each in earlier if (key := self._key_if_there(*each))]
        entries, allows = iter(entries), const.PASS_ALLOW_LIST
        while part := list(islice(entries, _AT_ONCE)):
            by_kind: dict[int, list[KernelEntry]] = {}
            for entry in part:
                by_kind.setdefault(_kind_of(*entry[:2], entry[2] != allows), []).append(entry)
            for kind, alike in by_kind.items():
                keys = [_KEY.pack(_KIND_BITS + each[1], kind, each[0]) for each in alike]
                values = [_VALUE.pack(end, _KIND_BITS + n, outcome) for _, n, outcome, end in alike]
                self._sizes[kind] += len(alike)
                self._map_of(kind).update_many(b"".join(keys), b"".join(values))
        self._sizes.subtract(replaced)
        self._note_change(bool(replaced))

    def remove(self, entries: Iterable[tuple[bytes, int, bool]], have_ended: bool = False) -> None:
        """Removes entries, each known by its address, its length and whether it blocks."""
        for each in entries:
            if key := self._key_if_there(*each):
                self._map_of(key.kind).discard(key)
                self._sizes[key.kind] -= 1
        self._note_change(not have_ended)

    def _note_change(self, has_ended_early: bool) -> None:
        self._state.kinds = sum(1 << kind for kind, size in self._sizes.items() if size)
        if has_ended_early:
            self.clear_cache()

    def clear_cache(self) -> None:
        """Has the filter forget which sources it has dropped for entries and bans."""
        self._state.cache_salt = secrets.randbits(64)
