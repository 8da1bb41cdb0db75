"""Seeing to it that a stop ends, whatever the disk does."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ebph import _lookups
from ebph._stalls import Stalled

LONGEST_STOP = 240  # seconds
_PATIENCE = 10  # for a filesystem that does not answer


def give_up_if_stuck(state: Path, last_step: Callable[[str], None]) -> None:
    """Ends the process, as a crash would, unless it ends in time. What it learned is pinned."""

    def watch() -> None:
        began = answered = time.monotonic()
        reason = f"the stop took over {LONGEST_STOP} s"
        while time.monotonic() < began + LONGEST_STOP:
            time.sleep(1)
            try:
                _lookups.require_writable(state)
                answered = time.monotonic()
            except Stalled as error:
                if time.monotonic() > answered + _PATIENCE:
                    reason = str(error.strerror)
                    break
        try:
            last_step(reason)
        finally:
            os._exit(1)

    threading.Thread(target=watch, name="stop", daemon=True).start()
