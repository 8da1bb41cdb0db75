"""Following a request from a backend's socket through a proxy, by the proxy's logged steps."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ebph._times import SECOND
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.steps import Steps

UNCONFIRMED = "unconfirmed"  # This doubt may end once the request is answered.
MOST_STEPS_SEARCHED = 512
_LONGEST_WRITE = 16 << 20
_LONGEST_QUEUEING = 2 * SECOND
_LONGEST_TURN = 64  # steps


class Forwarded(NamedTuple):
    """A request that a proxy passed on. `client` is the step in which it most likely read it."""

    writes: list[struct.socket_step]
    client: struct.socket_step | None
    doubt: str | None
    place: int  # of the first write
    is_on_reused_connection: bool


def is_on_client(step: struct.socket_step) -> bool:
    return bool(step.flags & const.ON_CLIENT)


def _is_other_end(step: struct.socket_step, end: struct.socket_step) -> bool:
    if is_on_client(step) or (step.flags ^ end.flags) & const.ON_UNIX:
        return False
    if end.flags & const.ON_UNIX:
        return step.sequence == end.sequence
    return 0 < (end.sequence - step.sequence) % 2**32 <= _LONGEST_WRITE


def _last_write(
    steps: Steps, end: struct.socket_step, time: int
) -> tuple[int, struct.socket_step] | None:
    """Returns the last write of which the backend had read anything."""
    for place, step in steps.until(time, "link", end.link):
        if not _is_other_end(step, end):
            continue
        if step.kind == const.STEP_WRITE:
            return place, step
        # The backend has read more than this socket ever sent, so its ports are another's now.
        is_tcp = not end.flags & const.ON_UNIX
        if step.kind == const.STEP_CLOSE and is_tcp and (end.sequence - step.sequence) % 2**32 > 2:
            return None
    return None


def waiting_clients(steps: Steps, place: int, pid: int) -> tuple[list[struct.socket_step], int]:
    """Returns the clients that the proxy may be working for, and how many of them await an answer.

    Those come first. The rest have had one, but in HTTP/2 that may be to another request.
    """
    answered, closed = set[int](), set[int]()
    waiting: dict[int, struct.socket_step] = {}
    others: dict[int, struct.socket_step] = {}
    since = steps[place - 1].time - _LONGEST_QUEUEING if place else 0
    for _, step in islice(steps.before(place, "pid", pid), MOST_STEPS_SEARCHED):
        socket = step.socket
        if not is_on_client(step) or socket in waiting:
            continue
        if step.kind != const.STEP_READ:
            (answered if step.kind == const.STEP_WRITE else closed).add(socket)
        elif socket not in answered and socket not in closed and step.flags & const.FINDS_DATA:
            waiting[socket] = step
        elif step.time >= since and not (socket in closed and socket in answered):
            others.setdefault(socket, step)
    rest = (step for socket, step in others.items() if socket not in waiting)
    return [*waiting.values(), *rest], len(waiting)


def _sees_all_lately(steps: Steps, place: int) -> bool:
    """Returns whether `waiting_clients` reaches as far back as a request may have been queued."""
    start = steps.place_of(steps[place].time - _LONGEST_QUEUEING)
    lately = steps.before(place, "pid", steps[place].pid, place - start)
    return bool(start or steps.is_whole) and not any(islice(lately, MOST_STEPS_SEARCHED, None))


def _client_beside(
    turn: Iterator[tuple[int, struct.socket_step]], backend: int
) -> struct.socket_step | None:
    """Returns the nearest step on a client, unless the thread turned to other work first."""
    for _, step in islice(turn, _LONGEST_TURN):
        if is_on_client(step):
            return step
        if step.kind == const.STEP_TURN or (
            step.socket != backend and step.kind != const.STEP_CLOSE
        ):
            break
    return None


def _confirm(steps: Steps, place: int, client: struct.socket_step) -> str | None:
    """Returns a doubt, unless the backend's answer went straight on to this client."""
    backend = steps[place].socket
    for at, step in islice(steps.after(place, "socket", backend), MOST_STEPS_SEARCHED):
        if step.kind in (const.STEP_READ, const.STEP_CLOSE):
            # Apache looks for the client's next request before it answers this one.
            turn = (
                each
                for each in steps.after(at, "tid", step.tid)
                if (each[1].kind, each[1].socket) != (const.STEP_READ, client.socket)
            )
            next_step = _client_beside(turn, backend)
            if next_step and next_step.kind != const.STEP_READ:
                return None if next_step.socket == client.socket else "busy_proxy"
            is_over = next(steps.after(at, "tid", step.tid), None) and step.kind == const.STEP_CLOSE
            if is_over and steps[len(steps) - 1].time - step.time > SECOND // 10:
                return "busy_proxy"
    return UNCONFIRMED


def forwarded(steps: Steps, end: struct.socket_step, time: int) -> Forwarded | None:
    """Returns the request that had last come out of this end of a connection by that time."""
    if not (found := _last_write(steps, end, time)):
        return None
    writes, connected_at, has_read = [found], None, False
    for place, step in islice(
        steps.before(found[0], "socket", found[1].socket), MOST_STEPS_SEARCHED
    ):
        if step.kind == const.STEP_CONNECT:
            connected_at = place
            break
        has_read |= step.kind == const.STEP_READ
        if step.kind == const.STEP_WRITE:
            if has_read:
                break
            writes.append((place, step))
    place, first = writes[-1]
    if first.flags & const.IS_ORDERED:
        origin = place if connected_at is None else connected_at
        client = _client_beside(steps.before(origin, "tid", steps[origin].tid), first.socket)
        client = client if client and client.kind == const.STEP_READ else None
    else:
        suspects, waiting = waiting_clients(steps, place, first.pid)
        is_alone = len(suspects) == waiting == 1 and _sees_all_lately(steps, place)
        client = suspects[0] if is_alone else None
    return Forwarded(
        [step for _, step in reversed(writes)],
        client,
        _confirm(steps, place, client) if client else "busy_proxy",
        place,
        connected_at is None,
    )


def clients_sent_to(steps: Steps, port: int, time: int) -> list[struct.socket_step]:
    """Returns the clients of each proxy that has lately written to this port, or 0 for UNIX."""
    place = steps.place_of(time)
    latest = (steps[each] for each in range(max(0, place - MOST_STEPS_SEARCHED), place))
    pids = {
        step.pid: None
        for step in latest
        if step.kind == const.STEP_WRITE and not is_on_client(step) and step.port == port
    }
    found = (waiting_clients(steps, place, pid) for pid in pids)
    return [step for clients, waiting in found for step in clients[:waiting]]
