"""Starting and stopping the daemon from another process."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from ebph import _lookups
from ebph._errors import BadInput, Failure
from ebph._paths import Paths
from ebph.client import Client, Error
from ebph.daemon import instance
from ebph.kernel.loader.pins import Pins

READY_FD = "_EBPH_READY_FD"
_STOP_SECONDS = 300
_DISK_SECONDS = 5


def start(paths: Paths, arguments: list[str], meanwhile: Callable[[], object]) -> int:
    """Returns the daemon's pid once it is ready. `meanwhile` runs while it starts."""
    script = Path(sysconfig.get_path("scripts"), "ebphd")
    command = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "ebph._cli.ebphd"]
    reading, writing = os.pipe()
    daemon = subprocess.Popen(
        [*command, "--nodaemon", f"--root={paths.root}", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=os.environ | {READY_FD: str(writing)},
        pass_fds=[writing],
        start_new_session=True,
    )
    os.close(writing)
    meanwhile()
    with os.fdopen(reading) as pipe:
        report = pipe.readline()
    if report == "null\n":
        return daemon.pid
    status = daemon.wait()
    reason = json.loads(report) if report else f"ebphd ended with status {status}; see {paths.log}"
    raise (BadInput if status == BadInput.exit_code else Failure)(reason)


def report_to_starter(problem: str | None) -> None:
    if descriptor := os.environ.pop(READY_FD, None):
        with contextlib.suppress(OSError), os.fdopen(int(descriptor), "w") as pipe:
            print(json.dumps(problem), file=pipe)


def end_process(paths: Paths, restarting: bool) -> int | None:
    """Ends the daemon, and returns its pid once it has exited, or None if none ran."""
    pid = instance.holder(paths)
    if pid is None:
        return None
    try:
        pidfd = os.pidfd_open(pid)
    except ProcessLookupError:
        return None
    try:
        try:
            with Client(paths.root, timeout=5) as client:
                client.call("stop", restarting=restarting)
        except Error:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGUSR2 if restarting else signal.SIGTERM)
                signal.pidfd_send_signal(pidfd, signal.SIGCONT)
        _await_end(paths, pid, pidfd)
    finally:
        os.close(pidfd)
    return pid


def _await_end(paths: Paths, pid: int, pidfd: int) -> None:
    """A daemon with a thread on a hung disk gives up its lock, but cannot finish exiting."""
    for _ in range(_STOP_SECONDS):
        is_unlocked = instance.holder(paths) != pid
        if select.select([pidfd], [], [], 1)[0] or is_unlocked:
            return
    raise Failure(f"ebphd (PID {pid}) does not stop; kill it, then run ebphd stop again")


def _can_write(folder: Path) -> bool:
    """Asks in a child, since a process with a stuck thread could never end."""
    if not (child := os.fork()):
        try:
            os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            _lookups.probe_writing(folder)
        finally:
            os._exit(0)
    with _lookups.closing(os.pidfd_open(child)) as pidfd:
        has_ended = bool(select.select([pidfd], [], [], _DISK_SECONDS)[0])
    os.waitpid(child, 0 if has_ended else os.WNOHANG)
    return has_ended


def stop(paths: Paths, save: bool = True) -> bool:
    """Stops the daemon, or saves and removes what a dead one left.

    Returns False if there was nothing to stop.
    """
    was_running, pins = end_process(paths, restarting=False) is not None, Pins(paths)
    if not pins.exist():
        return was_running
    from ebph.daemon.features import FEATURES  # They are slow to import, and seldom needed here.

    if not instance.holder(paths):
        for feature in FEATURES:
            feature.release(pins.folder)
    if save and not _can_write(paths.state):
        raise Failure(
            f"cannot save, since the filesystem of {paths.state} does not answer. What was learned"
            " stays in the kernel; stop again later, or drop it with ebphd stop --nosave"
        )
    with instance.locked(paths):
        for feature in reversed(FEATURES):
            feature.clean_up(paths, pins.folder, save)
        pins.remove()
        paths.socket.unlink(missing_ok=True)
    return True
