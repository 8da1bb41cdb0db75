"""The queue in front of a disk that hangs."""

import threading

import pytest

from ebph.events.writer import LineWriter

pytestmark = pytest.mark.host_only


def test_lines_wait_within_a_bound_and_other_owners_have_room_of_their_own():
    writer, thawed, written, told = LineWriter("test"), threading.Event(), [], []

    def write(line):
        thawed.wait()
        written.append(line[:1])

    for mark in b"abcdefghij":
        writer.put((write, bytes([mark]) * (1 << 20)), owner="noisy", is_urgent=True)
    for mark in b"123":
        writer.put((write, bytes([mark]) * (1 << 20)), owner="quiet")
    for mark in b"!?":
        writer.put((write, bytes([mark]) * (2 << 20)), owner="grave", is_urgent=True)
    writer.after("key", lambda: told.append("replaced"))
    writer.after("key", lambda: told.append(len(written)))
    writer.drain()
    assert (writer.lost, told, writer.stalled_for() > 0) == (3, [], True)
    thawed.set()
    writer.drain(patience=60)
    assert (b"".join(written), told, writer.stalled_for()) == (b"abcdefgh12!?", [12], 0)
