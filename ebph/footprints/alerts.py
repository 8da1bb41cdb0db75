"""Writing `new_access` events, at a rate that leaves room for every service."""

import os
from functools import cache, partial

from msgspec.structs import asdict

from ebph._allowances import Allowances
from ebph._text import decode
from ebph.events.provenance import Provenance
from ebph.events.types import LoggedEvent, Peer
from ebph.footprints import sentences
from ebph.footprints.access import Access
from ebph.footprints.document import entry_as_text
from ebph.footprints.events import NewAccess
from ebph.footprints.held_alerts import HeldAlerts
from ebph.footprints.registry import Watched
from ebph.footprints.severity import Rating
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.enforcers import Method, methods_by_action
from ebph.kernel.monitor.footprints import FootprintPrograms
from ebph.profiles import peers
from ebph.profiles.alerts import Alerts, file_link
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.clients import Lead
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
        self._held = HeldAlerts(self._alerts.clients, session.listener.peer_is_guilty)
        self._of_target = Allowances(at_once=3, interval=60)
        self._of_danger = Allowances(at_once=200, interval=0.5)

    def write(
        self, service: Watched, program: ProfileEntry | None, access: Access, rating: Rating
    ) -> None:
        """Describes the access now, and writes a high one's event once its client is known."""
        assert rating.severity
        record, is_high = access.record, rating.severity == "high"
        if is_high:
            self._session.lessons.note_high(request_key(record.context.event), access.time)
        found = struct.peer_event(record.context.event, record.peer)
        found.peer.score = 1  # This one access is all that the client has to answer for.
        found.event.may_respond = access.has(const.MAY_RESPOND) and service.mode == "respond"
        event = self._describe(service, program, access, rating)
        write = partial(
            self._write, service, access, event, self._provenance(service, access, is_high)
        )
        peer = peers.describe(found.peer, 1) if record.peer.kind else None
        if is_high and peer:
            lead = Lead(found, record.context, access.time, 1, access.clients)
            # An alert that was no news may be offered again, and the ticket is good only once.
            finish = cache(self._programs.records.ticket())

            def write_and_finish(peer: Peer) -> LoggedEvent | None:
                logged = write(peer)
                finish()
                return logged

            self._held.add(service.id, lead, peer, write_and_finish)
        else:
            write(peer)

    def close(self) -> None:
        self._held.close()

    def _describe(
        self, service: Watched, program: ProfileEntry | None, access: Access, rating: Rating
    ) -> NewAccess:
        assert rating.severity
        context, exact, footprint = access.record.context, access.exact, service.footprint
        process = self._alerts.process(program, context.event)
        process.container = process.container or footprint.identity.container
        is_other = access.given not in ("", exact.target) and not access.has(const.IS_LINK_TARGET)
        return NewAccess(
            **asdict(self._alerts.describe(process, rating.severity, 0, context, None)),
            service=service.name,
            action=exact.action,
            target=exact.show(),
            why=sentences.sentence(footprint, access, rating, footprint.counts[exact.action] - 1),
            refused=access.has(const.TRAIT_REFUSED | const.IS_STOPPED),
            danger=rating.danger,
            given=decode(os.fsencode(access.given)) if is_other else None,
            count=1,
            entry=entry_as_text(exact, access.traits),
            method=(method := self._method(access)),
            dry_run=method not in (None, "report") and not access.has(const.IS_STOPPED),
        )

    def _write(
        self,
        service: Watched,
        access: Access,
        event: NewAccess,
        provenance: Provenance,
        peer: Peer | None,
    ) -> LoggedEvent | None:
        is_high, events = event.severity == "high", self._session.events
        event.peer = peer
        # The same thing from another client is no repeat, since that client may be banned too.
        client = peer["address"] if is_high and peer and peer["certain"] else None
        repeats = self._of_target[service.id, access.exact, event.severity, event.danger, client]
        if not repeats.take():
            # The same access may be part of another command, and so of a new incident.
            logged = (
                events.write_if_news(event, event.why, "WARNING", provenance) if is_high else None
            )
            repeats.refused -= bool(logged)
            service.footprint.alerts += bool(logged)
            return logged
        # A flood of one danger must not hide another.
        if not self._of_danger[service.id, event.severity, event.danger].take():
            self.lost += 1
            return None
        event.count, repeats.refused = 1 + repeats.refused, 0
        service.footprint.alerts += is_high
        return events.write(event, event.why, "WARNING" if is_high else "INFO", provenance)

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
