"""Giving up root before matching hostile text."""

import contextlib
import ctypes
import os
import pwd

_USERS = ("ebph-jails", "nobody")
_NOBODY = 65534
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38


def _ids() -> tuple[int, int]:
    for name in _USERS:
        with contextlib.suppress(KeyError):
            user = pwd.getpwnam(name)
            if user.pw_uid:
                return user.pw_uid, user.pw_gid
    return _NOBODY, _NOBODY


def drop() -> None:
    """Gives up root for good. Import everything first: the code may be unreadable afterwards."""
    if os.geteuid() == 0:
        uid, gid = _ids()
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
