"""Sharing signature modules. A host asks for one by its digest, so it need trust no sender."""

import asyncio
import contextlib
import hashlib
import time
import zlib

from ebph._errors import Failure
from ebph.events.log import EventLog
from ebph.firewall.listfiles import Snapshot
from ebph.fleet import messages, streams
from ebph.fleet.drops import Drops
from ebph.fleet.link import FleetLink
from ebph.fleet.messages import SharedModule, Unreadable
from ebph.fleet.streams import MODULES
from ebph.signatures.feature import Signatures
from ebph.signatures.modules import LARGEST_MODULE

_LOOK, _LONGEST_PAUSE, _OFFER_AGAIN = 0.5, 30, 3600  # seconds
_GZIP = 31


def _unpack(shared: SharedModule, digest: str) -> bytes:
    try:
        content = zlib.decompressobj(_GZIP).decompress(shared.packed, LARGEST_MODULE + 1)
    except zlib.error as error:
        raise Unreadable("malformed", str(error)) from error
    if hashlib.sha256(content).hexdigest() != digest:
        raise Unreadable("malformed", "it is not the module with that digest")
    return content


class ModuleSharing:
    """Offers each module that the servers lack, and fetches each that this host lacks."""

    def __init__(self, signatures: Signatures, events: EventLog, drops: Drops) -> None:
        self._signatures = signatures
        self._events = events
        self._drops = drops

    async def _find(self, link: FleetLink, digest: str) -> tuple[str, bytes] | None:
        """Returns a true copy and its sender. A false one cannot hide it."""
        reading = link.read(MODULES, subject=f"ebph.modules.{digest}.*")
        async with contextlib.aclosing(reading):
            async for batch in reading:
                for stored in batch:
                    try:
                        if shared := self._drops.read(stored, SharedModule, MODULES):
                            return streams.name_in(stored.subject), _unpack(shared, digest)
                    except Unreadable as error:
                        self._drops.note(stored.subject, error)
        return None

    async def _offer(self, link: FleetLink, digest: str, text: Snapshot) -> None:
        if len(message := messages.encode(SharedModule(text.compressed))) > MODULES.largest:
            self._events.repeated_warning(digest, f"The module {digest} is too large to share")
        elif not await self._find(link, digest):
            await link.publish(streams.subject_of(f"modules.{digest}", link.access.name), message)

    async def _fetch(self, link: FleetLink, digest: str) -> None:
        if not (found := await self._find(link, digest)):
            return
        try:
            # The link may end at any moment, and a change of the filter must not end with it.
            await asyncio.shield(self._signatures.supply(found[1]))
            self._events.note("INFO", f"The module {digest} has come from {found[0]}")
        except (Failure, OSError) as error:
            self._events.repeated_warning(digest, f"Cannot use the module {digest}: {error}")

    async def keep(self, link: FleetLink) -> None:
        # When each is next due, and the pause before that. A module starts over once it has come.
        plans: dict[tuple[str, bool], tuple[float, float]] = {}
        while True:
            for digest, text in self._signatures.modules().items():
                due, pause = plans.get((digest, bool(text)), (0, _LOOK / 2))
                if time.monotonic() >= due:
                    await (self._offer(link, digest, text) if text else self._fetch(link, digest))
                    pause = _OFFER_AGAIN if text else min(1.5 * pause, _LONGEST_PAUSE)
                    plans[digest, bool(text)] = time.monotonic() + pause, pause
            await asyncio.sleep(_LOOK)
