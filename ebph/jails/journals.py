"""Following the systemd journal, through journalctl."""

import contextlib
import os
import subprocess
import time

from ebph._errors import explain_os_error
from ebph._text import decode
from ebph._times import SECOND
from ebph.jails.definitions import Jail
from ebph.jails.entries import JOURNAL_FIELDS

_RETRY_SECONDS = 2
_END_SECONDS = 0.1  # It may be stuck on the journal's disk.


class JournalFollower:
    """Keeps a journalctl running for one jail, and starts it again from the cursor if it ends."""

    def __init__(self, jail: Jail, cursor: str | None) -> None:
        self.cursor = cursor
        self.problem: str | None = None
        self._jail = jail
        self._process: subprocess.Popen[bytes] | None = None
        self._complaints = open(os.memfd_create("journalctl"), "w+b")  # noqa: SIM115
        self._retry_at = 0.0

    def keep_running(self) -> int | None:
        """Returns the pipe of a new journalctl, if it started one. The caller closes it."""
        if self._process and self._process.poll() is None:
            self.problem = None
            return None
        if self._process:
            self._note_exit()
        if time.monotonic() < self._retry_at:
            return None
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        since = max(0, (time.time_ns() - self._jail.findtime) // SECOND)
        start = f"--after-cursor={self.cursor}" if self.cursor else f"--since=@{since}"
        flags = ["--follow", "--no-tail", "--all", "--quiet", "--output=json", start]
        command = ["journalctl", *flags, f"--output-fields={JOURNAL_FIELDS}"]
        ours, theirs = os.pipe()
        try:
            self._process = subprocess.Popen(
                [*command, *(self._jail.journal or ())],
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                stderr=self._complaints,
            )
        except OSError as error:
            self.problem = f"cannot run {explain_os_error(error)}"
            os.close(ours)
            return None
        finally:
            os.close(theirs)
        return ours

    def _note_exit(self) -> None:
        self._complaints.seek(0)
        self.problem = f"journalctl ended: {decode(self._complaints.read(300)).strip()}"
        self._complaints.seek(0)
        self._complaints.truncate()
        self._process = None
        self._retry_at = time.monotonic() + _RETRY_SECONDS  # by then, the cursor is up to date
        if "cursor" in self.problem:
            self.cursor = None

    def close(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_END_SECONDS)
        self._complaints.close()
