"""Dealing with what a daemon left in the kernel, without starting another."""

import contextlib
import shutil
import time
from pathlib import Path

from ebph.kernel.monitor.programs import detach_hooks
from ebph.kernel.monitor.tables import HoldTables, Tables
from ebph.profiles import archive
from ebph.profiles.catalog import Catalog
from ebph.profiles.store import Store
from ebph.response.holds import Holds, everyone

_PARENTS_REACT_WITHIN = 0.05


def release_everyone(pins: Path) -> None:
    """Ends the kernel's licence to respond, then resumes whoever it holds."""
    with contextlib.suppress(FileNotFoundError), contextlib.closing(Tables(pins)) as tables:
        settings = tables.settings[0]
        settings.lease_until = 0
        tables.settings[0] = settings
    with contextlib.suppress(FileNotFoundError), contextlib.closing(HoldTables(pins)) as held:
        if any(True for _ in held.holds.keys()):  # noqa: SIM118
            # Again for a stop that was under way, and for a su that reacts to it.
            for _ in range(3):
                Holds(held).resume(everyone)
                time.sleep(_PARENTS_REACT_WITHIN)
            Holds(held).resume(everyone)


def is_throwaway(pins: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), contextlib.closing(Tables(pins)) as tables:
        return not tables.settings[0].saving
    return False


def save_leftovers(pins: Path, state: Path) -> None:
    try:
        tables = Tables(pins)
    except FileNotFoundError:
        return
    with contextlib.closing(tables):
        catalog, store = Catalog(tables), Store(state)
        if tables.settings[0].saving:
            archive.recall(catalog, store)
            archive.save(catalog, store)


def discard_monitor(pins: Path) -> None:
    release_everyone(pins)
    detach_hooks(pins)
    for folder in pins.glob("maps-*"):
        shutil.rmtree(folder)
