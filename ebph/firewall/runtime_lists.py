"""Adding and removing list entries at run time, on disk and in the kernel alike."""

import time
from collections.abc import Iterable, Sequence

from ebph._addresses import Span
from ebph._errors import Failure
from ebph._times import SECOND
from ebph.firewall.entries import EntryStore, ListEntry
from ebph.kernel.loader.layout import const
from ebph.kernel.network.packet_filter import FilterMaps

_SWEPT_AT_ONCE = 20_000


class RuntimeLists:
    """The entries that were added at run time, kept the same in the database and in the kernel."""

    def __init__(self, store: EntryStore) -> None:
        self.store = store
        self._maps: FilterMaps | None = None

    def serve(self, maps: FilterMaps | None) -> None:
        """Fills these maps, and keeps them up to date from now on."""
        self._maps = maps
        self._load(self.store.in_force(time.time()))

    def _load(self, entries: Iterable[ListEntry]) -> None:
        for entry in entries if self._maps else ():
            remaining = entry.remaining(time.time())
            until = 0 if remaining is None else time.monotonic_ns() + int(remaining * SECOND)
            outcome = const.DROP_BAN if entry.automatic else const.DROP_BLOCK_LIST
            outcome = const.PASS_ALLOW_LIST if entry.list == "allow" else outcome
            assert self._maps
            self._maps.add(entry.prefix.packed, entry.prefix.length or 0, outcome, until)

    def add(self, entries: Sequence[ListEntry], share: float = 1) -> list[ListEntry]:
        """Adds the entries, and returns what is now in force for each.

        An automatic entry never shortens another. They may fill the lists up to this `share`.
        """
        now, room = time.time(), share * const.MAX_LISTED
        while self.sweep():
            pass
        earlier = [self.store.get(entry.list, entry.prefix) for entry in entries]
        size = sum(self.store.sizes(now).values()) + earlier.count(None)
        if size > room < const.MAX_LISTED and None in earlier:
            raise Failure("the block list has no more room for bans of this kind")
        if size > const.MAX_LISTED:
            raise Failure(
                f"over {const.MAX_LISTED} entries would have been added at run time; put long"
                " lists in firewall.block_files"
            )
        chosen = [
            old if old and new.automatic and _lasts_as_long(old, new) else new
            for old, new in zip(earlier, entries, strict=True)
        ]
        self.store.change(added=chosen)
        self._load(chosen)
        return chosen

    def remove(self, name: str, prefixes: Iterable[Span]) -> list[ListEntry]:
        now = time.time()
        found = (self.store.get(name, prefix) for prefix in prefixes)
        entries = [entry for entry in found if entry and entry.is_in_force(now)]
        self._discard(entries)
        return entries

    def lift_bans_on(self, spans: Iterable[Span]) -> list[tuple[ListEntry, Span]]:
        now = time.time()
        bans = {
            entry: span
            for span in spans
            for entry in (*self.store.covering(span, now), *self.store.bans_inside(span))
            if entry.automatic
        }
        self._discard(list(bans))
        return list(bans.items())

    def sweep(self) -> bool:
        """Frees the room of some entries that have expired. Returns whether there were any."""
        entries = self.store.expired(time.time(), _SWEPT_AT_ONCE)
        self._discard(entries)
        return bool(entries)

    def _discard(self, entries: Sequence[ListEntry]) -> None:
        if entries:
            self.store.change(removed=entries)
        if self._maps:
            for name, prefix, *_ in entries:
                self._maps.remove(prefix.packed, prefix.length or 0, blocks=name == "block")


def _lasts_as_long(entry: ListEntry, other: ListEntry) -> bool:
    return entry.expires is None or (other.expires is not None and entry.expires >= other.expires)
