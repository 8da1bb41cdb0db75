"""The backups of the hooks that see accesses, and the count of what neither of a pair has seen."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from ebph.kernel.loader import libbpf
from ebph.kernel.loader.access_hooks import CHECKED_FUNCTIONS, ENTERED_FUNCTIONS, OPEN_FUNCTIONS
from ebph.kernel.loader.layout import const
from ebph.kernel.monitor.access_loader import AccessLoader
from ebph.kernel.monitor.skips import Skips

TCP_HOOK = "on_tcp_state"
_PROGRAMS = {
    **dict.fromkeys(OPEN_FUNCTIONS, "on_open_result"),
    **ENTERED_FUNCTIONS,
    **CHECKED_FUNCTIONS,
    TCP_HOOK: TCP_HOOK,
}
_PLACES = {hook: const.WATCHED_SKIPS + number for number, hook in enumerate(_PROGRAMS)}


class _Primary(NamedTuple):
    """A hook's link, and how many of its runs nothing had made up for when it was first seen."""

    link: int
    lost_before: int


class AccessBackups:
    """Follows the primary hooks by name, and attaches a backup to each that can have one."""

    def __init__(self, loader: AccessLoader, skips: Skips) -> None:
        self._loader = loader
        self._skips = skips
        self._lock = threading.Lock()
        self._primaries: dict[str, _Primary] = {}
        self._lost_earlier = 0

    def follow(self, hook: str, link: int) -> None:
        """Counts the hook's skips from now on. It keeps the link open until `drop`."""
        with self._lock:
            self._primaries[hook] = _Primary(os.dup(link), self._unseen(hook, link))
        if hook in _PLACES:
            self._skips.locate(_PLACES[hook], link)

    def drop(self, is_chosen: Callable[[str], bool] = lambda _: True) -> None:
        with self._lock:
            for hook in list(filter(is_chosen, self._primaries)):
                self._lost_earlier += self._lost_by(hook)
                os.close(self._primaries.pop(hook).link)

    def attach(self, hook: str) -> int | None:
        """Returns the link of a new backup, or None if this hook or this kernel has none."""
        with contextlib.suppress(OSError):
            if hook == TCP_HOOK:
                return self._loader.on_tracepoint(hook, "sock/inet_sock_set_state", _PLACES[hook])
            if hook in _PLACES:
                is_return = hook in OPEN_FUNCTIONS
                return self._loader.on_probes(_PROGRAMS[hook], [hook], is_return, _PLACES[hook])
        return None

    def _unseen(self, hook: str, link: int) -> int:
        skipped = libbpf.skipped_runs(link)
        return skipped - (self._skips.stood_in(_PLACES[hook]) if hook in _PLACES else 0)

    def _lost_by(self, hook: str) -> int:
        link, lost_before = self._primaries[hook]
        # Any kernel skips that one for packets that arrive while it runs, and those do not matter.
        if hook == TCP_HOOK and not self._skips.stood_in(_PLACES[hook]):
            return 0
        return max(0, self._unseen(hook, link) - lost_before)

    @property
    def lost_checks(self) -> int:
        with self._lock:
            return self._lost_earlier + sum(map(self._lost_by, self._primaries))
