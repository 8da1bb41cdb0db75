"""Reading recorded system calls: a trace a line, or what strace writes."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ebph._errors import BadInput
from ebph._files import Damaged, LineTooLong, Unpacked, blocks_of_lines
from ebph.profiles.strace import is_strace, read_strace

LONGEST_LINE = 32 << 20
_CALLS = re.compile(r"[\w:\s\xa0]*", re.ASCII)
_PID_OF_FILE = re.compile(r"\.([0-9]+)(?:\.[a-z][a-z0-9]*)?$")  # as strace -ff names them


class Trace(NamedTuple):
    """One thread's recorded calls, in order, and a name to report them by."""

    name: str
    steps: list[str]


def read_traces(
    file: io.BufferedReader, name: str, note_unread: Callable[[int], None] = lambda line: None
) -> Iterator[Trace]:
    """`note_unread` gets the number of each line that strace cannot have written."""
    try:
        lines = _lines(file, name)
        if not (first := next(lines, None)):
            return
        if _split(first[1]) and not is_strace(first[1]):
            yield from _read_plain(chain([first], lines), name)
        else:
            yield from _read_strace(chain([first], lines), name, note_unread)
    except Damaged as error:
        raise BadInput(f"{name} is damaged or cut short: {error}") from error


def _lines(file: io.BufferedReader, name: str) -> Iterator[tuple[int, str]]:
    number, blocks = 0, blocks_of_lines(Unpacked(file).pieces(), LONGEST_LINE)
    try:
        for number, line in enumerate(chain.from_iterable(blocks), 1):
            if line.strip() and not (line.startswith("#") and "\t" not in line):
                yield number, line
    except LineTooLong:
        raise BadInput(f"{name}:{number + 1}: the line is over {LONGEST_LINE >> 20} MiB") from None


def _split(line: str) -> Trace | None:
    name, tab, calls = line.partition("\t")
    return Trace(name, calls.lower().split()) if tab and _CALLS.fullmatch(calls) else None


def _read_plain(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Trace]:
    for number, line in lines:
        if not (trace := _split(line)):
            raise BadInput(
                f"{name}:{number}: expected a name, a tab, and call names or numbers between spaces"
            )
        yield trace


def _read_strace(
    lines: Iterable[tuple[int, str]], name: str, note_unread: Callable[[int], None]
) -> Iterator[Trace]:
    unread, is_empty = list[int](), True

    def note(line: int) -> None:
        unread[:1] = [line]
        note_unread(line)

    own = found[1] if (found := _PID_OF_FILE.search(name)) else "main"
    for pid, steps in read_strace(lines, note):
        is_empty = False
        yield Trace(pid or own, steps)
    if is_empty and unread:
        raise BadInput(f"{name} holds neither `NAME<tab>CALL CALL...` lines nor strace's output")
