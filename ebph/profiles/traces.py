"""Reading recorded system calls: a trace a line, or what strace writes."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from ebph._errors import BadInput
from ebph._files import Damaged, LineTooLong, Unpacked, blocks_of_lines

# Steps that are not calls. No call's name has such a character.
SIGNAL, EXEC = "<signal>", "<exec>"
LONGEST_LINE = 32 << 20
_CALLS = re.compile(r"[\w:\s]*", re.ASCII)
_STRACE = re.compile(
    r"""(?:\[pid\ +(?P<bracketed>\d+)(?:<.*?>)?\]|(?P<pid>\d+)(?:<.*?>)?(?=\s))?\s*
    (?:(?:[\d:]+[:.]\d[\d.]*|\[\ *[0-9a-f?]+\]|\(\+\ *[\d.]+\))\s+)*  # times, number and address
    (?: (?P<call>[a-z_]\w*)\(
      | <\.\.\.\ (?P<resumed>\w+)\ resumed>
      | ---\ (?P<signal>SIG\w+)
      | \+\+\+\ (?P<end>exited|killed|superseded) )""",
    re.VERBOSE | re.ASCII,
)
_INTERRUPTED = re.compile(r"= (?:\? ERESTART\w+|-1 EINTR) \([^\"]*$")
_SUCCEEDED = re.compile(r"\) += 0(?: <[\d.]+>)?$")
_ATTACHED = re.compile(r"strace: Process (\d+) attached")


class Trace(NamedTuple):
    """One thread's recorded calls, in order, and a name to report them by."""

    name: str
    steps: list[str]


def read_traces(file: io.BufferedReader, name: str) -> Iterator[Trace]:
    try:
        lines = _lines(file, name)
        first = next(lines, None)
        if first:
            is_plain = _split(first[1]) and not _STRACE.match(first[1])
            yield from (_read_plain if is_plain else _read_strace)(chain([first], lines), name)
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


@dataclass
class _Thread:
    """Collects one thread's steps from strace's lines.

    It keeps signal handlers and restarted calls apart, as the daemon does.
    """

    steps: list[str] = field(default_factory=list)
    interrupted: str | None = None
    # Where each signal came, and what it interrupted. Only a sigreturn shows that it had a handler.
    signals: list[tuple[int, str | None]] = field(default_factory=list)

    def begin(self, call: str) -> None:
        repeated, self.interrupted = self.interrupted == call, None
        if call in ("rt_sigreturn", "sigreturn") and self.signals:
            position, self.interrupted = self.signals.pop()
            self.steps.insert(position, SIGNAL)
        if not repeated:
            self.steps.append(call)

    def finish(self, call: str, line: str) -> None:
        if _INTERRUPTED.search(line) and "sigreturn" not in call:
            self.interrupted = call
        elif call in ("execve", "execveat") and _SUCCEEDED.search(line):
            self.steps.append(EXEC)
            self.signals.clear()


def _read_strace(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Trace]:
    """Yields a trace for each thread. Lines of other kinds are the program's own output."""
    threads: dict[str, _Thread] = {}
    attached: set[str] = set()
    found = False
    for _, line in lines:
        attached.update(_ATTACHED.findall(line))
        if not (match := _STRACE.match(line)):
            continue
        found, pid = True, match["pid"] or match["bracketed"] or ""
        # On standard error, strace gives no pid while there is only one thread.
        if not pid and len(threads) == 1:
            (pid,) = threads
        elif attached and pid not in threads and pid not in attached and "" in threads:
            threads[pid] = threads.pop("")
        thread = threads.setdefault(pid, _Thread())
        if match["end"]:
            yield Trace(pid or "main", threads.pop(pid).steps)
        elif match["signal"]:
            thread.signals.append((len(thread.steps), thread.interrupted))
        else:
            if match["call"]:
                thread.begin(match["call"])
            thread.finish(match["call"] or match["resumed"], line)
    if not found:
        raise BadInput(f"{name} holds neither `NAME<tab>CALL CALL...` lines nor strace's output")
    yield from (Trace(pid or "main", thread.steps) for pid, thread in threads.items())
