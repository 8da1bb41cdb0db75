"""An anomaly's severity, from all the evidence: its pairs, the footprint and the trigger."""

import os
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ebph import _cgroups
from ebph.events.types import Severity, Trigger
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import acceptance, evidence, severity
from ebph.profiles.bursts import Burst
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.events import ProcessEvent
from ebph.profiles.evidence import OddCall, Scales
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


class Situation(NamedTuple):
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
    unexplained: Sequence[str]
    requests: list[RequestKey]  # those that it is put down to
    scales: Scales | None


class _Conclusion(NamedTuple):
    """What one kind of evidence says of a burst. `calls` are those that nothing explains."""

    is_high: bool
    trigger: Trigger | None
    requests: list[RequestKey]
    calls: Sequence[str] = ()


class Verdicts:
    """Rates bursts and new executables."""

    def __init__(self, session: Session) -> None:
        self.troubles = Troubles()
        self._session = session
        self._high_bursts = deque[int](maxlen=256)
        self._own_place = _cgroups.describe(_cgroups.of_process(os.getpid()))

    def situation(
        self,
        process: ProcessEvent,
        event: struct.event,
        context: struct.context_event | None,
        peer: struct.peer_event | None,
    ) -> Situation:
        session, own = self._session, self._own_place
        family = Family(session, event, context)
        footprint = session.footprint_of(family.context)
        profile = session.catalog.tables.profiles.get(event.profile)
        has_client = bool(peer and peer.peer.kind != const.PEER_TOO_MANY_FILES)
        is_learning = bool(footprint and not footprint.knows_folder)
        known = Circumstance(
            has_client, bool(profile and profile.serves), bool(footprint), is_learning
        )
        is_own_unit = process.unit == own.unit or not (process.unit or "").endswith(".service")
        serves = has_client or known.serves or event.request & const.FOR_CLIENT
        names = (
            footprint.name if footprint else None,
            None if process.container == own.container else process.container,
            None if is_own_unit else process.unit,
            process.exe if serves else None,
        )
        return Situation(family, known, footprint, next(filter(None, names), None))

    def trigger(
        self, situation: Situation, event: struct.event, client_since: int = 0
    ) -> Trigger | None:
        has_client = situation.known.has_client and event.time >= client_since
        known = situation.known._replace(has_client=has_client)
        found = trigger_of(self._session, situation.family, event, known)
        return found if situation.service or found in ("login", "job") else None

    def rate_exec(
        self, situation: Situation, event: struct.event
    ) -> tuple[Severity, Trigger | None]:
        """Rates the first run of a program. A footprint knows better whose first run it is."""
        trigger = self.trigger(situation, event)
        is_excused = trigger in EXCUSES or situation.is_judged_by_footprint
        is_by_number = self._session.config.profiles.high_score != severity.AUTO
        return "low" if is_excused and not is_by_number else "high", trigger

    def rate(
        self, burst: Burst, situation: Situation, pairs: Pairs, unexpected: list[int]
    ) -> AnomalyVerdict:
        """Rates a burst. `unexpected` has the calls that do not merely follow from another."""
        session, entry = self._session, burst.entry
        profile = session.catalog.tables.profiles.get(entry.id)
        number = session.config.profiles.high_score
        threshold = severity.high_score(profile, number)
        trigger = self.trigger(situation, burst.first, burst.client_since)
        reaches = burst.score >= threshold
        found = _Conclusion(
            reaches and trigger not in EXCUSES, trigger, list(burst.cells_by_request)
        )
        scales = self._scales(burst, situation, pairs) if situation.service else None
        if scales:
            found = (
                self._unexplained(burst, situation, scales)
                or self._in_high_request(burst, found._replace(is_high=reaches))
                or found._replace(is_high=False, trigger=self._trouble(burst, trigger, profile))
            )
        elif burst.count <= len(burst.missing) and evidence.is_housekeeping(unexpected):
            found = found._replace(is_high=False)
        is_high = found.is_high if number == severity.AUTO else reaches
        # A new version is expected to differ, but not to repeat what was high before.
        if burst.after_upgrade and not _repeats_what_was_high(burst, threshold):
            is_high = False
        if is_high:
            self._high_bursts.append(burst.token)
        why = _sentence(situation.service, entry, found.trigger, found.calls)
        level: Severity = "high" if is_high else "low"
        return AnomalyVerdict(level, found.trigger, why, found.calls, found.requests, scales)

    def _scales(self, burst: Burst, situation: Situation, pairs: Pairs) -> Scales:
        return Scales(
            pairs,
            knows_folder=situation.footprint.knows_folder if situation.footprint else None,
            has_failing_peer=self.troubles.has_failing_peer(burst.first),
            takes_logins=situation.family.context.own.role == const.ROLE_LOGIN,
        )

    def _unexplained(
        self, burst: Burst, situation: Situation, scales: Scales
    ) -> _Conclusion | None:
        def work_of(odd: OddCall) -> tuple[RequestKey, bool]:
            return request_key(odd.event), odd.event.time >= burst.client_since

        # A thread may go from its start or a reload straight on to a request.
        firsts = {work_of(each): each.event for each in reversed(burst.oddities)}
        triggers = {
            work: self.trigger(situation, event, burst.client_since)
            for work, event in firsts.items()
        }
        unexcused = (each for each in burst.oddities if triggers[work_of(each)] not in EXCUSES)
        weighing = scales.weigh(unexcused, burst.has_repeats)
        is_enough = weighing.points >= evidence.ENOUGH and burst.score >= severity.LEAST_THRESHOLD
        if not (is_enough or weighing.has_new_power):
            return None
        requests = list(dict.fromkeys(request_key(each.event) for each in weighing.calls))
        return _Conclusion(True, triggers[work_of(weighing.calls[0])], requests, weighing.names)

    def _in_high_request(self, burst: Burst, found: _Conclusion) -> _Conclusion | None:
        if burst.is_tail and burst.token in self._high_bursts:
            return found._replace(requests=[])
        is_suspect = self._session.lessons.is_suspect
        suspects = [key for key in found.requests if is_suspect(key, burst.first.time, burst.ended)]
        return found._replace(requests=suspects) if suspects else None

    def _trouble(
        self, burst: Burst, trigger: Trigger | None, profile: struct.profile | None
    ) -> Trigger | None:
        if trigger in EXCUSES:
            return trigger
        if self.troubles.has_failing_peer(burst.first):
            return "failing_peer"
        is_loaded = profile and self.troubles.is_loaded(burst.first.profile, burst.calls, profile)
        return "load" if is_loaded else trigger


def _repeats_what_was_high(burst: Burst, threshold: int) -> bool:
    total = acceptance.count(burst.cells)
    repeated = total - acceptance.count(acceptance.without(burst.cells, burst.entry.never_learned))
    return 2 * repeated > min(threshold, total)


def _sentence(
    service: str | None, entry: ProfileEntry, trigger: Trigger | None, calls: Sequence[str]
) -> str:
    exe = entry.origin.exe
    who = exe if service in (None, exe) else f"{entry.comm} in {service}"
    if not calls:
        return f"{who} departed from its usual calls{_WHEN[trigger]}"
    named = ", ".join([*calls[:_MOST_NAMED], *["..."] * (len(calls) > _MOST_NAMED)])
    return f"{who} made calls that its work does not explain{_WHEN[trigger]}: {named}"
