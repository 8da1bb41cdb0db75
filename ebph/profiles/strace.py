"""Reading what strace writes, with any of its stamps and quiet flags, as each thread's calls."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ebph.kernel.loader.calls import ARCHITECTURES, call_names

# Steps that are not calls. No call's name has such a character.
SIGNAL, EXEC = "<signal>", "<exec>"
_LINE = re.compile(
    r"""(?:\[pid\ +(?P<bracketed>\d+)(?:<.*?>)?\]|(?P<pid>\d{1,7})(?:<.*?>)?(?=\s))?\s*
    (?:(?:\d[\d:.]*|\[[\w :?.,-]*\]|\(\+\ *[\d.]+\))\s+)*  # times, number, address and context
    (?: (?P<call>[a-z_]\w*)\(
      | <\.\.\.\ (?P<resumed>\w+)\ resumed>
      | ---\ (?:stopped\ by\ )?(?P<signal>SIG\w+)
      | \+\+\+\ (?P<end>exited|killed|superseded)
      | \[\ Process\ PID=\d+\ runs\ in )""",
    re.VERBOSE | re.ASCII,
)
# Its own messages, stacks, dumps of data, and the summary.
_ASIDE = re.compile(
    r"\S*strace: | > | \| [0-9a-f]{5} | \* \d+ bytes|% time |-{6} -|System call usage"
    r"| *\d+\.\d\d +\d+\.\d+ +\d*.* \w+$"
)
_ENDING = re.compile(r"\) += (?:[-\d?])|<(?:unfinished|detached|pid changed to \d+) \.\.\.>$")
_INTERRUPTED = re.compile(r"= (?:\? ERESTART\w+|-1 EINTR) \([^\"]*$")
_RETURNED = re.compile(r"\) += (\d+)(?:<.*?>)?(?: /\* (\d+) in .*?\*/)?(?: <[\d.]+>)?\s*$")
_CHILD = re.compile(r"(?:strace: Process |--- SIGCHLD .*si_pid=)(\d+)")
_FORKS = ("clone", "clone3", "fork", "vfork")


class _Line(NamedTuple):
    """What one line of strace's says. Its `pid` is empty if it names none."""

    pid: str
    kind: str  # call, resumed, signal or end
    name: str = ""
    is_interrupted: bool = False
    returned: str = ""  # only of an exec or a fork
    makes_thread: bool = False


@cache
def _known_calls() -> frozenset[str]:
    return frozenset(n.rpartition(":")[2] for arch in ARCHITECTURES for n in call_names(arch))


def is_strace(line: str) -> bool:
    return bool(_LINE.match(line))


def _with_outcome(line: _Line, text: str) -> _Line:
    if _INTERRUPTED.search(text) and "sigreturn" not in line.name:
        return line._replace(is_interrupted=True)
    if line.name.startswith(("execve", *_FORKS)) and (found := _RETURNED.search(text)):
        return line._replace(returned=found[2] or found[1])
    return line


def _parse(text: str) -> _Line | None:
    if not (match := _LINE.match(text)):
        return None
    pid, name = match["pid"] or match["bracketed"] or "", match["call"] or match["resumed"]
    if not name:
        is_delivered = match["signal"] and "--- stopped" not in match[0]
        return _Line(pid, "signal" if is_delivered else "end" if match["end"] else "")
    if name not in _known_calls() and not _ENDING.search(text):  # The program printed it.
        return None
    kind = "call" if match["call"] else "resumed"
    return _with_outcome(_Line(pid, kind, name, makes_thread="CLONE_THREAD" in text), text)


def _read_lines(
    texts: Iterable[tuple[int, str]], note_unread: Callable[[int], None]
) -> tuple[list[_Line], set[str]]:
    """Returns the lines, and the pids of all threads but the first."""
    lines, children = list[_Line](), set[str]()
    is_open = has_pid_column = False
    distinct: dict[_Line, _Line] = {}  # A long trace is a few lines over and over.
    for number, text in texts:
        children.update(_CHILD.findall(text))
        # On standard error, strace's lines start wherever the program's output has ended.
        line = _parse(text) or _parse(text[max(0, text.find("[pid ")) :])
        has_pid_column = has_pid_column if lines else bool(line and line.pid and "[pid" not in text)
        if line and (line.pid or not has_pid_column):
            lines += [distinct.setdefault(line, line)] if line.kind else []
            is_open = bool(line.name) and not _ENDING.search(text)
        elif is_open and _ENDING.search(text):
            lines[-1], is_open = _with_outcome(lines[-1], text), False
        elif not _ASIDE.match(text):
            note_unread(number)
    children.update(line.returned for line in lines if line.name in _FORKS)
    return lines, children


@dataclass(eq=False)
class _Thread:
    """Collects one thread's steps from strace's lines.

    It keeps signal handlers and restarted calls apart, as the daemon does.
    """

    steps: list[str] = field(default_factory=list)
    interrupted: str | None = None
    # Where each signal came, and what it interrupted. Only a sigreturn shows that it had a handler.
    signals: list[tuple[int, str | None]] = field(default_factory=list)
    is_making_thread: bool = False

    def take(self, line: _Line) -> None:
        if line.kind == "signal":
            self.signals.append((len(self.steps), self.interrupted))
        elif line.kind == "call":
            self._begin(line.name)
            self.is_making_thread = line.makes_thread
        if line.is_interrupted:
            self.interrupted = line.name
        elif line.name.startswith("execve") and line.returned == "0":
            self.steps.append(EXEC)
            self.signals.clear()

    def _begin(self, call: str) -> None:
        repeated, self.interrupted = self.interrupted == call, None
        if call in ("rt_sigreturn", "sigreturn") and self.signals:
            position, self.interrupted = self.signals.pop()
            self.steps.insert(position, SIGNAL)
        if not repeated:
            self.steps.append(call)


def _first_pid(lines: list[_Line], start: int, children: set[str]) -> str:
    """Returns the pid of a run's first thread, which standard error shows only beside others."""
    firsts, has_forks = dict[str, _Line](), False
    for line in map(lines.__getitem__, range(start, len(lines))):
        if not line.pid and (line.kind == "end" or line.name == "exit_group"):
            break
        has_forks |= line.name in _FORKS
        if line.pid and line.pid not in children:
            firsts.setdefault(line.pid, line)
    # If forks were not traced, one that begins with an exec is a child, and the oldest is not.
    others = (pid for pid, line in firsts.items() if has_forks or line[1:3] != ("call", "execve"))
    return min(others, key=lambda pid: (firsts[pid].kind != "resumed", int(pid)), default="")


def read_strace(
    texts: Iterable[tuple[int, str]], note_unread: Callable[[int], None]
) -> Iterator[tuple[str, list[str]]]:
    """Yields each thread's pid, which may be empty, and its steps, in the order that they end."""
    lines, children = _read_lines(texts, note_unread)
    living: dict[str, _Thread] = {}
    process_of: dict[str, str] = {}
    for place, line in enumerate(lines):
        # A line without a pid is of the only thread that is left.
        pid = line.pid or next(iter(living), None)
        if pid not in living and line.kind != "call" and line.returned != "0":
            continue  # It is the end of one that has called exit.
        pid = _first_pid(lines, place, children) if pid is None else pid
        thread = living.get(pid) or living.setdefault(pid, _Thread())
        thread.take(line)
        if line.name in _FORKS and line.returned and thread.is_making_thread:
            process_of[line.returned] = process_of.get(pid, pid)
        # With -qq, nothing else shows that a thread has ended.
        if line.kind == "end" or (line.kind, line.name) == ("call", "exit"):
            yield pid, living.pop(pid).steps
        elif (line.kind, line.name) == ("call", "exit_group"):
            process = process_of.get(pid, pid)
            for other in [each for each in living if process_of.get(each, each) == process]:
                yield other, living.pop(other).steps
    yield from ((pid, thread.steps) for pid, thread in living.items())
