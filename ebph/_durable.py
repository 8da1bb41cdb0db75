"""Making what was written outlast a loss of power, and keeping what was damaged."""

import os
import time
from pathlib import Path

from ebph import _lookups


def flush(path: Path) -> None:
    """Writes a file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def set_aside(path: Path) -> Path:
    """Renames a damaged file, and returns its new path."""
    _lookups.require_writable(path.parent)
    return path.rename(f"{path}.damaged-{time.time_ns()}")
