"""A thread that writes lines in order, so that a disk or a reader that hangs holds up nobody."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from ebph._stalls import is_blocked

# Past so many waiting bytes, each owner has a share of a larger room. Urgency doubles both.
_ROOM_FOR_ANYONE, _ROOM_FOR_SHARES, _SHARE = 8 << 20, 16 << 20, 2 << 20
_STALLED_AFTER = 0.25  # seconds
Line = tuple[Callable[[bytes], None], bytes]  # with what writes it


@dataclass
class _WaitingLines:
    """Lines that belong together, and what is to be told once they have been written."""

    lines: Sequence[Line]
    owner: Hashable
    size: int
    then: dict[Hashable, Callable[[], None]] = field(default_factory=dict)


class LineWriter:
    """Any thread may use it. A line that finds no room, or cannot be written, is counted."""

    def __init__(self, name: str) -> None:
        self.lost = 0
        self._name = name
        self._changed = threading.Condition()
        self._waiting: deque[_WaitingLines] = deque()  # The first is being written.
        self._size = 0
        self._sizes = Counter[Hashable]()
        self._began = 0.0
        self._thread: threading.Thread | None = None

    def put(self, *lines: Line, owner: Hashable = None, is_urgent: bool = False) -> None:
        size, factor = sum(map(len, {content for _, content in lines})), 1 + is_urgent
        with self._changed:
            has_share = self._sizes[owner] + size <= _SHARE * factor
            if self._size + size > (_ROOM_FOR_SHARES * factor if has_share else _ROOM_FOR_ANYONE):
                self.lost += len(lines)
                return
            if not self._waiting:
                self._began = time.monotonic()
                self._sizes.clear()
            self._waiting.append(_WaitingLines(lines, owner, size))
            self._size += size
            self._sizes[owner] += size
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self._thread.start()
            self._changed.notify()

    def after(self, key: Hashable, then: Callable[[], None]) -> None:
        """Calls `then` once all lines so far are out. It takes the place of one with its key."""
        with self._changed:
            if self._waiting:
                self._waiting[-1].then[key] = then
            else:
                then()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def stalled_for(self) -> float:
        """Returns the seconds for which one write has been stuck, or 0 if it only lacks a CPU."""
        seconds, thread = time.monotonic() - self._began, self._thread and self._thread.native_id
        is_late = self._waiting and seconds > _STALLED_AFTER
        return seconds if is_late and thread and is_blocked(thread) else 0

    def drain(self, patience: float = _STALLED_AFTER) -> None:
        """Waits for the lines so far, unless one of them takes more than `patience` seconds."""
        self.after(is_done := threading.Event(), is_done.set)
        while not is_done.is_set() and time.monotonic() - self._began < patience:
            is_done.wait(_STALLED_AFTER / 5)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                first = self._waiting[0]
            for write, content in first.lines:
                try:
                    write(content)
                except OSError:
                    self.lost += 1
            with self._changed:
                self._waiting.popleft()
                self._size -= first.size
                self._sizes[first.owner] -= first.size
                self._began = time.monotonic()
                for then in first.then.values():
                    then()
