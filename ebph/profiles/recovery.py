"""Dealing with what a daemon left in the kernel, without starting another."""

import contextlib
import shutil
from pathlib import Path

from ebph.kernel.monitor.hooks import detach_hooks
from ebph.kernel.monitor.tables import Tables
from ebph.profiles import archive
from ebph.profiles.catalog import Catalog
from ebph.profiles.store import Store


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
    detach_hooks(pins)
    for folder in pins.glob("maps-*"):
        shutil.rmtree(folder)
