"""The process that reads and matches log text, without root.

Takes the descriptors of its orders and its answers. The daemon opens everything that it reads.
"""

import contextlib
import functools
import json
import os
import pickle
import resource
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

from ebph import _privileges
from ebph._allowances import Allowance
from ebph.jails import entries, messages, native
from ebph.jails.jail_state import JailState
from ebph.jails.messages import Answer, Plan

_TICK = 0.25
_CHECKPOINT_SECONDS = 5
_CHECKPOINT_SECONDS_AFTER_A_BAN = 1
_MOST_TIME_ON_CHECKPOINTS = 0.01
_BATCHES_A_TURN = 8
_DATAGRAMS_A_TURN = 256
_INOTIFY_EVENT = struct.Struct("iIII")  # a watch on a file gives no name


def _receive(orders: socket.socket) -> tuple[Any, list[int]]:
    content, descriptors, _, _ = socket.recv_fds(orders, messages.LARGEST_INLINE_ORDER, 2)
    if not content:  # the daemon has died, and the next goes on from the last checkpoint
        sys.exit()
    if content == b"\0":
        with open(descriptors.pop(), "rb") as file:
            content = file.read()
    return pickle.loads(content), descriptors


class JailWorker:
    """The worker's loop, which reads every source, obeys orders, and sends decisions back."""

    def __init__(self, plan: Plan, orders: socket.socket, answers: socket.socket) -> None:
        self._orders, self._answers = orders, answers
        self._wakeups = os.eventfd(0)
        wake = functools.partial(os.eventfd_write, self._wakeups, 1)
        self._states = [
            JailState(
                jail, plan.checkpoints.get(jail.name), functools.partial(self._decide, number), wake
            )
            for number, jail in enumerate(plan.jails)
        ]
        self._spare(plan.spared)
        self._hub = None if plan.reports is None else native.Hub(plan.reports)
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._watch(orders.fileno(), self._obey)
        self._watch(self._wakeups, self._note_wakeup)
        self._watch(plan.inotify, self._note_changes)
        self._watch(plan.syslog, self._read_syslog)
        self._serial = self._unclaimed = 0
        self._has_new_file = False
        self._early_checkpoints = Allowance(at_once=8, interval=_CHECKPOINT_SECONDS)
        self._saved: list[messages.Positions] | None = None
        self._saved_failures = [0] * len(self._states)
        self._checkpoint_at = self._earliest_checkpoint = self._totals_at = 0.0

    def _watch(self, descriptor: int | None, handler: Callable[[int], None]) -> None:
        if descriptor is not None:
            self._handlers[descriptor] = handler
            self._poller.register(descriptor, select.EPOLLIN)

    def _answer(self, kind: Answer, content: bytes, jail: int = 0) -> None:
        self._answers.sendall(messages.ANSWER_HEADER.pack(kind, jail, len(content)) + content)

    def _decide(self, jail: int, decisions: bytes) -> None:
        self._answer(Answer.DECISIONS, decisions, jail)
        soon = time.monotonic() + _CHECKPOINT_SECONDS_AFTER_A_BAN
        self._checkpoint_at = min(self._checkpoint_at, soon)

    def run(self) -> None:
        tick_at = 0.0
        while True:
            is_busy = self._read_reports(_BATCHES_A_TURN) | self._give_turns()
            pause = 0 if is_busy else max(0, tick_at - time.monotonic())
            if self._hub and pause:
                self._hub.wait(self._poller.fileno(), pause + 0.001)
            for descriptor, _ in self._poller.poll(0 if self._hub else pause):
                self._handlers[descriptor](descriptor)
            if time.monotonic() >= tick_at:
                self._tick()
                tick_at = time.monotonic() + _TICK

    def _tick(self) -> None:
        for state in self._states:
            state.tidy()
            for tail in state.tails.values():  # inotify is silent on a network's filesystem
                tail.has_news = True
        began = time.monotonic()
        if began >= self._totals_at:
            self._send_totals()
        if began >= max(self._checkpoint_at, self._earliest_checkpoint):
            self._send_checkpoint()
            spent = time.monotonic() - began
            self._checkpoint_at = began + _CHECKPOINT_SECONDS
            self._earliest_checkpoint = began + spent / _MOST_TIME_ON_CHECKPOINTS

    def _give_turns(self) -> bool:
        return any([state.take_turn() for state in self._states])  # noqa: C419

    def _note_wakeup(self, wakeups: int) -> None:
        os.eventfd_read(wakeups)
        # Without a new file's position, a crash and a rotation would lose its lines.
        if self._has_new_file and self._early_checkpoints.take():
            self._send_checkpoint()
        self._has_new_file = False

    def _read_reports(self, most_batches: int) -> bool:
        for _ in range(most_batches):
            if not self._hub or not (taken := self._hub.take()):
                return False
            (channel, text), batch = taken, self._hub.batch
            states = [
                state for state in self._states if state.jail.channel == channel.decode("latin-1")
            ]
            self._unclaimed += 0 if states else batch.addresses + text.count(b"\n")
            for state in states:
                state.count(batch.failures, batch.addresses)
                state.offer(text)
        return True

    def _note_changes(self, inotify: int) -> None:
        watches = {event[0] for event in _INOTIFY_EVENT.iter_unpack(os.read(inotify, 1 << 16))}
        for state in self._states:
            for tail in state.tails.values():
                tail.has_news |= tail.found.watch in watches

    def _read_syslog(self, descriptor: int) -> None:
        lines = []
        with contextlib.suppress(BlockingIOError):
            for _ in range(_DATAGRAMS_A_TURN):
                lines.append(
                    entries.from_syslog(os.read(descriptor, native.const.LONGEST_LINE + 8))
                )
        for state in self._states:
            if state.jail.syslog:
                state.offer(b"".join(lines))

    def _read_journal(self, state: JailState, descriptor: int) -> None:
        if state.has_waiting_lines:  # journalctl can wait, and then loses nothing.
            return
        state.take_journal(piece := os.read(descriptor, 1 << 16))
        if not piece:
            self._poller.unregister(descriptor)
            os.close(descriptor)
            self._send_checkpoint()  # the next journalctl starts from its cursor

    def _spare(self, ranges: list[tuple[int, int]]) -> None:
        for state in self._states:
            state.counter.use_spans(native.const.SPANS_SPARED, ranges)

    def _obey(self, _: int) -> None:
        order, descriptors = _receive(self._orders)
        match order:
            case messages.FoundFile(jail=jail) if descriptors:
                self._states[jail].add_file(order, descriptors[0])
                self._has_new_file = True
            case messages.LostFile(jail, device, inode):
                if tail := self._states[jail].tails.get((device, inode)):
                    tail.retired_at = time.monotonic()
            case messages.JournalPipe(jail) if descriptors:
                self._watch(
                    descriptors[0], functools.partial(self._read_journal, self._states[jail])
                )
            case messages.Spare(ranges):
                self._spare(ranges)
            case messages.Ignore(jail, ranges):
                self._states[jail].counter.use_spans(native.const.SPANS_IGNORED, ranges)
            case messages.Forget(jail, key):
                self._states[jail].counter.forget(key)
                self._saved, self._saved_failures[jail] = None, -1
            case messages.BanLines(text):
                for state in self._states:
                    state.offer(text if state.jail.reads_bans else b"")
            case messages.SendTotals(serial):
                self._serial = serial
                self._send_totals()
            case messages.Stop():
                self._finish()

    def _finish(self) -> None:
        deadline = time.monotonic() + 1
        if self._hub:
            self._hub.stop_receiving()
            while self._hub.wait(-1, 0) and time.monotonic() < deadline:
                self._read_reports(_BATCHES_A_TURN)
        while any(each.has_waiting_lines for each in self._states) and time.monotonic() < deadline:
            self._give_turns()
        self._saved = None  # so that the time of the stop is saved
        self._send_checkpoint()
        sys.exit()

    def _send_totals(self) -> None:
        reports = self._hub.totals() | {"unclaimed": self._unclaimed} if self._hub else None
        jails = [{**state.totals(), "stuck_on": state.stuck_on()} for state in self._states]
        totals = {"serial": self._serial, "jails": jails, "reports": reports}
        self._answer(Answer.TOTALS, json.dumps(totals).encode())
        self._totals_at = time.monotonic() + messages.SILENCE_SECONDS

    def _send_checkpoint(self) -> None:
        positions = [state.positions() for state in self._states]
        failures = [state.totals()["failures"] for state in self._states]
        if (positions, failures) == (self._saved, self._saved_failures):
            return
        for number, state in enumerate(self._states):
            if failures[number] != self._saved_failures[number]:
                self._answer(Answer.TALLIES, state.counter.save(), number)
        timed = [each | {"time": native.now()} for each in positions]
        self._answer(Answer.POSITIONS, json.dumps(timed).encode())
        self._saved, self._saved_failures = positions, failures


def main() -> None:
    orders, answers = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the daemon ends it, in order
        signal.signal(number, signal.SIG_IGN)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with open("/proc/self/comm", "w") as name:
        name.write("ebphd-jails")
    with contextlib.suppress(ConnectionError, SystemExit):
        worker = JailWorker(_receive(orders)[0], orders, answers)
        _privileges.drop()
        worker.run()
    # A file on a hung mount may keep a thread, or the exit itself, from ending.
    answers.shutdown(socket.SHUT_RDWR)
    os._exit(0)


if __name__ == "__main__":
    main()
