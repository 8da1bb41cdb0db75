"""What happens when a program first runs: it inherits training, or is reported as new."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict

from ebph._background import Background
from ebph._errors import Failure
from ebph.kernel.loader.layout import struct
from ebph.kernel.loader.ledger import Ticket
from ebph.profiles import succession, upgrades
from ebph.profiles.alerts import Alerts
from ebph.profiles.catalog import ProfileEntry, is_detecting
from ebph.profiles.events import NewExecutable, NewProfile
from ebph.profiles.names import Stamp
from ebph.profiles.session import Session
from ebph.profiles.vouching import Vouching

_MOST_WAITING = 256


class NewPrograms:
    """Handles the record of each new profile."""

    def __init__(self, session: Session, alerts: Alerts, vouching: Vouching) -> None:
        self._session = session
        self._alerts = alerts
        self._vouching = vouching
        self._packages = Background("versions")  # A package manager may be slow to answer.
        self._waiting = 0

    def note(self, entry: ProfileEntry, event: struct.event) -> None:
        session, catalog = self._session, self._session.catalog
        catalog.note_first_run(entry)
        message = f"New profile {entry.key} for {entry.origin.exe}"
        session.events.write(NewProfile(*entry.identity(), event.pid, event.uid), message)
        self._vouching.examine(entry, partial(upgrades.note_first_run, entry))
        self._vouching.check_script(entry)
        if shared := succession.shared_profile(catalog, entry):
            session.background.spawn(self._inherit(*shared, entry, session.monitor.events.ticket()))
            return
        starter = catalog.entry(event.started_by)
        report = self._alert(entry, event, starter) if starter else lambda: None
        is_version = self._waiting < _MOST_WAITING and succession.may_be_packaged_version(entry)
        if is_version and (earlier := succession.predecessor(catalog, entry)):
            self._waiting += 1
            ticket = session.monitor.events.ticket()
            session.background.spawn(self._follow(earlier, entry, report, ticket))
        else:
            report()

    async def _inherit(
        self, shared: ProfileEntry, stamp: Stamp, entry: ProfileEntry, ticket: Ticket
    ) -> None:
        try:
            await succession.inherit(self._session, shared, entry)
        except Failure as error:
            self._session.events.warning(f"{entry.origin.exe} starts untrained: {error}")
        change = upgrades.executable_of(entry.origin)
        is_replaced = stamp.inode and stamp != change.stamp  # An imported one has met no file.
        self._vouching.examine(entry, lambda: change if is_replaced else None, ticket)

    async def _follow(
        self, earlier: ProfileEntry, entry: ProfileEntry, report: Callable[[], None], ticket: Ticket
    ) -> None:
        try:
            voucher = await self._packages.run(succession.voucher_of_successor, earlier, entry)
            if voucher and all(self._session.catalog.by_key(e.key) for e in (earlier, entry)):
                await succession.take_over(self._session, earlier, entry, voucher)
                earlier.files |= entry.files
                kind = "script" if entry.origin.is_script else "executable"
                stamp = entry.origin.stamp.as_stat_sees_it()
                change = upgrades.Replacement(kind, entry.origin.path, stamp)
                profile = self._session.catalog.tables.profiles.get(earlier.id)
                if profile and is_detecting(profile):
                    await self._vouching.upgrade(earlier, change, voucher)
                await self._session.keep([earlier])
            else:
                report()
            ticket()
        finally:
            self._waiting -= 1

    def _alert(
        self, entry: ProfileEntry, event: struct.event, starter: ProfileEntry
    ) -> Callable[[], None]:
        """Describes the exec while its context is at hand, and returns what writes the alert."""
        alerts = self._alerts
        alert, situation = alerts.describe_exec(entry, event)
        alert.severity, trigger = alerts.verdicts.rate_exec(situation, event)
        # Without a name of its own, the service is the program that ran this one.
        service = starter.origin.exe if situation.service == entry.origin.exe else situation.service
        ran = f"ran {entry.origin.exe}, new on this host"
        new = NewExecutable(
            **asdict(alert),
            service=service,
            trigger=trigger,
            why=f"{service or starter.origin.exe} {ran}",
            parent_key=starter.key,
            parent_exe=starter.origin.exe,
        )

        def write() -> None:
            provenance = alerts.provenance_of_exec(alert, situation, event)
            # Running a newly deployed program is nothing that a client should be banned for.
            alerts.write(new, f"PID {event.pid} ({starter.label}) {ran}", provenance, peer=None)

        return write

    def close(self) -> None:
        self._packages.close(wait=False)
