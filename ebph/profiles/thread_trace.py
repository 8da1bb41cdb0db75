"""Which client a server's thread was working for, by the logged steps of its threads."""

from collections.abc import Sequence
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.steps import Steps
from ebph.profiles.proxy_trace import MOST_STEPS_SEARCHED, UNCONFIRMED

_DOUBT = "other_threads"
_FORK_WITHIN = 2048  # steps, from the start of the child
_STEPS_SAMPLED = 128


class Claim(NamedTuple):
    """The step in which a thread last read from a client, and any doubt that it still served it."""

    client: struct.socket_step
    doubt: str | None


def _passes_clients_around(steps: Steps, pid: int) -> bool:
    """Returns whether some thread has answered a client that it had not just read from."""
    expected: dict[int, int] = {}  # by thread, the client that it next wrote to
    for _, step in islice(steps.before(len(steps), "pid", pid), _STEPS_SAMPLED):
        if step.kind in (const.STEP_READ, const.STEP_WRITE):
            if expected.pop(step.tid, step.socket) != step.socket:
                return True
            if step.kind == const.STEP_WRITE:
                expected[step.tid] = step.socket
        elif step.kind == const.STEP_CLOSE:
            expected.pop(step.tid, None)
    return False


def _serving_thread(
    steps: Steps, event: struct.event, family: Sequence[tuple[int, int]]
) -> tuple[int, int] | None:
    """Returns the thread itself or the one that forked its process, and when it forked."""
    if event.tid != event.pid and any(steps.before(len(steps), "tid", event.tid)):
        return event.tid, event.time
    for (child, started), (parent, _) in pairwise(family):
        for _, step in steps.after(steps.place_of(started) - 1, "child", child, _FORK_WITHIN):
            if step.kind == const.STEP_FORK and step.pid == parent:
                return step.tid, step.time
    return None


def claim(
    steps: Steps, event: struct.event, family: Sequence[tuple[int, int]], since: int
) -> Claim | None:
    """Returns None if the thread is not logged.

    `family` is the pid and the start of its process, and then of each parent that it may work for.
    """
    if not (found := _serving_thread(steps, event, family)):
        return None
    tid, forked_at = found
    earlier = (
        each for each in steps.until(event.time, "tid", tid) if each[1].kind != const.STEP_FORK
    )
    if not (latest := next(earlier, None)) or latest[1].kind == const.STEP_TURN:
        return None
    at, last = latest
    reads = takewhile(
        lambda each: (each[1].kind, each[1].socket) == (const.STEP_READ, last.socket), earlier
    )
    began = min((step.time for _, step in islice(reads, MOST_STEPS_SEARCHED)), default=last.time)
    is_sole_reader = next(steps.until(event.time, "socket", last.socket), (None,))[0] == at
    if (
        last.kind != const.STEP_READ
        or not is_sole_reader
        or began > min(since, forked_at)
        or _passes_clients_around(steps, last.pid)
    ):
        return Claim(last, _DOUBT)
    later = (step for _, step in steps.after(at, "tid", tid) if step.kind != const.STEP_FORK)
    if not (following := next(later, None)):
        return Claim(last, UNCONFIRMED)
    return Claim(last, None if following.socket == last.socket else _DOUBT)
