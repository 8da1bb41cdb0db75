"""Finding the incident that each alert belongs to. docs/incidents.md gives the rules."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ebph._allowances import Allowances
from ebph.events.provenance import Provenance
from ebph.events.types import SEVERITIES, LoggedEvent
from ebph.incidents.case import Case
from ebph.incidents.events import IncidentOpened
from ebph.incidents.summary import AlertSummary, likeness_of_title, summarise

_K = TypeVar("_K")
_V = TypeVar("_V")
MOST_INCIDENTS = 1000  # of each severity
_MOST_LINKS = 16384
_MOST_BURSTS = 4096
_MOST_CARRIED = 16
_MOST_GROUPS = 64  # of one incident
_RESPONSES = ("delay", "exec_refused", "ban", "ban_withheld")


class Filed(NamedTuple):
    """An alert, with what is needed to file it."""

    alert: LoggedEvent
    about: AlertSummary
    provenance: Provenance


@dataclass(eq=False)
class Occurrence:
    """One time that an incident happened: a request, and the processes that it started."""

    case: Case
    is_repeat: bool
    # While it is low, its alerts are kept at hand, for the high incident that it may turn into.
    earlier: deque[Filed] = field(default_factory=lambda: deque(maxlen=_MOST_CARRIED))
    is_high: bool = False


class Changes(NamedTuple):
    """What the store has yet to hear of."""

    cases: dict[str, Case]
    alerts: list[tuple[str, LoggedEvent]]  # each with its incident's id
    removed: list[str]


def _remember(latest: OrderedDict[_K, _V], key: _K, value: _V, limit: int) -> None:
    latest[key] = value
    latest.move_to_end(key)
    if len(latest) > limit:
        latest.popitem(last=False)


class Book:
    """Every incident. It calls `announce` when one is opened or raised."""

    def __init__(self, announce: Callable[[IncidentOpened], None]) -> None:
        self.evicted = 0
        self.revision = 0  # counts the changes
        self.changes = Changes({}, [], [])
        self._announce = announce
        self._cases: dict[str, Case] = {}
        self._by_group: dict[str, Case] = {}
        self._links: OrderedDict[Hashable, tuple[Occurrence, float]] = OrderedDict()
        self._by_cause: OrderedDict[Hashable, Case] = OrderedDict()  # bursts, alerts and rules
        self._early_responses: OrderedDict[Hashable, str] = OrderedDict()
        self._openings = Allowances(at_once=60, interval=60)

    def __iter__(self) -> Iterator[Case]:
        return iter(list(self._cases.values()))

    def get(self, id: str) -> Case | None:
        return self._cases.get(id)

    def restore(self, cases: Iterable[Case]) -> None:
        for case in sorted(cases, key=lambda each: each.incident.last):
            self._cases[case.incident.id] = case
            self._by_group |= dict.fromkeys(case.groups, case)

    def note_change(self, case: Case) -> None:
        self.revision += 1
        if case.incident.id in self._cases:
            self.changes.cases[case.incident.id] = case

    def file(self, alert: LoggedEvent, provenance: Provenance) -> bool:
        """Gives the alert its `incident`. Returns whether that was opened or raised by it."""
        filed = Filed(alert, summarise(alert, provenance), provenance)
        is_high, occurrence = alert["severity"] == "high", self._followed(provenance)
        news: IncidentOpened | None = None
        if not occurrence:
            case, news = self._find_or_open(filed)
            occurrence = Occurrence(case, is_repeat=not news, is_high=is_high)
            case.incident.count += 1
        elif is_high and (not occurrence.is_high or self._departs(occurrence, filed)):
            news = self._raise(occurrence, filed)
        case = occurrence.case
        alert["incident"] = case.incident.id
        if is_high and not occurrence.is_repeat:
            self._index(case, filed.about.group)
            if filed.about.rank > case.rank:
                case.retitle(alert, filed.about)
        self._add(case, filed)
        if not occurrence.is_high:
            occurrence.earlier.append(filed)
        # What merely happens beside an intrusion must not draw other requests into it.
        if is_high or not occurrence.is_high:
            self._link(occurrence, provenance)
        if news:
            self._announce(news)
        return bool(news)

    def _followed(self, provenance: Provenance) -> Occurrence | None:
        links = filter(None, map(self._links.get, provenance.follows))
        alive = [each for each, until in links if provenance.began <= until and self._takes(each)]
        return max(alive, key=lambda each: each.is_high, default=None)

    def _takes(self, occurrence: Occurrence) -> bool:
        incident = occurrence.case.incident
        return incident.id in self._cases and not incident.accepted

    def _link(self, occurrence: Occurrence, provenance: Provenance) -> None:
        for key, seconds in provenance.links:
            until = provenance.ended + seconds
            earlier, earlier_until = self._links.get(key, (occurrence, 0))
            if earlier is occurrence:
                until = max(until, earlier_until)
            elif earlier.is_high > occurrence.is_high and provenance.began <= earlier_until:
                continue
            _remember(self._links, key, (occurrence, until), _MOST_LINKS)

    @staticmethod
    def _departs(occurrence: Occurrence, filed: Filed) -> bool:
        """Returns whether what began as a repeat has gone on to something new."""
        case, alert = occurrence.case, filed.alert
        if not occurrence.is_repeat or filed.about.signature in case.signatures:
            return False
        if alert["type"] == "anomaly":
            return not set(alert["unexplained"]).issubset(case.unexplained)
        return alert["type"] in ("new_access", "new_executable")

    def _raise(self, occurrence: Occurrence, filed: Filed) -> IncidentOpened | None:
        """Makes the occurrence part of a high incident: its own, if nothing else is in that."""
        case, was_high = occurrence.case, occurrence.is_high
        occurrence.is_high = True
        is_alone = not was_high and case.incident.count == 1
        if is_alone and not self._open_case(filed.about.group) and self._may_open(filed):
            for group in case.groups:
                self._by_group.pop(group, None)
            case.groups = []
            case.incident.command, case.incident.trigger = [], None
            case.retitle(filed.alert, filed.about)
            self._make_room("high")
            return self._news(case, filed, raised=True)
        case.incident.count -= was_high
        self.note_change(case)
        occurrence.case, news = self._find_or_open(filed, has_asked=is_alone)
        occurrence.is_repeat = not news
        occurrence.case.incident.count += 1
        while occurrence.earlier:
            self._add(occurrence.case, occurrence.earlier.popleft())
        return news

    def _open_case(self, group: str) -> Case | None:
        case = self._by_group.get(group)
        return case if case and case.is_open() else None

    def _may_open(self, filed: Filed) -> bool:
        return self._openings[filed.about.subject, filed.alert["severity"]].take()

    def _find_or_open(
        self, filed: Filed, has_asked: bool = False
    ) -> tuple[Case, IncidentOpened | None]:
        alert, about, _ = filed
        if case := self._open_case(about.group):
            return case, None
        # A scanner tries a thousand things, and that is one piece of news.
        if has_asked or not self._may_open(filed):
            title = f"{about.subject} raises more kinds of alert than can each have an incident"
            group = f"{alert['severity']} in {about.subject}"
            rank, likeness = max(about.rank, 9), likeness_of_title(title)
            about = about._replace(title=title, group=group, rank=rank, likeness=likeness)
            if case := self._open_case(group):
                return case, None
        case = Case.begin(alert, about)
        self._cases[case.incident.id] = case
        self._index(case, about.group)
        self._make_room(alert["severity"])
        return case, self._news(case, filed, raised=False)

    @staticmethod
    def _news(case: Case, filed: Filed, raised: bool) -> IncidentOpened:
        found = case.incident
        return IncidentOpened(
            found.id, found.severity, found.title, found.subject, raised, filed.alert["id"]
        )

    def _index(self, case: Case, group: str) -> None:
        is_free = group not in self._by_group or not self._by_group[group].is_open()
        if is_free and group not in case.groups and len(case.groups) < _MOST_GROUPS:
            case.groups.append(group)
            self._by_group[group] = case

    def _add(self, case: Case, filed: Filed) -> None:
        alert = filed.alert
        if case.add(*filed):
            self.changes.alerts.append((case.incident.id, alert))
        if alert.get("dropped") is True:
            case.add_response("The packets were dropped")
        if alert["type"] == "new_access" and alert.get("method") not in (None, "report"):
            verb = "Would refuse" if alert["dry_run"] else "Refused"
            case.add_response(f"{verb} {alert['action']} {alert['target']}")
        for cause in filter(None, (alert["id"], alert.get("burst"), alert.get("sid"))):
            # A burst's response belongs with its worst alert.
            earlier = self._by_cause.get(cause)
            if not earlier or _rank(earlier) <= _rank(case):
                _remember(self._by_cause, cause, case, _MOST_BURSTS)
            if response := self._early_responses.get(cause):
                case.add_response(response)
        self.note_change(case)

    def note_response(self, event: LoggedEvent) -> None:
        """Adds a response to the incident that it answers, whichever of the two comes first."""
        if event["type"] not in _RESPONSES:
            return
        causes = list(filter(None, (event.get("cause"), event.get("burst"), event.get("sid"))))
        case = self.get(event.get("incident", ""))
        if case := case or next(filter(None, map(self._by_cause.get, causes)), None):
            case.add_response(event["message"])
            self.note_change(case)
        if causes and event["type"] == "delay":
            _remember(self._early_responses, causes[0], event["message"], _MOST_BURSTS)

    def _make_room(self, severity: str) -> None:
        alike = [case for case in self if case.incident.severity == severity]
        if len(alike) <= MOST_INCIDENTS:
            return
        # The subject with the most gives one up, so that it cannot push out the others'.
        ((crowded, _),) = Counter(case.incident.subject for case in alike).most_common(1)
        own = (case for case in alike if case.incident.subject == crowded)
        oldest = min(own, key=lambda case: (not case.incident.accepted, case.incident.last))
        del self._cases[oldest.incident.id]
        for group in oldest.groups:
            if self._by_group.get(group) is oldest:
                del self._by_group[group]
        self.changes.cases.pop(oldest.incident.id, None)
        self.changes.removed.append(oldest.incident.id)
        self.evicted += 1


def _rank(case: Case) -> int:
    return SEVERITIES.index(case.incident.severity)
