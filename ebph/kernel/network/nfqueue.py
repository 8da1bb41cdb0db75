"""A netfilter queue of our own, and the nftables table that sends marked packets to it.

Both belong to this process's sockets. The kernel removes them when it ends, however it ends, and
`nft flush ruleset` leaves them alone. pyroute2 would take longer for a packet than a worker does.
"""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Iterable, Iterator

from ebph._errors import Failure

_NETFILTER, _SOL_NETLINK, _NO_ENOBUFS, _RCVBUFFORCE = 12, 270, 5, 33
_HEADER = struct.Struct("=IHHII")  # the length, type, flags, sequence and sender of a message
_ATTRIBUTE = struct.Struct("=HH")
_BIG_WORD = struct.Struct("!I")
_BODY = _HEADER.size + 4
_REQUEST, _ACK, _CREATE, _ERROR, _NESTED = 0x1, 0x4, 0x600, 2, 0x8000
_BUFFER_BYTES = 16 << 20
# From linux/netfilter/nfnetlink_queue.h.
_PACKET, _VERDICT, _CONFIG = 0x300, 0x301, 0x302
_BIND, _ONLY_METADATA, _UNSEGMENTED, _MARK = 1, 1, 4, 3
_QUEUE_NUMBERS = range(0xEB00, 0xEB40)
# From linux/netfilter/nf_tables.h.
_BEGIN, _END, _NFTABLES, _NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 16, 17, 10, 0xA00, 0xA03, 0xA06
_INET, _HAS_OWNER, _PREROUTING, _REGISTER = 1, 2, 0, 1
_BEFORE_REASSEMBLY = -500
_TABLE, _CHAIN = b"ebph\0", b"inline\0"


def _attribute(kind: int, value: bytes | int) -> bytes:
    data = _BIG_WORD.pack(value & 0xFFFFFFFF) if isinstance(value, int) else value
    return _ATTRIBUTE.pack(4 + len(data), kind) + data + bytes(-len(data) % 4)


def _attributes(values: dict[int, bytes | int]) -> bytes:
    return b"".join(_attribute(*each) for each in values.items())


def _message(kind: int, flags: int, family: int, resource: int, body: bytes = b"") -> bytes:
    start = _HEADER.pack(_BODY + len(body), kind, _REQUEST | flags, 0, 0)
    return start + struct.pack("!BxH", family, resource) + body


def _expression(name: bytes, values: dict[int, bytes | int]) -> bytes:
    return _attribute(1 | _NESTED, _attributes({1: name + b"\0", 2 | _NESTED: _attributes(values)}))


def _constant(word: int) -> bytes:
    return _attribute(1, struct.pack("=I", word))


def _ways_to_queue(number: int) -> Iterator[bytes]:
    """Yields nftables' expression, and iptables' target. Both let packets by if nobody reads."""
    yield _expression(b"queue", {1: struct.pack("!H", number), 3: struct.pack("!H", 1)})
    yield _expression(b"target", {1: b"NFQUEUE\0", 2: 3, 3: struct.pack("=3H2x", number, 1, 1)})


def _open() -> socket.socket:
    link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER)
    link.bind((0, 0))
    return link


def _ask(link: socket.socket, request: bytes) -> None:
    """The kernel has answered by the time that `send` returns. The first error is the cause."""
    link.send(request)
    codes = []
    with contextlib.suppress(BlockingIOError):
        while reply := link.recv(1 << 16, socket.MSG_DONTWAIT):
            if _HEADER.unpack_from(reply)[1] == _ERROR:
                codes.append(-struct.unpack_from("=i", reply, _HEADER.size)[0])
    if code := next(filter(None, codes), 0):
        raise OSError(code, os.strerror(code))


