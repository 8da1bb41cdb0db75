"""Progress through a long file, on standard error."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
_QUIET_SECONDS = 1
_SECONDS_BETWEEN_LINES = 5


def with_progress(items: Iterable[T], file: io.BufferedReader, noun: str) -> Iterator[T]:
    """Yields the items, and shows how far it has come.

    A terminal gets one line that changes; anything else, a line every few seconds.
    """
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_QUIET_SECONDS if on_terminal else _SECONDS_BETWEEN_LINES)
    try:
        for count, item in enumerate(items, 1):
            yield item
            if time.monotonic() >= due:
                due = time.monotonic() + (0.2 if on_terminal else _SECONDS_BETWEEN_LINES)
                line = f"{count:,} {noun}{_share_read(file)}"
                print(
                    f"{line}\x1b[K" if on_terminal else line,
                    end="\r" if on_terminal else "\n",
                    file=sys.stderr,
                    flush=True,
                )
    finally:
        if on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def _share_read(file: io.BufferedReader) -> str:
    with contextlib.suppress(OSError, ZeroDivisionError):  # a pipe has no size
        return f", {file.tell() / os.fstat(file.fileno()).st_size:.0%}"
    return ""
