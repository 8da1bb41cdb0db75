"""Weighing a delayed burst as a whole, though its calls come too slowly to share one report."""

from ebph.kernel.loader.layout import const
from ebph.profiles.bursts import Burst

_MOST_REMEMBERED = 1024


class DelayedBursts:
    """Remembers the latest part of each burst that was delayed, by the kernel's name for it."""

    def __init__(self) -> None:
        self._latest: dict[int, Burst | None] = {}

    def note_delay(self, token: int) -> None:
        self._latest.setdefault(token, None)
        if len(self._latest) > _MOST_REMEMBERED:
            del self._latest[next(iter(self._latest))]

    def add_earlier_calls(self, burst: Burst) -> None:
        """Gives this part the odd calls of those before it, as far back as the locality frame."""
        if not (earlier := self._latest.get(burst.token)):
            return
        burst.oddities[:0] = (
            each
            for each in earlier.oddities
            if (burst.first.serial - each.event.serial) % 2**32 < const.FRAME
        )
        if earlier.peer:
            burst.client_since = earlier.client_since

    def note_verdict(self, burst: Burst, is_high: bool) -> None:
        """Keeps the calls for the next part, unless they have raised their alert."""
        if burst.token in self._latest:
            self._latest[burst.token] = None if is_high else burst
