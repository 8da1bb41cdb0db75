"""Noticing that a package has replaced a service's own program."""

import asyncio
import os
from collections.abc import Mapping

from ebph._background import Background
from ebph._text import decode
from ebph.events.log import EventLog
from ebph.footprints.events import ServiceUpgraded
from ebph.footprints.registry import Registry, Watched
from ebph.profiles import packages
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.names import Stamp

_PAUSES = (0, 1, 1)  # A package manager puts files in place before it records them.


def replaced_files(files: Mapping[str, Stamp]) -> dict[str, Stamp]:
    stamps = ((path, Stamp.of_file(os.fsencode(path))) for path in files)
    return {path: stamp for path, stamp in stamps if stamp and stamp != files[path]}


class Upgrades:
    """Asks the package managers about replaced programs, and reopens learning if one vouches."""

    def __init__(self, registry: Registry, events: EventLog) -> None:
        self._registry = registry
        self._events = events
        self._background = Background("footprint-upgrades")
        self._pending: dict[int, asyncio.Future[object]] = {}

    async def check_all(self) -> None:
        """Looks at the files off the event loop, since an idle service's disk may hang."""
        for service in self._registry:
            if await self._background.run(replaced_files, dict(service.footprint.files)):
                self.check(service)

    def check(self, service: Watched) -> asyncio.Future[object] | None:
        """Returns something to wait for if a program has changed, and the verdict is not yet in."""
        if service.id not in self._pending and (
            replaced := replaced_files(service.footprint.files)
        ):
            service.footprint.files |= replaced
            self._registry.note_change(service)
            if service.footprint.status != "training":
                self._pending[service.id] = self._background.spawn(self._ask(service, replaced))
        return self._pending.get(service.id)

    async def _ask(self, service: Watched, replaced: dict[str, Stamp]) -> None:
        try:
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                for path, stamp in replaced.items():
                    if voucher := await self._background.run(
                        packages.voucher, os.fsencode(path), stamp
                    ):
                        self.reopen(service, decode(os.fsencode(path)), voucher)
                        return
        finally:
            del self._pending[service.id]

    def note_new_version(self, entry: ProfileEntry, voucher: str) -> None:
        """A version at another path also has its libraries and its data at other paths."""
        for service in self._registry:
            if entry.key in service.footprint.profiles:
                self.reopen(service, entry.origin.exe, voucher)

    def reopen(self, service: Watched, file: str, voucher: str) -> None:
        if service.footprint.status == "training":
            return
        service.footprint.learn_again("probation")
        service.footprint.has_seen_start = False
        self._registry.note_change(service)
        message = f"{voucher} vouches for a new {file}, so {service.name} is on probation"
        self._events.write(ServiceUpgraded(service.name, file, voucher), message)

    def close(self) -> None:
        self._background.close(wait=False)
