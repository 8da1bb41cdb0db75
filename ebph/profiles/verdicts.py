"""An anomaly's severity, from all the evidence: its pairs, the footprint and the trigger."""

import os
from typing import NamedTuple

from ebph import _cgroups
from ebph.events.types import Severity, Trigger
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import acceptance, evidence, severity
from ebph.profiles.bursts import Burst
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.events import ProcessEvent
from ebph.profiles.evidence import Scales
from ebph.profiles.family import Family
from ebph.profiles.lessons import RequestKey, request_key
from ebph.profiles.pairs import Pairs
from ebph.profiles.session import FootprintView, Session
from ebph.profiles.triggers import EXCUSES, Circumstance, Troubles, trigger_of

_MOST_NAMED = 6
_WHEN: dict[Trigger | None, str] = {
    "request": " while serving a client",
    "signal": " after a signal from root",
    "start": " while starting",
    "job": " in a job",
    "login": " in a login session",
    "failing_peer": " while a peer was failing",
    "load": " under load",
    None: "",
}


class Setting(NamedTuple):
    """Where a thread is at work. `service` is None for a program that is in none."""

    family: Family
    known: Circumstance
    footprint: FootprintView | None
    service: str | None

    @property
    def is_judged_by_footprint(self) -> bool:
        return bool(self.footprint and self.footprint.knows_folder)


class AnomalyVerdict(NamedTuple):
    """What is made of a burst. `scales` is None outside a service."""

    severity: Severity
    trigger: Trigger | None
    why: str
    requests: list[RequestKey]  # those that it is put down to
    scales: Scales | None


class Verdicts:
    """Rates bursts and new executables."""

    def __init__(self, session: Session) -> None:
        self.troubles = Troubles()
        self._session = session
        self._own_place = _cgroups.describe(_cgroups.of_process(os.getpid()))

    def setting(
        self,
        process: ProcessEvent,
        event: struct.event,
        context: struct.context_event | None,
        peer: struct.peer_event | None,
    ) -> Setting:
        session, own = self._session, self._own_place
        family = Family(session, event, context)
        footprint = session.footprint_of(family.context)
        profile = session.catalog.tables.profiles.get(event.profile)
        has_client = bool(peer and peer.peer.kind != const.PEER_TOO_MANY_FILES)
        known = Circumstance(has_client, bool(profile and profile.serves), bool(footprint))
        is_own_unit = process.unit == own.unit or not (process.unit or "").endswith(".service")
        serves = has_client or known.serves or event.request & const.FOR_CLIENT
        names = (
            footprint.name if footprint else None,
            None if process.container == own.container else process.container,
            None if is_own_unit else process.unit,
            process.exe if serves else None,
        )
        return Setting(family, known, footprint, next(filter(None, names), None))

    def trigger(self, setting: Setting, event: struct.event) -> Trigger | None:
        found = trigger_of(self._session, setting.family, event, setting.known)
        return found if setting.service or found in ("login", "job") else None

    def rate_exec(self, setting: Setting, event: struct.event) -> tuple[Severity, Trigger | None]:
        """Rates the first run of a program. A footprint knows better whose first run it is."""
        trigger = self.trigger(setting, event)
        is_excused = trigger in EXCUSES or setting.is_judged_by_footprint
        is_by_number = self._session.config.profiles.high_score != severity.AUTO
        return "low" if is_excused and not is_by_number else "high", trigger

    def rate(self, burst: Burst, setting: Setting, pairs: Pairs) -> AnomalyVerdict:
        session, entry, first = self._session, burst.entry, burst.first
        profile = session.catalog.tables.profiles.get(entry.id)
        number = session.config.profiles.high_score
        threshold = severity.high_score(profile, number)
        trigger, requests = self.trigger(setting, first), list(burst.cells_by_request)
        reaches, scales, names = burst.score >= threshold, None, []
        is_high = reaches and trigger not in EXCUSES
        if setting.service:
            knows_folder = setting.footprint.knows_folder if setting.footprint else None
            takes_logins = setting.family.context.own.role == const.ROLE_LOGIN
            scales = Scales(
                pairs, knows_folder, self.troubles.has_failing_peer(first), takes_logins
            )
            # A thread may go from its start or a reload straight on to a request.
            triggers = {request_key(each.event): each.event for each in reversed(burst.oddities)}
            excused = {key for key, e in triggers.items() if self.trigger(setting, e) in EXCUSES}
            weighing = scales.weigh(
                each for each in burst.oddities if request_key(each.event) not in excused
            )
            is_high = weighing.has_new_power or (
                weighing.points >= evidence.ENOUGH and burst.score >= severity.LEAST_THRESHOLD
            )
            suspects = [
                key for key in requests if session.lessons.is_suspect(key, first.time, burst.ended)
            ]
            if is_high:
                names, trigger = weighing.names, self.trigger(setting, weighing.calls[0].event)
                requests = list(dict.fromkeys(request_key(each.event) for each in weighing.calls))
            elif suspects:
                is_high, requests = reaches, suspects
            elif trigger not in EXCUSES:
                trigger = self._trouble(burst, profile, scales) or trigger
        if number != severity.AUTO:
            is_high = reaches
        # A new version is expected to differ, but not to repeat what was high before.
        repeated = acceptance.count(burst.cells) - acceptance.count(
            acceptance.without(burst.cells, entry.never_learned)
        )
        if burst.after_upgrade and 2 * repeated < min(threshold, acceptance.count(burst.cells)) + 1:
            is_high = False
        why = _sentence(setting.service, entry, trigger, names)
        return AnomalyVerdict("high" if is_high else "low", trigger, why, requests, scales)

    def _trouble(
        self, burst: Burst, profile: struct.profile | None, scales: Scales
    ) -> Trigger | None:
        if scales.has_failing_peer:
            return "failing_peer"
        is_loaded = profile and self.troubles.is_loaded(burst.first.profile, burst.calls, profile)
        return "load" if is_loaded else None


def _sentence(
    service: str | None, entry: ProfileEntry, trigger: Trigger | None, calls: list[str]
) -> str:
    exe = entry.origin.exe
    who = exe if service in (None, exe) else f"{entry.origin.comm} in {service}"
    if not calls:
        return f"{who} departed from its usual calls{_WHEN[trigger]}"
    named = ", ".join(calls[:_MOST_NAMED] + ["..."] * (len(calls) > _MOST_NAMED))
    return f"{who} made calls that its work does not explain{_WHEN[trigger]}: {named}"