class PacketQueue:
    """Holds each incoming packet whose mark, under `mask`, is `mark`. No payload is copied."""

    def __init__(self, mark: int, mask: int, room: int) -> None:
        with contextlib.ExitStack() as self._cleanup:
            try:
                self._queue = self._cleanup.enter_context(_open())
                self._bind(room)
                self._add_table(self._cleanup.enter_context(_open()), mark, mask)
            except OSError as error:
                is_taken = error.errno in (errno.EPERM, errno.EEXIST, errno.EBUSY)
                why = "another process has the table inet ebph" if is_taken else "Linux may lack it"
                raise Failure(f"cannot set up NFQUEUE ({error.strerror}); {why}") from error
            self._cleanup = self._cleanup.pop_all()
        self._queue.setsockopt(socket.SOL_SOCKET, _RCVBUFFORCE, _BUFFER_BYTES)
        self._queue.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)
        self._queue.setblocking(False)
        self._drop, self._accept = (self._verdict_template(verdict) for verdict in (0, 1))

    def _bind(self, room: int) -> None:
        command, copying = struct.pack("!BxH", _BIND, 0), struct.pack("!IB", 0, _ONLY_METADATA)
        body = _attributes({1: command, 2: copying, 3: room, 4: _UNSEGMENTED, 5: _UNSEGMENTED})
        for self._number in _QUEUE_NUMBERS:
            try:
                return _ask(self._queue, _message(_CONFIG, _ACK, 0, self._number, body))
            except OSError as error:
                if (
                    error.errno not in (errno.EPERM, errno.EBUSY)
                    or self._number == _QUEUE_NUMBERS[-1]
                ):
                    raise

    def _add_table(self, link: socket.socket, mark: int, mask: int) -> None:
        """It is our own, since an accepted packet skips the rest of the chain that queued it."""
        hook = _attributes({1: _PREROUTING, 2: _BEFORE_REASSEMBLY})
        masking = {4 | _NESTED: _constant(mask), 5 | _NESTED: _constant(0)}
        test = (
            _expression(b"meta", {1: _REGISTER, 2: _MARK})
            + _expression(b"bitwise", {1: _REGISTER, 2: _REGISTER, 3: 4, **masking})
            + _expression(b"cmp", {1: _REGISTER, 2: 0, 3 | _NESTED: _constant(mark)})
        )
        *others, last = _ways_to_queue(self._number)
        for action in (*others, last):
            objects: dict[int, dict[int, bytes | int]] = {
                _NEW_TABLE: {1: _TABLE, 2: _HAS_OWNER},
                _NEW_CHAIN: {1: _TABLE, 3: _CHAIN, 4 | _NESTED: hook, 7: b"filter\0"},
                _NEW_RULE: {1: _TABLE, 2: _CHAIN, 4 | _NESTED: test + action},
            }
            batch = (
                _message(kind, _CREATE, _INET, 0, _attributes(v)) for kind, v in objects.items()
            )
            ends = [_message(kind, 0, 0, _NFTABLES) for kind in (_BEGIN, _END)]
            try:
                return _ask(link, b"".join(batch).join(ends))
            except FileNotFoundError:
                if action is last:
                    raise

    def _verdict_template(self, verdict: int) -> bytes:
        """Returns a verdict that clears the mark, without the packet's id, which comes last."""
        body = _attributes({_MARK: 0, 2: struct.pack("!II", verdict, 0)})
        return _message(_VERDICT, 0, 0, self._number, body)[:-4]

    def fileno(self) -> int:
        return self._queue.fileno()

    def receive(self, most: int) -> Iterator[tuple[bytes, int]]:
        """Yields the id and the mark of each packet that has come."""
        for _ in range(most):
            try:
                message = self._queue.recv(512)
            except BlockingIOError:
                return
            if _HEADER.unpack_from(message)[1] != _PACKET:
                continue  # An error about a packet that went with its interface.
            at = _BODY
            while (attribute := _ATTRIBUTE.unpack_from(message, at))[1] != _MARK:
                at += attribute[0] + 3 & ~3
            yield message[_BODY + 4 : _BODY + 8], _BIG_WORD.unpack_from(message, at + 4)[0]

    def release(self, verdicts: Iterable[tuple[bytes, bool]]) -> None:
        """Drops each packet or lets it go on, in this order, before it returns."""
        messages = [(self._drop if drops else self._accept) + id for id, drops in verdicts]
        for start in range(0, len(messages), 1000):
            self._queue.send(b"".join(messages[start : start + 1000]))

    def close(self) -> None:
        self._cleanup.close()
