"""The socket API's methods for incidents. `explain` and `accept` wrap those for events."""

from collections.abc import Iterable
from typing import Unpack

from ebph._errors import BadInput, Failure
from ebph.events.types import SEVERITIES, LoggedEvent
from ebph.feature import Context, Method
from ebph.incidents.case import Case
from ebph.incidents.keeper import Keeper
from ebph.incidents.results import AcceptedIncident, IncidentExplanation, IncidentRow
from ebph.profiles.results import EventExplanation
from ebph.profiles.targets import ProfileTarget, is_given

_MOST_EXPLAINED = 4


def to_accept(alerts: list[LoggedEvent]) -> list[LoggedEvent]:
    """Returns the alerts that `accept` takes. It takes a whole burst by any one of its events."""
    accesses = [e for e in alerts if e["type"] == "new_access" and e["severity"] == "high"]
    bursts = {(e["key"], e["burst"]): e for e in alerts if e["type"] == "anomaly" and e["pairs"]}
    return [*accesses, *bursts.values()]


class IncidentsApi:
    """Lists, explains and accepts incidents, and passes any other id on."""

    def __init__(self, context: Context, keeper: Keeper, wrapped: Iterable[Method]) -> None:
        self._context = context
        self._keeper = keeper
        self._wrapped = {each.name: each.handler for each in wrapped}

    def methods(self) -> list[Method]:
        reading = (Method(each.__name__, each) for each in (self.incidents, self.explain))
        return [*reading, Method("accept", self.accept, changes=True)]

    async def incidents(self, severity: str = "low") -> list[IncidentRow]:
        if severity not in SEVERITIES:
            raise BadInput("the severity must be low or high")
        rows = (c.row() for c in self._keeper.book if c.incident.severity in ("high", severity))
        return sorted(
            rows,
            key=lambda row: (not row.accepted, row.severity == "high", row.last),
            reverse=True,
        )

    async def _find(self, id: str) -> Case | None:
        """Returns the incident with this id. If a kept alert has it, that is made known again."""
        if case := self._keeper.book.get(id):
            return case
        if id.isascii() and (case := await self._keeper.case_with_alert(id)):
            self._context.history.recall(await self._keeper.alerts_of(case))
        return None

    async def explain(self, id: str | None = None, **target: Unpack[ProfileTarget]) -> object:
        if id is None or is_given(target) or not (case := await self._find(id)):
            return await self._wrapped["explain"](id, **target)
        alerts = await self._keeper.alerts_of(case)
        self._context.history.recall(alerts)
        return IncidentExplanation(case.incident, alerts, await self._commands(case, alerts))

    async def _commands(self, case: Case, alerts: list[LoggedEvent]) -> dict[str, list[str]]:
        incident, command = case.incident, self._context.paths.admin_command
        if incident.accepted:
            return {"accept": [], "reject": [command("accept", "--undo", incident.id)]}
        commands = {"accept": [command("accept", incident.id)], "reject": []}
        # An alert's own advice knows which clients may be blocked, and which files trusted.
        for alert in [each for each in alerts if each["severity"] == "high"][:_MOST_EXPLAINED]:
            explained = await self._wrapped["explain"](alert["id"])
            assert isinstance(explained, EventExplanation)
            for kind, advice in explained.commands.items():
                others = (each for each in advice if not each.startswith(command("accept")))
                commands[kind] += [each for each in others if each not in commands[kind]]
        return commands

    async def accept(self, id: str, undo: bool = False) -> object:
        if not (case := await self._find(id)):
            return await self._wrapped["accept"](id, undo)
        if undo and not case.incident.accepted:
            raise Failure(f"the incident {case.incident.id} is not accepted")
        alerts = await self._keeper.alerts_of(case)
        self._context.history.recall(alerts)
        results, problems = [], []
        for alert in (chosen := to_accept(alerts)):
            try:
                results.append(await self._wrapped["accept"](alert["id"], undo))
            except Failure as error:
                # An alert that added nothing leaves nothing to take back.
                problems += [] if undo else [str(error)]
        if problems and not results:
            raise Failure(problems[0])
        case.incident.accepted = not undo
        self._keeper.book.note_change(case)
        try:
            await self._keeper.save()
        except (Failure, OSError) as error:
            problems.append(f"this is in force, but not yet saved: {error}")
        warnings = [each for result in results for each in getattr(result, "warnings", ())]
        if not undo and case.incident.severity == "high":
            warnings += _caveats(case, alerts, chosen)
        return AcceptedIncident(case.row(), results, list(dict.fromkeys([*problems, *warnings])))


def _caveats(case: Case, alerts: list[LoggedEvent], chosen: list[LoggedEvent]) -> Iterable[str]:
    if any(each["type"] == "replaced" for each in alerts):
        yield "this only closes the incident; to vouch for the new file, run ebph-admin trust"
    elif not chosen:
        yield "this only closes the incident; the same alert would open another"
    if case.incident.left_out:
        yield "the incident had more alerts than were kept, so the rest will be reported again"
