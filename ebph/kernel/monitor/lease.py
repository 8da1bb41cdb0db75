"""The lease under which accesses are refused. A traffic spike must not make it lapse."""

import threading
import time
from collections.abc import Callable

from ebph._times import SECOND
from ebph.kernel.monitor.programs import Monitor

LEASE = 3 * SECOND
RENEWAL_SECONDS = 0.5
_LONGEST_BACKLOG = 30 * SECOND


class Lease:
    """Renews it from a thread, unless the event loop has long failed to renew the monitor's."""

    def __init__(self, monitor: Monitor, renew: Callable[[int], None]) -> None:
        self._monitor = monitor
        self._renew = renew
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._is_over.wait(RENEWAL_SECONDS):
            if (now := time.monotonic_ns()) < self._monitor.settings.lease_until + _LONGEST_BACKLOG:
                self._renew(now + LEASE)

    def close(self) -> None:
        self._is_over.set()
        self._thread.join()
