"""Starting and restarting the process that holds packets for the inline workers."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import time
from typing import Self

from ebph._times import SECOND
from ebph.kernel.loader.layout import struct
from ebph.kernel.loader.maps import mapped
from ebph.kernel.loader.objects import CompiledObject
from ebph.signatures.settings import SignatureSettings

_PATIENCE, _PATIENCE_AT_THE_END = 90, 2  # seconds, like the next two
_STUCK_AFTER = 5
_PAUSE_AFTER_A_PROBLEM = 10


class HolderHandle:
    """The holder as a child process. Inspectors share it, so that a reload loses no held packet."""

    def __init__(self, code: CompiledObject) -> None:
        self.state_map = code.create_map("queue_state")
        self.problem: str | None = None
        self.workers_end, self._holders_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self._state = mapped(self.state_map, struct.queue_state)
        self._process: subprocess.Popen[bytes] | None = None
        self._users = 1
        self._counted = 0
        self._start()

    def _start(self) -> None:
        shared = [self.state_map, self._holders_end.fileno()]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.holder", *map(str, shared)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=shared,
            cwd="/",
            start_new_session=True,
        )
        output = self._process.stdout
        assert output
        events = select.poll()
        events.register(output, select.POLLIN)
        line = output.readline() if events.poll(1000 * _PATIENCE) else b""
        self._started = time.monotonic()
        self.problem = line.decode().strip() or (None if line else "its process did not start")
        if self.problem:
            self._stop()

    def _stop(self, patience: float = 0) -> None:
        process, self._process, self._state.alive_until = self._process, None, 0
        if process:
            with process, contextlib.suppress(subprocess.TimeoutExpired):
                try:
                    process.communicate(timeout=patience)
                finally:
                    process.kill()

    def share(self) -> Self:
        self._users += 1
        return self

    def apply(self, settings: SignatureSettings) -> None:
        self._state.timeout, self._state.fails_closed = (
            settings.inline_timeout,
            settings.fail_closed,
        )

    def tend(self) -> str | None:
        """Starts the holder again if it has died or is stuck. Returns a warning if it had to."""
        if self._process:
            is_stuck = time.monotonic_ns() > self._state.alive_until + _STUCK_AFTER * SECOND
            if self._process.poll() is None and not is_stuck:
                return None
            self._stop()
        elif time.monotonic() < self._started + _PAUSE_AFTER_A_PROBLEM:
            return None
        self._start()
        if self.problem:
            return f"No packet can wait for an inline verdict: {self.problem}"
        return "The process that holds packets for inline verdicts is started again"

    def take_unanswered(self) -> int:
        """Returns how many packets have gone without a verdict since the last call."""
        earlier, self._counted = self._counted, self._state.unanswered
        return self._counted - earlier

    def close(self) -> None:
        self._users -= 1
        if not self._users:
            self._stop(_PATIENCE_AT_THE_END)
            self.workers_end.close()
            self._holders_end.close()
            os.close(self.state_map)
