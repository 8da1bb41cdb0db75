"""An inline worker's answers, on their way to the holder."""

import contextlib
import socket
import time
from array import array

from ebph.signatures.holder import DROPS, MOST_ANSWERS

_LONGEST_WAIT = 200_000  # nanoseconds
_USABLE_SHARE = 0.9  # of the time limit


class Answers:
    """Sends answers in small batches, and knows when one would come too late."""

    def __init__(self, channel: socket.socket, timeout: int) -> None:
        self._channel, self._timeout = channel, timeout
        self._words = array("Q")
        self._began = self._sent_at = self._last_took = 0

    def has_time_for(self, arrival: int) -> bool:
        """Without this a worker that had fallen behind would be late for every packet."""
        self._began = time.monotonic_ns()
        if self._began + self._last_took < arrival + self._timeout * _USABLE_SHARE:
            return True
        self._last_took -= self._last_took // 8  # One slow packet must not count for ever.
        self._began = 0
        return False

    def add(self, ticket: int, arrival: int, answer: int) -> bool:
        """Returns whether the packet is still waiting for it."""
        now = time.monotonic_ns()
        if self._began:
            self._last_took = min(now - self._began, self._timeout // 2)
        if not ticket or now >= arrival + self._timeout:
            return False
        self._words.append(answer | ticket)
        # The next packet may hang this worker, and must not take a drop with it.
        is_due = answer == DROPS or now > self._sent_at + _LONGEST_WAIT
        if is_due or len(self._words) == MOST_ANSWERS:
            self.flush()
        return True

    def flush(self) -> None:
        if self._words:
            with contextlib.suppress(OSError):  # With no holder, no packet waits.
                self._channel.send(self._words, socket.MSG_DONTWAIT)
            self._sent_at = time.monotonic_ns()
            del self._words[:]
