"""The SHA-256 of the program that an alert is about."""

import contextlib
import hashlib
import os
import stat
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial

from ebph import _lookups, _procfs, _stalls
from ebph._allowances import Allowance
from ebph._lookups import FileStatus
from ebph._stalls import OwnedDescriptor
from ebph.events.types import LoggedEvent
from ebph.profiles.catalog import ProfileEntry

LARGEST_FILE = 1 << 30
_MOST_KEPT = 4096
_AT_ONCE_FOR_AN_OWNER, _AT_ONCE = 2, 8
_PIECE = 1 << 20
_READ_PATIENCE = 10  # seconds, like the next
_STEP = 0.01
_STEPS_OF_WAITING = {"low": 2, "high": 40}


def _held(found: int) -> OwnedDescriptor:
    return OwnedDescriptor(os.dup(found))


def _running_file(entry: ProfileEntry, pid: int) -> OwnedDescriptor:
    """Returns the file that the process runs, even a deleted one, unless that is now another."""
    file, name = OwnedDescriptor(os.open(f"/proc/{pid}/exe", os.O_PATH)), entry.origin
    path = _lookups.path_of(file.number).removesuffix(b" (deleted)")
    if not path.endswith(name.path) and _lookups.status_of(file.number).inode != name.stamp.inode:
        raise FileNotFoundError
    return file


def _ways_to(entry: ProfileEntry, pids: list[int]) -> Iterator[Callable[[], OwnedDescriptor]]:
    name = entry.origin
    if pids and not name.is_script:
        yield partial(_running_file, entry, pids[0])
    if name.is_host_file:
        yield partial(_lookups.find, name.path, _held)
    elif name.root_kind != "host":  # A brief process is gone, but its parent has the same root.
        for pid in pids:
            yield partial(_procfs.in_root, pid, partial(_in_root, entry))


def _in_root(entry: ProfileEntry, root: int) -> OwnedDescriptor:
    """The root may be another's, so the file must be the one that the kernel saw."""
    name = entry.origin
    file = _lookups.find(name.path, _held, root)
    status = _lookups.status_of(file.number)
    is_same = name.is_script or (status.size, status.mtime) == (name.stamp.size, name.stamp.mtime)
    own, hosts = _lookups.status_of(root), _lookups.find(b"/", _lookups.status_of)
    if not is_same or (own.device, own.inode) == (hosts.device, hosts.inode):
        raise FileNotFoundError
    return file


def _read(file: OwnedDescriptor, status: FileStatus) -> str | None:
    digest, mount = hashlib.sha256(), f"the mount of {os.fsdecode(_lookups.path_of(file.number))}"
    _stalls.enter(status.device, mount)
    readable = _stalls.open_for_call(f"/proc/self/fd/{file.number}")
    for _ in range(LARGEST_FILE // _PIECE + 1):
        _stalls.enter(status.device, mount)
        if not (piece := os.read(readable, _PIECE)):
            return digest.hexdigest() if _lookups.status_of(file.number) == status else None
        digest.update(piece)
    return None


class Digests:
    """Reads each version of a file once, in a thread. An alert waits only briefly for that."""

    def __init__(self) -> None:
        self._known: OrderedDict[FileStatus, Future[str | None]] = OrderedDict()
        self._reading = Counter[int]()  # by the file's owner
        self._lock = threading.Lock()
        # Each kind of alert may make the loop wait for a fortieth of its time.
        self._waits = {kind: Allowance(2 * n, 40 * _STEP) for kind, n in _STEPS_OF_WAITING.items()}

    def begin(self, entry: ProfileEntry, pids: Iterable[int]) -> Future[str | None] | None:
        """`pids` has a process of the program, and then its parents."""
        for way in _ways_to(entry, list(pids)):
            with contextlib.suppress(OSError, _lookups.WouldWait):
                status = _lookups.status_of((file := way()).number)
                if stat.S_ISREG(status.mode) and status.size <= LARGEST_FILE:
                    return self._digest_of(file, status)
        return None

    def _digest_of(self, file: OwnedDescriptor, status: FileStatus) -> Future[str | None] | None:
        with self._lock:
            if status in self._known:
                self._known.move_to_end(status)
                return self._known[status]
            # Whatever other users plant, there is always room for root's programs.
            others = self._reading.total() - self._reading[0]
            is_busy = self._reading[status.owner] >= (
                _AT_ONCE_FOR_AN_OWNER if status.owner else _AT_ONCE
            )
            if is_busy or (status.owner and others >= _AT_ONCE):
                return None
            self._reading[status.owner] += 1
            outcome = self._known[status] = Future()
            if len(self._known) > _MOST_KEPT:
                self._known.popitem(last=False)
        threading.Thread(target=self._work, args=(file, status, outcome), daemon=True).start()
        return outcome

    def _work(self, file: OwnedDescriptor, status: FileStatus, outcome: Future[str | None]) -> None:
        digest = None
        with contextlib.suppress(OSError):
            digest = _stalls.guarded(partial(_read, file, status), _READ_PATIENCE)
        with self._lock:
            self._reading -= Counter([status.owner])
            if not digest:
                self._known.pop(status, None)
        outcome.set_result(digest)

    def of_alert(self, entry: ProfileEntry | None, alert: LoggedEvent) -> str | None:
        """Returns None if the file is gone, too large, or not yet read."""
        pids = (
            [alert["pid"], *(each["pid"] for each in alert.get("parents", ())[:2])]
            if "pid" in alert
            else []
        )
        if not entry or not (outcome := self.begin(entry, pids)):
            return None
        for _ in range(_STEPS_OF_WAITING[alert["severity"]]):
            if wait([outcome], _STEP / 5).done or not self._waits[alert["severity"]].take():
                break
            wait([outcome], _STEP)
        return outcome.result() if outcome.done() else None
