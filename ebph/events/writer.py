"""A thread that writes lines in order, so that a disk or a reader that hangs holds up nobody."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

_MOST_WAITING = 8 << 20  # bytes, and as many again for what is urgent
_STALLED_AFTER = 0.25  # seconds


@dataclass
class _WaitingLine:
    """A line, what writes it, and what is to be told once it has been."""

    write: Callable[[bytes], None]
    content: bytes
    then: dict[Hashable, Callable[[], None]] = field(default_factory=dict)


class LineWriter:
    """Any thread may use it. A line that finds no room, or cannot be written, is counted."""

    def __init__(self, name: str) -> None:
        self.lost = 0
        self._name = name
        self._changed = threading.Condition()
        self._waiting: deque[_WaitingLine] = deque()  # The first is being written.
        self._size = 0
        self._began = 0.0
        self._thread: threading.Thread | None = None

    def put(self, write: Callable[[bytes], None], content: bytes, is_urgent: bool = False) -> None:
        with self._changed:
            if self._size + len(content) > _MOST_WAITING * (1 + is_urgent):
                self.lost += 1
                return
            if not self._waiting:
                self._began = time.monotonic()
            self._waiting.append(_WaitingLine(write, content))
            self._size += len(content)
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
        """Returns the seconds for which one write has been stuck, or 0."""
        seconds = time.monotonic() - self._began
        return seconds if self._waiting and seconds > _STALLED_AFTER else 0

    def drain(self, patience: float = _STALLED_AFTER) -> None:
        """Waits for the lines so far, unless one of them takes more than `patience` seconds."""
        self.after(is_done := threading.Event(), is_done.set)
        while not is_done.is_set() and time.monotonic() - self._began < patience:
            is_done.wait(_STALLED_AFTER / 5)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                line = self._waiting[0]
            try:
                line.write(line.content)
            except OSError:
                self.lost += 1
            with self._changed:
                self._waiting.popleft()
                self._size -= len(line.content)
                self._began = time.monotonic()
                for then in line.then.values():
                    then()
