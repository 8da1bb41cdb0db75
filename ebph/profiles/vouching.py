"""Deciding whether a replaced file is an upgrade, and saying so."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from ebph import _lookups
from ebph._background import Background
from ebph._text import decode
from ebph.events.provenance import Provenance
from ebph.events.types import Severity
from ebph.kernel.loader.layout import struct
from ebph.kernel.loader.ledger import Ticket
from ebph.profiles import packages, upgrades
from ebph.profiles.catalog import ProfileEntry, is_detecting
from ebph.profiles.events import Replaced, Upgraded
from ebph.profiles.session import Session
from ebph.profiles.upgrades import Replacement

# Seconds between questions. A package manager puts files in place before it records them.
_PAUSES_BEFORE_ALERT = (0, 1, 1)
_PAUSES_AFTER_ALERT = (10, 60, 300)
_MOST_PENDING = 4096
_MOST_PENDING_A_PROFILE = 16
_MOST_CHECKS_A_PROFILE = 256


class Vouching:
    """Asks the package managers about each replaced file, and reports an upgrade or an alert."""

    def __init__(self, session: Session, on_trusted: Callable[[ProfileEntry], None]) -> None:
        self._session = session
        self._profiles = session.catalog.tables.profiles
        self._on_trusted = on_trusted
        self._packages = Background("packages")  # A package manager may be slow to answer.
        self._files = Background("files", threads=4)
        self._checking: Counter[int] = Counter()
        self._pending: Counter[int] = Counter()
        # The anomalies of these profiles wait, since the verdict sets their severity.
        self.undecided: Counter[int] = Counter()

    def check_script(self, entry: ProfileEntry) -> None:
        """Checks a script's file once it has run again: until then, the old text is what runs."""
        profile = self._profiles.get(entry.id) if entry.origin.is_script else None
        if profile and entry.checked_runs != profile.runs:
            entry.checked_runs = profile.runs
            self.examine(entry, partial(upgrades.check_script, entry))

    def examine(
        self,
        entry: ProfileEntry,
        find: Callable[[], Replacement | None],
        ticket: Ticket = lambda: None,
    ) -> None:
        """Acts on what the check finds. One that has to wait for a filesystem goes to a thread."""
        if not (profile := self._profiles.get(entry.id)):
            ticket()
            return
        try:
            with _lookups.without_waiting():
                change = find()
        except _lookups.WouldWait:
            if self._checking[entry.id] >= _MOST_CHECKS_A_PROFILE:
                self._session.events.crowding.note("ring", entry.origin.exe, None)
                ticket()
                return
            self._checking[entry.id] += 1
            self.undecided[entry.id] += 1
            self._session.background.spawn(self._wait_for(entry, profile, find, ticket))
        else:
            self._consider(entry, profile, change, ticket)

    async def _wait_for(
        self,
        entry: ProfileEntry,
        profile: struct.profile,
        find: Callable[[], Replacement | None],
        ticket: Ticket,
    ) -> None:
        try:
            self._consider(entry, profile, await self._files.run(find), ticket)
        finally:
            self._checking -= Counter([entry.id])
            self.undecided -= Counter([entry.id])

    def _consider(
        self,
        entry: ProfileEntry,
        profile: struct.profile,
        change: Replacement | None,
        ticket: Ticket,
    ) -> None:
        if not change:
            pass
        elif not is_detecting(profile):  # still learning, so it will learn the new file too
            self.examine(entry, partial(upgrades.accept, entry, change))
            if change.kind != "library":
                self._report(entry, change, "low", "")
        elif change.trusted or (profile.upgraded and not change.on_host):
            self._session.background.spawn(self.upgrade(entry, change, "trust"))
        elif change.is_own_tool:
            self._report(entry, change, "low", "; it was run in a login session")
        elif change.on_host and self._has_room_for(entry):
            self._pending[entry.id] += 1
            self.undecided[entry.id] += 1
            self._session.background.spawn(self._verify(entry, change, ticket))
            return
        elif profile.upgraded:
            self._report(entry, change, "low", "; the profile is already on probation")
        else:
            self._alert(entry, change)
        ticket()

    def _has_room_for(self, entry: ProfileEntry) -> bool:
        pending = self._pending
        return pending[entry.id] < _MOST_PENDING_A_PROFILE and pending.total() < _MOST_PENDING

    async def _verify(self, entry: ProfileEntry, change: Replacement, ticket: Ticket) -> None:
        try:
            try:
                if not (is_vouched := await self._ask(entry, change, _PAUSES_BEFORE_ALERT)):
                    self._alert(entry, change)
                ticket()
            finally:
                self.undecided -= Counter([entry.id])
            if not is_vouched:
                await self._ask(entry, change, _PAUSES_AFTER_ALERT)
        finally:
            self._pending -= Counter([entry.id])

    async def _ask(self, entry: ProfileEntry, change: Replacement, pauses: Iterable[int]) -> bool:
        for pause in pauses:
            await asyncio.sleep(pause)
            if voucher := await self._packages.run(packages.voucher, change.path, change.stamp):
                await self.upgrade(entry, change, voucher)
                return True
        return False

    async def upgrade(self, entry: ProfileEntry, change: Replacement, voucher: str) -> None:
        if self._profiles.get(entry.id):
            self._session.command("trust", entry)
            self.examine(entry, partial(upgrades.accept, entry, change))
            self._on_trusted(entry)
            verdict = f"; {voucher} vouches for it, so the profile is on probation"
            self._report(entry, change, "low", verdict, voucher)

    def _alert(self, entry: ProfileEntry, change: Replacement) -> None:
        if entry.before_replacement is None:
            entry.before_replacement = entry.never_learned
        verdict = "; nothing vouches for it. If it is yours, run ebph-admin trust"
        self._report(entry, change, "high", verdict)

    def _report(
        self,
        entry: ProfileEntry,
        change: Replacement,
        severity: Severity,
        verdict: str,
        voucher: str | None = None,
    ) -> None:
        path = decode(change.path)
        type = Upgraded if voucher else Replaced
        self._session.events.write(
            type(*entry.identity(), path, change.kind, voucher, severity, change.uid),
            f"The {change.kind} {path} of ({entry.label}) was replaced{verdict}",
            "WARNING" if severity == "high" else "INFO",
            Provenance(version=str(change.stamp)),
        )

    def close(self) -> None:
        self._packages.close(wait=False)
        self._files.close(wait=False)
