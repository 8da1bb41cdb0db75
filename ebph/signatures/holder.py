"""The process that holds packets in netfilter's queue until an inline worker has judged them.

Only root may give a verdict, so a worker cannot. And since this process runs nobody's code, it can
keep the time limit and each flow's order when a worker hangs or dies. It takes the descriptors of
the shared state and of the socket for the workers' answers. It prints an empty line when it is
ready, or its problem, and ends when its input does.
"""

import contextlib
import select
import signal
import socket
import sys
import time
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator

from ebph._errors import Failure
from ebph._times import SECOND
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import mapped
from ebph.kernel.network.nfqueue import PacketQueue

# An answer is a word: the packet's ticket as the worker got it, with one of these.
PASSES, DROPS, UNJUDGED = (number << const.TICKET_BITS for number in range(3))
MOST_ANSWERS = 256  # in one message
_TICKET = (1 << const.TICKET_BITS) - 1
_ANSWER = PASSES | DROPS | UNJUDGED
_WORD = (1 << 64) - 1
_SERIAL = (1 << const.SERIAL_BITS) - 1
_BEAT, _LEASE = SECOND // 10, SECOND
_BEATS_OF_AN_ANSWER = 10
_BATCH = 256
_LAST_ARRIVALS = 0.01  # seconds


def _slot_of(ticket: int) -> int:
    return int((ticket >> const.SERIAL_BITS) % const.FLOW_SLOTS)


class _Holder:
    """Joins the queue's packets with the workers' answers, whichever comes first."""

    def __init__(
        self, queue: PacketQueue, answers: socket.socket, state: struct.queue_state
    ) -> None:
        self._queue, self._socket, self._state = queue, answers, state
        # By slot: each packet's id, ticket and deadline.
        self._flows: dict[int, deque[tuple[bytes, int, int]]] = defaultdict(deque)
        self._answers: dict[int, int] = {}
        self._older_answers: set[int] = set()
        self._next_beat = self._next_tick = self._beats = 0
        self._sent_at_beat = state.sent

    def _take_packets(self, now: int) -> Iterator[int]:
        deadline = now + self._state.timeout
        for id, mark in self._queue.receive(_BATCH):
            # A mark has too little of the number to tell an old answer from this packet's.
            latest = self._state.slots[slot := _slot_of(mark)].sent
            serial = latest - (latest - mark & _SERIAL)
            ticket = serial << const.WHOLE_SERIAL_AT & _WORD | mark & _TICKET
            self._flows[slot].append((id, ticket, deadline))
            yield slot

    def _take_answers(self) -> Iterator[int]:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_BATCH):
                message = self._socket.recv(8 * MOST_ANSWERS, socket.MSG_DONTWAIT)
                for word in array("Q", message[: len(message) & ~7]):
                    self._answers[word & ~_ANSWER] = word & _ANSWER
                    yield _slot_of(word)

    def _release(self, slots: set[int], now: int) -> None:
        state, verdicts, last = self._state, [], {}
        for slot in slots & self._flows.keys():
            flow = self._flows[slot]
            while flow:
                id, ticket, deadline = flow[0]
                answer = self._answers.pop(ticket, None) if ticket & const.NEEDS_VERDICT else PASSES
                if answer is None and now < deadline:
                    break
                if answer not in (PASSES, DROPS):
                    state.unanswered += 1
                    answer = DROPS if state.fails_closed else PASSES
                verdicts.append((id, answer == DROPS))
                last[slot] = flow.popleft()[1]
            if not flow:
                del self._flows[slot]
        self._queue.release(verdicts)
        # Only now, or the flow's next packet could overtake these.
        for slot, ticket in last.items():
            state.slots[slot].released = ticket & _SERIAL
        state.released += len(verdicts)

    def _beat(self, now: int, is_up_to_date: bool) -> None:
        state, self._next_beat, self._beats = self._state, now + _BEAT, self._beats + 1
        state.alive_until = now + _LEASE
        # A packet that is bridged, or that the stack discards, never reaches the queue.
        missing = self._sent_at_beat - state.released - sum(map(len, self._flows.values()))
        if missing > 0 and is_up_to_date:
            state.unanswered += missing
            state.released += missing
        self._sent_at_beat = state.sent
        if not self._beats % _BEATS_OF_AN_ANSWER:
            waiting = {ticket for flow in self._flows.values() for _, ticket, _ in flow}
            for ticket in self._older_answers - waiting:
                self._answers.pop(ticket, None)
            self._older_answers = set(self._answers)

    def serve(self, lifeline: int) -> None:
        events = select.poll()
        for each in (self._queue, self._socket, lifeline):
            events.register(each, select.POLLIN)
        patience = 0
        while lifeline not in dict(events.poll(patience / 1e6)):
            now = time.monotonic_ns()
            arrivals = list(self._take_packets(now))
            slots, tick = {*arrivals, *self._take_answers()}, min(self._state.timeout // 10, _BEAT)
            if now >= self._next_tick:
                slots, self._next_tick = set(self._flows), now + tick
            self._release(slots, now)
            if now >= self._next_beat:
                self._beat(now, len(arrivals) < _BATCH)
            patience = tick if self._flows else _BEAT
        self._state.alive_until = 0
        time.sleep(_LAST_ARRIVALS)
        while list(self._take_packets(0)):
            pass
        list(self._take_answers())
        self._release(set(self._flows), sys.maxsize)


def main() -> None:
    # systemd signals the whole unit, and the packets that wait must be released first.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGUSR2))
    state = mapped(int(sys.argv[1]), struct.queue_state)
    answers = socket.socket(fileno=int(sys.argv[2]))
    mark, mask = const.HOLD_MARK << const.TICKET_BITS, 0xFFFFFFFF ^ _TICKET
    try:
        queue = PacketQueue(mark, mask, 2 * const.MOST_HELD)
    except Failure as error:
        print(error, flush=True)
        return
    state.alive_until = time.monotonic_ns() + _LEASE
    print(flush=True)
    _Holder(queue, answers, state).serve(sys.stdin.fileno())


if __name__ == "__main__":
    main()
