"""Floods of generated packets between the tests' namespaces, bounded in count and time."""

import contextlib
import itertools
import socket
import threading
import time

from tests.support.harness import PATIENCE
from tests.support.network import HOST
from tests.support.packets import checksummed, ethernet

MOST_PACKETS = 2_000_000


def forged(wall, inner, version=4, source=None, count=20_000, victim=None):
    address = bytes.fromhex(wall.host.link("wan0")["address"].replace(":", ""))
    sources = (
        f"240.0.{n >> 8}.{n & 255}" if version == 4 else f"3fff:{n:x}::1" for n in range(count)
    )
    packets = (checksummed(source or each, victim or HOST[version], inner) for each in sources)
    return [ethernet(each, to=address) for each in packets]


@contextlib.contextmanager
def flooding(wall, frames, burst=50, pause=0.001):
    is_over, deadline = threading.Event(), time.monotonic() + 2 * PATIENCE
    with wall.peer.entered():
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    raw.bind(("wan0", 0))

    def send():
        for number, frame in zip(range(MOST_PACKETS), itertools.cycle(frames), strict=False):
            with contextlib.suppress(OSError):
                raw.send(frame)
            if number % burst == 0 and (is_over.wait(pause) or time.monotonic() > deadline):
                return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        is_over.set()
        sender.join()
        raw.close()
