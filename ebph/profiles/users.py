"""The names of users, on the host and in containers, without hanging on a directory server."""

import contextlib
import pwd
import re
import threading
import time
from collections.abc import Hashable, Iterable
from functools import partial

from ebph import _lookups, _procfs
from ebph._allowances import Allowance
from ebph._text import decode

_LARGEST_PASSWD = 1 << 20
_MOST_KEPT = 4096
_PATIENCE = 0.05
_WAITS_AT_ONCE, _SECONDS_A_WAIT = 20, 1
_KEPT_SECONDS = 600


class UserNames:
    """A cache of user names by uid. A name that is slow to look up is None until it comes."""

    def __init__(self) -> None:
        self._names: dict[int, str | None] = {}
        self._forget_at = 0.0
        self._waits = Allowance(_WAITS_AT_ONCE, _SECONDS_A_WAIT)
        self._asking: threading.Thread | None = None

    def name(self, uid: int) -> str | None:
        if time.monotonic() > self._forget_at:
            self._names, self._forget_at = {}, time.monotonic() + _KEPT_SECONDS
        if uid not in self._names and not (self._asking and self._asking.is_alive()):
            self._asking = threading.Thread(target=self._ask, args=(uid,), daemon=True)
            self._asking.start()
            self._asking.join(_PATIENCE if self._waits.take() else 0)
        return self._names.get(uid)

    def _ask(self, uid: int) -> None:
        try:
            self._names[uid] = pwd.getpwuid(uid).pw_name.encode(errors="replace").decode()
        except KeyError:
            self._names[uid] = None


class ContainerUsers:
    """The names that containers' own /etc/passwd files give their users."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str | None] = {}
        self._forget_at = 0.0

    def name(self, uid: int, pids: Iterable[int], place: Hashable) -> str | None:
        """Asks the first of these processes that is still there. `place` stands for their root."""
        if time.monotonic() > self._forget_at or len(self._names) > _MOST_KEPT:
            self._names, self._forget_at = {}, time.monotonic() + _KEPT_SECONDS
        for pid in pids if (place, uid) not in self._names else ():
            with contextlib.suppress(OSError):
                self._names[place, uid] = _name_under_root(uid, pid)
                break
        return self._names.get((place, uid))


def _name_under_root(uid: int, pid: int) -> str | None:
    ranges = (map(int, line.split()) for line in _procfs.read(pid, "uid_map").splitlines())
    own = [uid - outer + inner for inner, outer, count in ranges if 0 <= uid - outer < count]
    read = partial(_lookups.start_of_file, b"/etc/passwd", _LARGEST_PASSWD)
    passwd = _procfs.in_root(pid, read)
    found = own and re.search(
        rb"^([^:\n#][^:\n]{0,255}):[^:\n]*:%d:" % own[0], passwd, re.MULTILINE
    )
    return decode(found[1]) if found else None
