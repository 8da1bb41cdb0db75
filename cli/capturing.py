"""Copying the filter's packets into a pcapng file. They do not go through the daemon."""

import contextlib
import errno
import fcntl
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import BinaryIO

from ebph._errors import BadInput, Failure
from ebph._text import printable
from ebph._times import FOREVER, SECOND, read_duration
from ebph.client import Client, Error, NotRunning
from ebph.firewall.pcapng import Pcapng
from ebph.firewall.results import CaptureAccess, FilteredLink
from ebph.kernel.loader.layout import const
from ebph.kernel.network.capture import CopiedFrame, Tap
from ebph.kernel.network.packet_filter import OUTCOMES

from . import common
from .common import Arguments

_READ_EVERY, _ASK_EVERY = 0.02, 1  # seconds
_HIGHEST_RATE = 10_000_000


def _outcomes(arguments: Arguments) -> list[int]:
    """A reason without --dropped or --passed stands for its drops, if it has any."""
    dropping = {reason for verdict, reason in OUTCOMES if verdict != "pass"}
    reasons = set(arguments.reason)

    def is_wanted(verdict: str, reason: str) -> bool:
        if reasons and reason not in reasons:
            return False
        if arguments.passed or arguments.dropped:
            return bool(arguments.passed if verdict == "pass" else arguments.dropped)
        return verdict != "pass" or (bool(reasons) and reason not in dropping)

    chosen = [number for number, outcome in enumerate(OUTCOMES) if is_wanted(*outcome)]
    if unknown := sorted(reasons - {OUTCOMES[number][1] for number in chosen}):
        passing = {reason for verdict, reason in OUTCOMES if verdict == "pass"}
        raise BadInput(
            f"no such packet has the reason {unknown[0]!r}."
            f" Drops have {', '.join(sorted(dropping))}; passes have {', '.join(sorted(passing))}"
        )
    return chosen


def _check_flags(arguments: Arguments) -> None:
    if arguments.count is not None and arguments.count < 1:
        raise BadInput("--count must be at least 1")
    if not 0 < arguments.rate <= _HIGHEST_RATE:
        raise BadInput(f"--rate must be from 1 to {_HIGHEST_RATE}")
    if not 0 <= arguments.snap_length <= const.MAX_SNAP_LENGTH:
        raise BadInput(f"--snap-length must be at most {const.MAX_SNAP_LENGTH}, or 0 for that")
    if len(arguments.interface or ()) > 1:
        raise BadInput("give one --interface, or none for all that are filtered")
    if arguments.output == "-" and (not sys.stdout or sys.stdout.isatty()):
        raise BadInput("pcapng is not for a terminal; add -w FILE, or | tcpdump -n -r -")


def _comment(frame: CopiedFrame) -> str:
    verdict, reason = OUTCOMES[frame.outcome]
    if not frame.detail:
        return f"{verdict} {reason}"
    if reason == "signature":
        return f"{verdict} signature sid:{frame.detail}"
    return f"{verdict} {reason} {'rule ' * (reason != 'rule')}{frame.detail}"


@contextlib.contextmanager
def _alone(arguments: Arguments) -> Iterator[None]:
    with common.paths_of(arguments).capture_lock.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure("another capture is running; there can be only one") from None
        yield


@contextlib.contextmanager
def _open_output(name: str) -> Iterator[BinaryIO]:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    descriptor = os.dup(sys.stdout.fileno()) if name == "-" else os.open(name, flags, 0o600)
    try:
        with open(descriptor, "wb") as output:
            yield output
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Failure(f"{name} is cut short: {error.strerror}") from error


