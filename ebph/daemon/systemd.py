"""Telling systemd how the daemon is doing (sd_notify)."""

import contextlib
import os
import socket

from ebph import _cgroups


class Systemd:
    """Sends the daemon's state to systemd, and does nothing if systemd is not listening."""

    def __init__(self) -> None:
        # Taken out of the environment so that no child speaks for the daemon.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        self.watchdog_interval = int(microseconds) / 4e6 if microseconds.isdigit() else None
        started_by_it = self._address and os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
        self.unit = (
            _cgroups.describe(_cgroups.of_process(os.getpid())).unit if started_by_it else None
        )

    def notify(self, state: str) -> None:
        if not self._address:
            return
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            contextlib.suppress(OSError),
        ):
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, address)
