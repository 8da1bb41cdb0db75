"""Adding and removing list entries at run time, on disk and in the kernel alike."""

import time
from collections.abc import Iterable, Iterator, Sequence

from ebph._addresses import Span
from ebph._errors import Failure
from ebph._times import SECOND
from ebph.firewall.entries import EntryStore, ListEntry, Row, as_row
from ebph.kernel.loader.layout import const
from ebph.kernel.network.lists import KernelEntry, ListMaps

_SWEPT_AT_ONCE = 20_000


class RuntimeLists:
    """The entries that were added at run time, kept the same in the database and in the kernel."""

    def __init__(self, store: EntryStore) -> None:
        self.store = store
        self._maps: ListMaps | None = None

    def serve(self, maps: ListMaps | None) -> None:
        """Fills these maps, and keeps them up to date from now on."""
        self._maps = maps
        if maps:
            maps.add(_for_the_kernel(self.store.rows_in_force(time.time())))

    def add(self, entries: Sequence[ListEntry], share: float = 1) -> list[ListEntry]:
        """Adds the entries, and returns what is now in force for each.

        An automatic entry never shortens another. They may fill the lists up to this `share`.
        """
        room = share * const.MAX_LISTED
        while self.sweep():
            pass
        rows = list(map(as_row, entries))
        earlier = self.store.find(rows)
        size = self.store.count() + earlier.count(None)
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
        rows = [row for row, new, kept in zip(rows, entries, chosen, strict=True) if kept is new]
        self.store.change(added=rows)
        if self._maps:
            changed = (
                old for old, kept in zip(earlier, chosen, strict=True) if old and kept is not old
            )
            self._maps.add(_for_the_kernel(rows), map(_kernel_key, changed))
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
        self._discard(entries, have_ended=True)
        return bool(entries)

    def _discard(self, entries: Sequence[ListEntry], have_ended: bool = False) -> None:
        if entries:
            self.store.change(removed=entries)
            if self._maps:
                self._maps.remove(map(_kernel_key, entries), have_ended)


def _kernel_key(entry: ListEntry) -> tuple[bytes, int, bool]:
    return entry.prefix.packed, entry.prefix.length or 0, entry.list == "block"


def _for_the_kernel(rows: Iterable[Row]) -> Iterator[KernelEntry]:
    """A clock that was set back does not lengthen an entry past what was asked for."""
    now, monotonic = time.time(), time.monotonic_ns()
    drops = (const.DROP_BLOCK_LIST, const.DROP_BAN)
    for name, address, length, _, automatic, added, expires in rows:
        until = 0 if expires is None else monotonic + int((expires - max(now, added)) * SECOND)
        yield address, length, const.PASS_ALLOW_LIST if name == "allow" else drops[automatic], until


def _lasts_as_long(entry: ListEntry, other: ListEntry) -> bool:
    return entry.expires is None or (other.expires is not None and entry.expires >= other.expires)
