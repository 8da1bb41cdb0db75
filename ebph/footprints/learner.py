"""Learning or reporting each access that the kernel did not know."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable

from ebph._background import Background
from ebph.footprints import generalising, origins
from ebph.footprints.access import Access, read_access
from ebph.footprints.alerts import AccessAlerts
from ebph.footprints.dangers import is_sensitive_endpoint
from ebph.footprints.entries import AccessEntry
from ebph.footprints.registry import Registry, Watched
from ebph.footprints.sensitive import Kind, SensitiveFiles
from ebph.footprints.settings import FootprintSettings
from ebph.footprints.severity import UNDECIDED, Rating, Relative
from ebph.footprints.siblings import with_siblings
from ebph.footprints.upgrades import Upgrades
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.ledger import Ticket
from ebph.kernel.monitor.shares import payer_of
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.session import Session

_MOST_HELD = 1024
_MOST_HELD_FOR_FOLDERS = 8  # of one service, since each takes a thread


class Learner:
    """Handles the records of accesses. It calls `on_change` after a verdict that had to wait."""

    def __init__(
        self,
        session: Session,
        registry: Registry,
        upgrades: Upgrades,
        background: Background,
        on_change: Callable[[], None],
    ) -> None:
        self.alerts = AccessAlerts(session, registry.programs)
        self.lost_entries = 0
        self._session = session
        self._registry = registry
        self._upgrades = upgrades
        self._background = background
        self._on_change = on_change
        self._held = Counter[int]()

    def configure(self, settings: FootprintSettings) -> None:
        self.learning_time = settings.learning_time
        self.sensitive = SensitiveFiles(settings.sensitive)
        self._registry.install_markers(self.sensitive)

    def kind_of(self, exact: AccessEntry) -> Kind | None:
        return (
            "own_secret"
            if is_sensitive_endpoint(exact)
            else self.sensitive.kind(exact.action, exact.target)
        )

    def handle(self, record: struct.access) -> None:
        event = record.context.event
        self._session.events.shares.note_payer(event.uid, payer_of(event))
        id = self._registry.service_id(record.member)
        if id == const.NO_SERVICE:
            return
        if not (service := self._registry.get(id)):  # The record of its origin was lost.
            self._registry.programs.adopt(record.context.event.pid, anew=True)
            return
        program = self._session.catalog.entry(record.context.event.profile)
        is_judged = service.mode != "ignore" and not (program and _is_left_out(program, record))
        if (is_judged or record.flags & const.IS_STOPPED) and (access := read_access(record)):
            self._judge(service, access)
        else:
            self._registry.programs.excuse(record.digest)

    def _family(self, record: struct.access) -> list[Relative]:
        catalog, event = self._session.catalog, record.context.event
        members = [
            (event.pid, event.profile),
            *((p.pid, p.profile) for p in record.context.parents if p.pid),
        ]
        entries = ((pid, catalog.entry(profile) if profile else None) for pid, profile in members)
        return [
            Relative(pid, os.fsdecode(entry.origin.program) if entry else "")
            for pid, entry in entries
        ]

    def _judge(self, service: Watched, access: Access, may_wait: bool = True) -> None:
        footprint, sensitive = service.footprint, self.kind_of(access.exact)
        footprint.has_served |= access.has_client
        is_stopped = access.has(const.IS_STOPPED)
        if access.has(const.IS_LINK_TARGET) and not sensitive and not is_stopped:
            return
        if footprint.covering(access.exact, access.traits, bool(sensitive)):
            self._learn_alias(service, access, sensitive)
            self._registry.programs.excuse(access.record.digest)
            if not is_stopped:
                return
        family = self._family(access.record)
        rating = service.judge.rate(access, sensitive, family, self.learning_time)
        if may_wait and not is_stopped and self._should_wait(service, rating):
            self._held[service.id] += 1
            ticket = self._registry.programs.records.ticket()
            self._background.spawn(self._judge_later(service, access, rating, ticket))
            return
        program = self._session.catalog.entry(access.record.context.event.profile)
        if rating.severity:
            self._registry.take_counts(service)
            self.alerts.write(service, program, access, rating)
        if rating.severity == "high":
            service.judge.note_high(access, family[0])
        elif rating.is_learned:
            if rating.danger:
                footprint.note_novelty(rating.danger, self.learning_time)
            if program:
                footprint.note_profile(program.key)
            if access.has(const.IS_ENTRY) and program and program.origin.is_host_file:
                origins.note_own_program(footprint, access.exact.target)
            self._learn(service, access, access.exact, sensitive)
            self._learn_alias(service, access, sensitive)
        else:
            if not rating.danger:
                self._registry.programs.excuse(access.record.digest)
            return
        self._registry.note_change(service)

    def _should_wait(self, service: Watched, rating: Rating) -> bool:
        """Returns whether a slow folder or a package manager may yet change the verdict."""
        if self._held.total() >= _MOST_HELD:
            return False
        if rating is UNDECIDED:
            return self._held[service.id] < _MOST_HELD_FOR_FOLDERS
        return rating.severity == "high" and bool(self._upgrades.check(service))

    async def _judge_later(
        self, service: Watched, access: Access, rating: Rating, ticket: Ticket
    ) -> None:
        try:
            if rating is UNDECIDED:
                access = await with_siblings(access)
            if pending := self._upgrades.check(service):
                await asyncio.shield(pending)
        finally:
            self._held -= Counter([service.id])
            if self._registry.get(service.id) is service:
                self._judge(service, access, may_wait=False)
                self._on_change()
            ticket()

    def _traits_to_learn(self, service: Watched, access: Access) -> int:
        """Returns the access's traits. A service that has had no client yet has no two sides."""
        is_at_work = not service.footprint.has_served and not service.judge.is_starting(
            access, self.learning_time
        )
        return access.traits | const.TRAIT_SERVING * (access.serves or is_at_work)

    def _learn(
        self, service: Watched, access: Access, exact: AccessEntry, sensitive: Kind | None
    ) -> None:
        traits = self._traits_to_learn(service, access)
        if access.has(const.IS_FOLDER) and not sensitive:
            generalising.learn_folder(service.footprint, exact, traits)
        else:
            generalising.learn(service.footprint, exact, traits, bool(sensitive))
        self.lost_entries += generalising.make_room(service.footprint)
        self._registry.install(service)
        self._registry.note_change(service)

    def _learn_alias(self, service: Watched, access: Access, sensitive: Kind | None) -> None:
        """Learns a path with a link in it too, where the kernel sees only that."""
        alias = access.as_named
        if (
            alias
            and alias.action != "read"
            and not sensitive
            and not service.footprint.covering(alias, access.traits, False)
        ):
            self._learn(service, access, alias, self.kind_of(alias))


def _is_left_out(program: ProfileEntry, record: struct.access) -> bool:
    # The kernel takes php-fpm for PHP, but its argument is no script.
    if record.flags & const.IS_ARGUMENT and "fpm" in program.origin.comm:
        return True
    return program.ignored and record.action != const.ACTION_EXEC
