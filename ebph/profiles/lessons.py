"""Teaching a server the harmless pairs of its anomalies, and keeping an intruder's pairs out."""

import asyncio
import time
from collections import OrderedDict, deque
from typing import NamedTuple

from ebph._times import SECOND
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.programs import Monitor
from ebph.profiles.acceptance import never_learn, without
from ebph.profiles.catalog import Catalog, ProfileEntry, is_detecting
from ebph.profiles.pairs import Cells

REQUEST_SECONDS = 1.0  # A connection may carry many requests, which only time tells apart.
_VERDICT_SECONDS = 5  # A footprint's verdict may wait for the package manager's.
_MOST_WAITING = 4096
_MOST_SUSPECTS = 4096
RequestKey = tuple[int, int]


def request_key(event: struct.event) -> RequestKey:
    """Returns the name of the work that a thread is at: its client's request, or else itself."""
    return (event.request, 0) if event.request & const.FOR_CLIENT else (0, event.tid)


class Lesson(NamedTuple):
    """The pairs that one request brought. Its times are the kernel's."""

    entry: ProfileEntry
    request: RequestKey
    began: int
    ended: int
    harmless: Cells  # to be taught, unless the request turns out to be high
    telling: Cells  # to be kept out, if it does


class Lessons:
    """Holds each request's pairs until it is known whether that request raised a high alert."""

    def __init__(self, monitor: Monitor, catalog: Catalog) -> None:
        self._monitor = monitor
        self._catalog = catalog
        self._suspects: OrderedDict[RequestKey, deque[int]] = OrderedDict()
        self._waiting: deque[tuple[float, Lesson]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def note_high(self, request: RequestKey, moment: int) -> None:
        self._suspects.setdefault(request, deque(maxlen=16)).append(moment)
        self._suspects.move_to_end(request)
        if len(self._suspects) > _MOST_SUSPECTS:
            self._suspects.popitem(last=False)

    def is_suspect(self, request: RequestKey, began: int, ended: int) -> bool:
        margin = REQUEST_SECONDS * SECOND
        return any(began - margin <= at <= ended + margin for at in self._suspects.get(request, ()))

    def offer(self, lesson: Lesson) -> None:
        self._waiting.append((time.monotonic() + _VERDICT_SECONDS, lesson))
        if len(self._waiting) > _MOST_WAITING:
            self._settle(self._waiting.popleft()[1], may_teach=False)
        self._timer = self._timer or asyncio.get_running_loop().call_later(1, self._settle_due)

    def _settle_due(self) -> None:
        while self._waiting and self._waiting[0][0] <= time.monotonic():
            self._settle(self._waiting.popleft()[1], may_teach=True)
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(1, self._settle_due) if self._waiting else None

    def _settle(self, lesson: Lesson, may_teach: bool) -> None:
        entry = lesson.entry
        if self.is_suspect(lesson.request, lesson.began, lesson.ended):
            self.keep_out(entry, lesson.telling, lesson.began)
        elif may_teach and lesson.harmless and lesson.began > entry.overruled_at:
            for cell, distances in without(lesson.harmless, entry.never_learned).items():
                self._monitor.control(
                    const.CONTROL_TEACH, entry.id, *cell, distances, const.SET_TEST
                )
            entry.revision += 1

    def keep_out(self, entry: ProfileEntry, cells: Cells, seen_at: int) -> None:
        """Sees that these pairs do not become normal. A profile that reports remembers them."""
        profile = self._catalog.tables.profiles.get(entry.id)
        if not profile or seen_at <= entry.overruled_at:
            return
        # In training, a request also brings ordinary pairs that simply had not come yet.
        if is_detecting(profile):
            never_learn(entry, cells)
        turned_normal_since = profile.normal_time >= seen_at - self._monitor.settings.paused
        if not is_detecting(profile) or turned_normal_since:
            self._unteach(entry, cells)
        entry.revision += 1

    def enforce(self, entry: ProfileEntry) -> None:
        """Call this when a profile turns normal, since it then takes all that it has trained on."""
        self._unteach(entry, entry.never_learned)

    def _unteach(self, entry: ProfileEntry, cells: Cells) -> None:
        for cell, distances in cells.items():
            self._monitor.control(const.CONTROL_UNTEACH, entry.id, *cell, distances)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            self._settle(self._waiting.popleft()[1], may_teach=False)
