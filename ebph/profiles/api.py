"""The socket API's methods for profiles and processes."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Unpack

from msgspec.structs import asdict

from ebph._errors import BadInput
from ebph._times import SECOND, read_duration
from ebph.feature import Method
from ebph.kernel.monitor.programs import COMMANDS
from ebph.profiles import (
    archive,
    housekeeping,
    record,
    sandbox,
    succession,
    switching,
    upgrades,
    views,
)
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.merging import merge_record
from ebph.profiles.pairs import read_pairs
from ebph.profiles.results import (
    ExportedFilter,
    ImportedProfile,
    Inspection,
    Monitoring,
    Process,
    Profile,
    ProfileName,
    Saved,
)
from ebph.profiles.session import Session, required
from ebph.profiles.store import require_this_architecture
from ebph.profiles.targets import NoProfile, ProfileTarget, find_all, find_one, is_given, only


def _check_format(format: str) -> None:
    if format not in ("profile", *sandbox.FORMATS):
        raise BadInput(f"unknown format {format!r}; use profile, seccomp or systemd")


def describe(session: Session, entry: ProfileEntry) -> Profile:
    return session.catalog.describe(entry, views.stored(session.catalog, entry))


class ProfilesApi:
    """The API's methods for profiles, which answer from whichever session is open at the time."""

    def __init__(self, current: Callable[[], Session | None]) -> None:
        self._current = current

    def methods(self) -> Iterator[Method]:
        for reading in (self.profiles, self.processes, self.inspect):
            yield Method(reading.__name__, reading)
        for changing in (self.on, self.off, self.reattach, self.save, self.prune, self.export):
            yield Method(changing.__name__, changing, changes=True)
        yield Method("import", self.import_, changes=True)
        yield from map(self._command, COMMANDS)

    @property
    def _session(self) -> Session:
        return required(self._current())

    async def profiles(self) -> list[Profile]:
        return await asyncio.to_thread(views.list_profiles, self._session.catalog)

    async def processes(self, threads: bool = False) -> list[Process]:
        catalog, held = self._session.catalog, self._session.listener.held_until()
        return await asyncio.to_thread(views.list_processes, catalog, held, threads)

    async def inspect(self, **target: Unpack[ProfileTarget]) -> Inspection:
        entry = await find_one(self._session.catalog, target)
        catalog, setting = self._session.catalog, self._session.config.profiles.high_score
        return await asyncio.to_thread(views.inspect, catalog, entry, setting)

    def _command(self, name: str) -> Method:
        async def command(**target: Unpack[ProfileTarget]) -> list[Profile]:
            session, exe = self._session, target.get("exe")
            try:
                entries = await find_all(session.catalog, target)
            except NoProfile:
                if name != "trust" or not exe:
                    raise
                await succession.expect_version(session, exe)
                entries = await find_all(session.catalog, target)
            return await self.carry_out(name, entries, exe)

        return Method(name, command, changes=True)

    async def carry_out(
        self, command: str, entries: list[ProfileEntry], exe: str | None = None
    ) -> list[Profile]:
        session = self._session
        if command == "trust":
            entries = await succession.trust_versions(session, entries, exe)
            aliases = await asyncio.to_thread(session.catalog.aliases)
            for entry in entries:
                named = aliases.get(entry.id, [])
                await asyncio.to_thread(upgrades.trust_current_files, entry, named)
        for entry in entries:
            if command == "reset":
                session.reset(entry, session.config.profiles.ignored_ids)
            else:
                session.command(command, entry)
        await session.keep(entries)
        return [describe(session, entry) for entry in entries]

    async def on(self) -> Monitoring:
        await switching.switch_on(self._session)
        return Monitoring(True)

    async def off(self) -> Monitoring:
        await switching.switch_off(self._session)
        return Monitoring(False)

    async def reattach(self) -> Monitoring:
        session = self._current()
        return Monitoring(bool(session and await switching.reattach(session)))

    async def save(self) -> Saved:
        return Saved(await self._session.save())

    async def prune(
        self, unused_for: str | None = None, dry_run: bool = False
    ) -> list[ProfileName]:
        since = None if unused_for is None else time.time() - read_duration(unused_for) / SECOND
        session = self._session

        def prune() -> list[ProfileName]:
            chosen = housekeeping.choose_prunings(session.catalog, since)
            if not dry_run:
                housekeeping.remove(session.catalog, session.store, chosen)
                session.room.tidy()
            return [ProfileName(*entry.identity()) for entry in chosen]

        return await session.background.run(prune)

    async def export(
        self, format: str = "profile", **target: Unpack[ProfileTarget]
    ) -> record.ProfileDocument | ExportedFilter:
        _check_format(format)
        return await self.export_entries(format, await find_all(self._session.catalog, target))

    async def export_entries(
        self, format: str, entries: list[ProfileEntry]
    ) -> record.ProfileDocument | ExportedFilter:
        _check_format(format)
        catalog = self._session.catalog

        def export() -> record.ProfileDocument | ExportedFilter:
            if format == "profile":
                entry = only(entries)
                profile, aliases = views.current(catalog, entry), catalog.aliases()
                return record.to_document(archive.snapshot(catalog, entry, profile, aliases))
            tables = catalog.tables
            chosen = {e: (views.current(catalog, e), read_pairs(tables, e.id)) for e in entries}
            return sandbox.export(format, chosen)

        return await self._session.background.run(export)

    async def import_(
        self, profile: dict[str, object], replace: bool = False, **target: Unpack[ProfileTarget]
    ) -> ImportedProfile:
        return await self.import_record(self.read_import(profile), replace, target)

    def read_import(self, profile: object) -> record.Record:
        required(self._current())
        try:
            incoming = record.from_document(profile)
            require_this_architecture(incoming)
        except BadInput as error:
            raise BadInput(f"cannot import this profile: {error}") from error
        # On another host, only its latest path means anything.
        latest = incoming.moved_to or incoming.origin
        return dataclasses.replace(incoming, origin=latest, moved_to=None)

    async def import_record(
        self, incoming: record.Record, replace: bool, target: ProfileTarget
    ) -> ImportedProfile:
        session = self._session
        catalog, run = session.catalog, session.background.run
        if is_given(target):
            entry: ProfileEntry | None = await find_one(catalog, target)
        else:
            entry = await run(archive.counterpart, catalog, incoming)
        if entry is None:
            entry = await run(archive.install, catalog, archive.for_this_host(incoming))
            await session.keep([entry])
            return ImportedProfile(**asdict(describe(session, entry)), merged=False)
        await merge_record(session, entry, incoming, replace)
        return ImportedProfile(**asdict(describe(session, entry)), merged=not replace)
