"""Reading a pinned ring so that a crash loses none of its records.

The ring keeps a record until it is overwritten. A ledger, pinned beside it, says which records
have yet to come to anything, and the next daemon reads those again.
"""

import mmap
import struct
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.maps import RingBuffer

AfterWritten = Callable[[Hashable, Callable[[], None]], None]
Ticket = Callable[[], None]  # Call it once the record's event has been handed to the log.
_ARRAY, _MMAPABLE = 2, 1 << 10
_TICKETS = 8190
# The ledger's words. A position is stored plus one, so that 0 is none. Each ticket has two words.
_HANDLED, _LOST, _FIRST_TICKET = 0, 1, 4
_LEDGER_BYTES = 8 * (_FIRST_TICKET + 2 * _TICKETS)
_HEADER = struct.Struct("=I4x")
_SMALLEST_RECORD = 120


def _span(size: int) -> int:
    return (_HEADER.size + size + 7) & ~7


def _open_ledger(pin: Path) -> mmap.mmap:
    if not pin.exists():
        created = libbpf.create_map("ledger", _ARRAY, 4, _LEDGER_BYTES, 1, _MMAPABLE)
        libbpf.pin_and_close(created, pin)
    with libbpf.opened(pin) as ledger:
        return _mapped(ledger, _LEDGER_BYTES)


def _mapped(descriptor: int, size: int, offset: int = 0, is_writable: bool = True) -> mmap.mmap:
    access = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
    return mmap.mmap(descriptor, size, prot=access, offset=offset)


class KeptRing:
    """The reading end of a ring. A record is done with once its handler has returned and the log
    has caught up, unless the handler takes a ticket."""

    def __init__(self, descriptor: int, size: int, ledger: Path) -> None:
        self.descriptor = descriptor
        self.is_behind = False
        self.after_written: AfterWritten = lambda _, then: then()
        self._size = size
        self._ring = RingBuffer(descriptor)
        self._consumer = _mapped(descriptor, mmap.PAGESIZE)
        self._words = memoryview(_open_ledger(ledger)).cast("Q")
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._current: int | None = None
        self._inherited = [at for at in self._slots() if self._words[at]]
        self._free = [at for at in reversed(self._slots()) if not self._words[at]]

    @staticmethod
    def _slots() -> range:
        return range(_FIRST_TICKET, _FIRST_TICKET + 2 * _TICKETS, 2)

    @property
    def lost(self) -> int:
        """Returns how many records a crash left unfinished, and the kernel then overwrote."""
        return self._words[_LOST]

    def _consumed(self) -> int:
        return int(struct.unpack_from("=Q", self._consumer)[0])

    def recover(self, owner_of: Callable[[bytes], int]) -> None:
        """Has the next `read` begin with what an earlier daemon left unfinished."""
        words, end = self._words, self._consumed()
        handled = words[_HANDLED] - 1 if words[_HANDLED] else end
        tickets = {words[at] - 1: words[at + 1] for at in self._inherited}
        with _mapped(self.descriptor, mmap.PAGESIZE + self._size, mmap.PAGESIZE, False) as memory:
            content = memory[mmap.PAGESIZE :] * 2
            intact_from = struct.unpack_from("=Q", memory)[0] - self._size
        words[_LOST] += sum(each < intact_from for each in tickets)
        words[_LOST] += (end - handled) // _SMALLEST_RECORD * (handled < intact_from)
        at = min(each for each in (*tickets, handled, end) if each >= intact_from)
        owners = set[int]()
        while at < end:
            (size,) = _HEADER.unpack_from(content, at % self._size)
            start = at % self._size + _HEADER.size
            record = content[start : start + size]
            owners.update(filter(None, [tickets.get(at)]))
            if at >= handled >= intact_from or at in tickets or owner_of(record) in owners:
                self._waiting.append((at, record))
            at += _span(size)
        words[_HANDLED] = (handled if handled >= intact_from else end) + 1

    def read(self, limit: int) -> Iterator[bytes]:
        """Yields up to `limit` new records, or all that were recovered."""
        self.is_behind = bool(self._waiting)
        if not self._waiting:
            at = self._consumed()
            for record in self._ring.read(limit):
                self._waiting.append((at, record))
                at += _span(len(record))
            self.is_behind = len(self._waiting) == limit
        while self._waiting:
            at, record = self._waiting.popleft()
            self._current = at
            yield record
            self._current = None
            self.after_written(self, partial(self._pass, at + _span(len(record))))
        while self._inherited:
            self._give_back(self._inherited.pop())

    def _pass(self, position: int) -> None:
        self._words[_HANDLED] = max(self._words[_HANDLED], position + 1)

    def ticket(self, owner: int = 0) -> Ticket:
        """Keeps the current record unfinished, and with it all later ones that have this owner."""
        if not self._free or self._current is None:
            return lambda: None
        at = self._free.pop()
        self._words[at + 1], self._words[at] = owner, self._current + 1
        return partial(self._give_back, at)

    def _give_back(self, at: int) -> None:
        def clear() -> None:
            self._words[at] = 0
            self._free.append(at)

        self.after_written((self, at), clear)

    def close(self) -> None:
        """The ledger stays mapped for as long as the log has yet to catch up."""
        self._consumer.close()
        self._ring.close()
