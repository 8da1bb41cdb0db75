"""The names of users, without hanging on a directory server."""

import pwd
import threading
import time

from ebph._allowances import Allowance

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
