"""The queue in front of a disk that hangs."""

import os
import threading

import pytest

from ebph.events.writer import LineWriter

pytestmark = pytest.mark.host_only


def test_lines_wait_within_a_bound_and_other_owners_have_room_of_their_own():
    writer, (disk, thaw), written, told = LineWriter("test"), os.pipe(), [], []

    def write(line):
        os.read(disk, 1)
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
    os.close(thaw)
    writer.drain(patience=60)
    assert (b"".join(written), told, writer.stalled_for()) == (b"abcdefgh12!?", [12], 0)
    os.close(disk)


def test_a_writer_that_only_waits_its_turn_is_no_stall():
    writer, turn = LineWriter("test"), threading.Event()
    writer.put((lambda _line: turn.wait(), b"line"))
    writer.drain()
    assert (writer.is_busy, writer.stalled_for()) == (True, 0)
    turn.set()