class _Capture:
    """One run of the command."""

    def __init__(self, arguments: Arguments, client: Client) -> None:
        self._client = client
        self._access = self._ask()
        self.links = {each.index: each for each in self._access.interfaces}
        for name in arguments.interface or ():
            self.links = {i: each for i, each in self.links.items() if each.name == name}
        if not self.links:
            what = f"{arguments.interface[0]} is not" if arguments.interface else "no interface is"
            raise Failure(f"{what} filtered; see ebph-admin status")
        self.maps = self._access.maps
        self.written = 0
        self._most = arguments.count or sys.maxsize
        self._asked_at = time.monotonic()

    def _ask(self) -> CaptureAccess:
        return common.typed(self._client.call("capture"), CaptureAccess)

    def _follow_daemon(self) -> None:
        try:
            access, self._asked_at = self._ask(), time.monotonic()
        except Error as error:
            why = "ebphd has stopped or is restarting" if isinstance(error, NotRunning) else error
            raise Failure(f"the capture ends here: {why}") from error
        if access.maps != self.maps:
            raise Failure("the capture ends here, since the firewall was started anew")
        self.links |= {each.index: each for each in access.interfaces}

    def _write(self, frames: list[CopiedFrame], pcapng: Pcapng, output: BinaryIO) -> None:
        offset = time.time_ns() - time.monotonic_ns()
        if {frame.interface for frame in frames} - self.links.keys():
            self._follow_daemon()
        for frame in frames[: self._most - self.written]:
            index = frame.interface
            link = self.links.setdefault(index, FilteredLink(index, f"if{index}", True))
            fields = (frame.time + offset, frame.data, frame.length, _comment(frame))
            output.write(pcapng.packet(link.name, link.has_ethernet, *fields))
            self.written += 1
        output.flush()

    def copy(self, tap: Tap, pcapng: Pcapng, output: BinaryIO, seconds: float) -> None:
        is_over, deadline = threading.Event(), time.monotonic() + seconds
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(each, lambda *_: self._wind_up(is_over))
        try:
            while (
                self.written < self._most and not is_over.is_set() and time.monotonic() < deadline
            ):
                time.sleep(_READ_EVERY)
                self._write(tap.read(), pcapng, output)
                if time.monotonic() > self._asked_at + _ASK_EVERY:
                    self._follow_daemon()
                    tap.renew()
        finally:
            tap.stop()
        self._write(tap.read(), pcapng, output)

    @staticmethod
    def _wind_up(is_over: threading.Event) -> None:
        """A second signal ends it at once, as a pipe that nobody reads would hold it for ever."""
        if is_over.is_set():
            os._exit(1)
        is_over.set()


def capture(arguments: Arguments) -> None:
    _check_flags(arguments)
    duration = FOREVER if arguments.duration is None else read_duration(arguments.duration)
    outcomes, snap_length = _outcomes(arguments), arguments.snap_length or const.MAX_SNAP_LENGTH
    with common.client_for(arguments) as client, contextlib.ExitStack() as cleanup:
        run, pcapng = _Capture(arguments, client), Pcapng(snap_length)
        cleanup.enter_context(_alone(arguments))
        output = cleanup.enter_context(_open_output(arguments.output))
        only = next(iter(run.links)) if arguments.interface else 0
        tap = Tap(run.maps, outcomes, only, arguments.rate, snap_length)
        cleanup.callback(tap.close)
        names = [each.name for each in run.links.values()]
        output.write(pcapng.start(names))
        output.flush()
        print(printable(f"Capturing on {', '.join(names)}"), file=sys.stderr, flush=True)
        try:
            run.copy(tap, pcapng, output, math.inf if duration == FOREVER else duration / SECOND)
        finally:
            _summarise(arguments, run.written, tap, pcapng, output)


def _summarise(
    arguments: Arguments, written: int, tap: Tap, pcapng: Pcapng, output: BinaryIO
) -> None:
    skipped, lost = tap.missed()
    summary = (
        f"{written} packets captured, {skipped} skipped to keep to --rate,"
        f" {lost} lost for lack of room"
    )
    if arguments.json and arguments.output != "-":
        common.print_json({"captured": written, "skipped": skipped, "lost": lost})
    else:
        print(summary, file=sys.stderr)
    output.write(pcapng.end(time.time_ns(), skipped + lost, summary))
