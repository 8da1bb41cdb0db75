"""Reading one jail's files in threads, so that a filesystem which hangs stalls only its own."""

import contextlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from ebph.jails.tails import Tail, Taker

_BYTES_A_FETCH = 1 << 20
_STUCK_SECONDS = 2
# A thread is started only when all the others are busy.
_threads = ThreadPoolExecutor(4096, "tails")


@dataclass
class _Fetch:
    """Some tails of one device, which a thread reads one after the other."""

    tails: deque[Tail]
    moved_at: float = field(default_factory=time.monotonic)
    future: Future[None] = field(default_factory=Future)
    done: deque[Tail] = field(default_factory=deque)

    def run(self) -> None:
        size = 0
        while self.tails and size < _BYTES_A_FETCH:
            with contextlib.suppress(OSError):  # It is tried again at the next tick.
                size += self.tails[0].fetch()
            self.done.append(self.tails.popleft())
            self.moved_at = time.monotonic()


class TailReader:
    """Has at most one fetch under way for each device. `wake` is called when one is over."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._fetches: dict[int, _Fetch] = {}

    def is_reading(self, tail: Tail) -> bool:
        return tail.found.device in self._fetches

    def stuck_on(self) -> str | None:
        for fetch in self._fetches.values():
            if time.monotonic() > fetch.moved_at + _STUCK_SECONDS:
                for tail in list(fetch.tails)[:1] if not fetch.future.done() else ():
                    return tail.found.path
        return None

    def start(self, tails: Iterable[Tail]) -> None:
        wanted = defaultdict(list)
        for tail in tails:
            if tail.has_news and not self.is_reading(tail):
                wanted[tail.found.device].append(tail)
        for device, chosen in wanted.items():
            chosen.sort(key=lambda tail: tail.fetched_at)
            fetch = self._fetches[device] = _Fetch(deque(chosen))
            fetch.future = _threads.submit(fetch.run)
            fetch.future.add_done_callback(lambda _: self._wake())

    def hand_over(self, take: Taker) -> bool:
        """Gives `take` one piece that has been fetched, and returns whether there was one."""
        for device, fetch in list(self._fetches.items()):
            if not fetch.future.done():
                continue
            fetch.future.result()
            while fetch.done and not fetch.done[0].has_piece:
                fetch.done.popleft()
            if fetch.done:
                fetch.done.popleft().hand_over(take)
            if not fetch.done:
                del self._fetches[device]
            return True
        return False

    @staticmethod
    def close(descriptor: int) -> None:
        """Closing waits for a file server too."""
        _threads.submit(os.close, descriptor)
