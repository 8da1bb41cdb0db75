"""The names in the folder of a file that a service wrote."""

import asyncio
import contextlib
import os
import time
from functools import partial

from ebph import _lookups, _procfs
from ebph._stalls import OwnedDescriptor, Stalled
from ebph.footprints.access import Access

_MOST_LISTED = 100
_PATIENCE = 10
_PAUSE = 0.1


def _listing(access: Access, root: int) -> list[str]:
    folder = os.fsencode(os.path.dirname(access.exact.target))
    return _lookups.names_in(folder, _MOST_LISTED, root)


def siblings_of(access: Access) -> list[str]:
    """Returns none if the folder or the process is gone. Raises Stalled if the folder is slow."""
    if access.siblings is not None:
        return access.siblings
    try:
        return _procfs.in_root(access.record.context.event.pid, partial(_listing, access))
    except Stalled:
        raise
    except OSError:
        return []


async def with_siblings(access: Access) -> Access:
    """Waits for a slow folder off the event loop. One that hangs leaves the access as it was."""
    deadline = time.monotonic() + _PATIENCE
    with contextlib.suppress(OSError):
        # The process may be gone by the time that its folder answers.
        pid = access.record.context.event.pid
        root = _procfs.in_root(pid, lambda root: OwnedDescriptor(os.dup(root)))
        while time.monotonic() < deadline:
            with contextlib.suppress(Stalled):
                names = await asyncio.to_thread(lambda: _listing(access, root.number))
                return access._replace(siblings=names)
            await asyncio.sleep(_PAUSE)
    return access
