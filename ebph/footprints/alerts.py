"""Writing `new_access` events, at a rate that leaves room for every service."""

import os

from msgspec.structs import asdict

from ebph._allowances import Allowances
from ebph._text import decode
from ebph.events.provenance import Provenance
from ebph.footprints import sentences
from ebph.footprints.access import Access
from ebph.footprints.document import entry_as_text
from ebph.footprints.events import NewAccess
from ebph.footprints.registry import Watched
from ebph.footprints.severity import Rating
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.enforcers import Method, methods_by_action
from ebph.kernel.monitor.footprints import FootprintPrograms
from ebph.profiles.alerts import Alerts, file_link
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.family import Family
from ebph.profiles.lessons import request_key
from ebph.profiles.session import Session


class AccessAlerts:
    """Describes an access's process as for any alert, and writes the event."""

    def __init__(self, session: Session, programs: FootprintPrograms) -> None:
        self.lost = 0
        self._programs = programs
        self._session = session
        self._alerts = Alerts(session)
        self._of_target = Allowances(at_once=3, interval=60)
        self._of_danger = Allowances(at_once=200, interval=0.5)

    def write(
        self, service: Watched, program: ProfileEntry | None, access: Access, rating: Rating
    ) -> None:
        assert rating.severity
        repeats = self._of_target[service.id, access.exact, rating.severity, rating.danger]
        record, exact, footprint = access.record, access.exact, service.footprint
        is_high, is_repeat = rating.severity == "high", not repeats.take()
        if is_high:
            self._session.lessons.note_high(request_key(record.context.event), access.time)
        elif is_repeat:
            return
        # A flood of one danger must not hide another.
        if not is_repeat and not self._of_danger[service.id, rating.severity, rating.danger].take():
            self.lost += 1
            return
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
            refused=access.has(const.TRAIT_REFUSED | const.IS_STOPPED),
            danger=rating.danger,
            given=decode(os.fsencode(access.given)) if is_other else None,
            count=1 if is_repeat else 1 + repeats.refused,
            entry=entry_as_text(exact, access.traits),
            method=(method := self._method(access)),
            dry_run=method not in (None, "report") and not access.has(const.IS_STOPPED),
        )
        event.container = event.container or footprint.identity.container
        provenance, events = self._provenance(service, access, is_high), self._session.events
        if is_repeat:
            # The same access may be part of another command, and so of a new incident.
            if events.write_if_news(event, why, "WARNING", provenance):
                repeats.refused -= 1
                footprint.alerts += 1
            return
        repeats.refused = 0
        footprint.alerts += is_high
        events.write(event, why, "WARNING" if is_high else "INFO", provenance)

    def _method(self, access: Access) -> Method | None:
        """Returns how the access was stopped or would be, or `report` if this kernel cannot."""
        best = self._programs.refusal
        if access.has(const.IS_STOPPED):
            return "kill" if access.has(const.IS_KILLED) else best
        if not access.has(const.IS_REFUSABLE):
            return None
        if not self._session.monitor.settings.dry_run:
            return "report"
        is_script = access.has(const.IS_ARGUMENT)
        return "kill" if is_script else methods_by_action(best)[access.exact.action]

    def _provenance(self, service: Watched, access: Access, is_high: bool) -> Provenance:
        context = access.record.context
        family = Family(self._session, context.event, context)
        found = family.provenance([request_key(context.event)], is_high=is_high)
        if not is_high:
            return found
        action, path = access.exact.action, access.exact.show()
        planted = file_link("planted", service.name, path)
        if action == "write":
            return found._replace(links=[*found.links, planted])
        run = [file_link("run", service.name, path)] * (action == "exec")
        return found._replace(follows=[*found.follows, planted.key], links=[*found.links, *run])
