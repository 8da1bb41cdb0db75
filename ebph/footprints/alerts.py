"""Writing `new_access` events, at a rate that leaves room for every service."""

import os

from msgspec.structs import asdict

from ebph._text import decode
from ebph.footprints import sentences
from ebph.footprints.access import Access
from ebph.footprints.allowances import Allowances
from ebph.footprints.document import entry_as_text
from ebph.footprints.events import NewAccess
from ebph.footprints.registry import Watched
from ebph.footprints.severity import Rating
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.alerts import Alerts
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.session import Session


class AccessAlerts:
    """Describes an access's process as for any alert, and writes the event."""

    def __init__(self, session: Session) -> None:
        self.lost = 0
        self._session = session
        self._alerts = Alerts(session)
        self._of_target = Allowances(at_once=3, interval=60)
        self._of_danger = Allowances(at_once=200, interval=0.5)

    def write(
        self, service: Watched, program: ProfileEntry | None, access: Access, rating: Rating
    ) -> None:
        assert rating.severity
        repeats = self._of_target[service.id, access.exact, rating.severity, rating.danger]
        if not repeats.take():
            return
        # A flood of one danger must not hide another.
        if not self._of_danger[service.id, rating.severity, rating.danger].take():
            self.lost += 1
            return
        record, exact, footprint = access.record, access.exact, service.footprint
        peer = struct.peer_event(record.context.event, record.peer)
        peer.peer.score = 1  # This one access is all that the client has to answer for.
        process = self._alerts.process(program, record.context.event)
        alert = self._alerts.describe(
            process, rating.severity, 0, record.context, peer if record.peer.kind else None, 1
        )
        why = sentences.sentence(footprint, access, rating, footprint.counts[exact.action] - 1)
        is_other = access.given not in ("", exact.target) and not access.has(const.IS_LINK_TARGET)
        event = NewAccess(
            **asdict(alert),
            service=service.name,
            action=exact.action,
            target=exact.show(),
            why=why,
            refused=access.has(const.TRAIT_REFUSED),
            danger=rating.danger,
            given=decode(os.fsencode(access.given)) if is_other else None,
            count=1 + repeats.refused,
            entry=entry_as_text(exact, access.traits),
        )
        event.container = event.container or footprint.identity.container
        repeats.refused = 0
        footprint.alerts += rating.severity == "high"
        self._session.events.write(event, why, "WARNING" if rating.severity == "high" else "INFO")
