"""Calls that may never return, such as on a hung mount. A stuck one stalls only its own source."""

import contextlib
import os
import platform
import queue
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ebph._allowances import Allowance

_T = TypeVar("_T")
_LOOK = 0.01  # seconds between looks at a call that has not returned
_PATIENCE = 1.0
_PATIENCE_OF_LOOP = 0.05
_FUTEX = {"x86_64": b"202", "aarch64": b"98"}.get(platform.machine())
_MOST_IDLE = 4


class Stalled(OSError):
    """A source has not answered in time, or has yet to answer an earlier call."""

    def __init__(self, source: str) -> None:
        super().__init__(0, f"{source} does not answer")


class Stall(NamedTuple):
    """A source that a call is stuck on, and for how many seconds."""

    source: str
    seconds: float


class OwnedDescriptor:
    """A descriptor that closes with its last reference, as when nobody waits for it any more."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.number)


@dataclass(eq=False)
class _GuardedCall:
    """A job in a helper thread, and the source that it is at just now."""

    job: Callable[[], Any]
    outcome: Future[Any] = field(default_factory=Future)
    thread: int = 0
    key: Hashable = None
    source: str = "a file"
    since: float = field(default_factory=time.monotonic)
    file: OwnedDescriptor | None = None


_stuck: dict[Hashable, _GuardedCall] = {}
_idle: list[queue.SimpleQueue[_GuardedCall]] = []
_local = threading.local()
# Many slow sources together get no more than a twentieth of the loop's time.
_loop_looks = Allowance(at_once=20, interval=20 * _LOOK)


def mark_as_loop() -> None:
    """Says that the calling thread runs the event loop, and so can hardly wait at all."""
    _local.is_loop = True


def stalls() -> list[Stall]:
    now = time.monotonic()
    return [Stall(call.source, now - call.since) for call in list(_stuck.values())]


def enter(key: Hashable, source: str) -> None:
    """Says, inside `guarded`, what the next calls wait for. Raises Stalled if that is stuck."""
    call: _GuardedCall = _local.call
    if _stuck.get(call.key) is call:
        _stuck.pop(call.key, None)
    if stuck := _stuck.get(key):
        raise Stalled(stuck.source)
    call.key, call.source, call.since = key, source, time.monotonic()


def open_for_call(path: str) -> int:
    """Opens a file for reading, inside `guarded`, until the job ends or is given up on."""
    call: _GuardedCall = _local.call
    call.file = OwnedDescriptor(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    return call.file.number


def guarded(job: Callable[[], _T], patience: float | None = None) -> _T:
    """Runs the job in a helper thread, and raises Stalled if one of its steps blocks for too long.

    The job then goes on by itself. Only time that it spends blocked in the kernel counts, so a busy
    machine makes nothing stall. The event loop's patience is for all the steps together.
    """
    if getattr(_local, "call", None):
        return job()
    is_loop = patience is None and getattr(_local, "is_loop", False)
    patience = patience or (_PATIENCE_OF_LOOP if is_loop else _PATIENCE)
    _free_helper().put(call := _GuardedCall(job))
    step, blocked = call.since, 0.0
    while not _ends_within(call, _LOOK):
        if call.since != step and not is_loop:
            step, blocked = call.since, 0.0
        elif is_blocked(call.thread):
            blocked += _LOOK
            if blocked >= patience or (is_loop and not _loop_looks.take()):
                _give_up_on(call)
    result: _T = call.outcome.result()
    return result


def _ends_within(call: _GuardedCall, seconds: float) -> bool:
    try:
        call.outcome.exception(seconds)
    except TimeoutError:
        return False
    return True


def _give_up_on(call: _GuardedCall) -> None:
    def forget(_outcome: Future[Any]) -> None:
        if _stuck.get(key) is call:
            _stuck.pop(key, None)

    key = call.key
    _stuck.setdefault(key, call)
    call.outcome.add_done_callback(forget)
    if file := call.file:
        threading.Thread(target=_let_go_of, args=(file,), daemon=True).start()
    raise Stalled(call.source)


def _let_go_of(file: OwnedDescriptor) -> None:
    """Each child of the daemon would wait for the file's server when it closes its own copy."""
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), file.number, inheritable=False)


def is_blocked(thread: int) -> bool:
    """Returns False for a thread that runs, or only waits for the interpreter's lock."""
    try:
        state = Path(f"/proc/self/task/{thread}/syscall").read_bytes().split()[0]
    except OSError:
        return bool(thread)
    return state not in (b"running", _FUTEX)


def _free_helper() -> queue.SimpleQueue[_GuardedCall]:
    try:
        return _idle.pop()
    except IndexError:
        calls = queue.SimpleQueue[_GuardedCall]()
        # Not an executor, whose threads are waited for at exit.
        threading.Thread(target=_help, args=(calls,), name="guarded", daemon=True).start()
        return calls


def _help(calls: queue.SimpleQueue[_GuardedCall]) -> None:
    while True:
        _local.call = call = calls.get()
        call.thread = threading.get_native_id()
        try:
            call.outcome.set_result(call.job())
        except Exception as error:
            call.outcome.set_exception(error)
        call.file = None
        del call, _local.call  # Its result may hold a file.
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append(calls)
