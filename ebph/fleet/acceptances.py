"""Putting an `accept` in terms that other hosts can follow."""

import asyncio
from collections.abc import Iterator

from ebph._errors import BadInput, Failure
from ebph.events.history import History
from ebph.events.types import LoggedEvent
from ebph.fleet import incidents, naming
from ebph.fleet.messages import AccessLesson, PairsLesson, ServiceKey, SharedAcceptance
from ebph.footprints import document, views
from ebph.footprints.watcher import Watcher
from ebph.incidents.api import to_accept
from ebph.incidents.keeper import Keeper
from ebph.incidents.summary import likeness_of
from ebph.profiles import acceptance
from ebph.profiles.session import Session


def _service(watcher: Watcher | None, alert: LoggedEvent) -> ServiceKey | None:
    found = views.by_name(watcher, alert.get("service") or "") if watcher else []
    return naming.service_key(found[0], watcher.session.catalog) if watcher and found else None


def _burst(history: History, alert: LoggedEvent) -> list[LoggedEvent]:
    burst = (each for each in history.burst_of(alert) if each["type"] == "anomaly")
    return [each for each in burst if each["key"] == alert["key"] and "pairs" in each]


async def own_acceptance(
    id: str,
    origin: str,
    keeper: Keeper,
    history: History,
    session: Session | None,
    watcher: Watcher | None,
) -> SharedAcceptance:
    """Returns what accepting this host's incident or event teaches, and changes nothing."""
    shared, run = SharedAcceptance(id, origin), asyncio.to_thread
    if case := keeper.book.get(id):
        history.recall(alerts := await keeper.alerts_of(case))
        chosen, shared.incident = to_accept(alerts), incidents.likeness_of(case)
        shared.alerts = sorted({likeness_of(e) for e in alerts if e["severity"] == "high"})
    else:
        if id.isascii() and (case := await keeper.case_with_alert(id)):
            history.recall(await keeper.alerts_of(case))
        chosen = [await run(history.event, id)]
        if chosen[0]["type"] != "new_access" and not chosen[0].get("pairs"):
            raise BadInput(
                f"the event {id} is of type {chosen[0]['type']}, and has nothing to accept"
            )
    for alert in chosen:
        service = _service(watcher, alert)
        if alert["type"] == "new_access":
            if not service:
                raise Failure(f"no service is known as {alert['service']} any more")
            action = document.entry_from_text(alert["action"], alert["entry"])[0].action
            shared.accesses.append(AccessLesson(alert["id"], service, action, alert["entry"]))
        elif entry := session and session.catalog.by_key(alert["key"]):
            pairs = acceptance.named(acceptance.cells_of(await run(_burst, history, alert)))
            burst, program = alert["burst"] or alert["id"], naming.program_key(entry)
            shared.bursts.append(PairsLesson(alert["id"], burst, service, program, pairs))
    return shared


def describe(shared: SharedAcceptance) -> Iterator[str]:
    """Yields a line for each thing that it teaches. Raises BadInput if one cannot be read."""
    for access in shared.accesses:
        entry, _ = document.entry_from_text(access.action, access.entry)
        yield f"{access.service.name} may {access.action} {entry.show()}"
    for burst in shared.bursts:
        count = sum(len(distances) for row in burst.pairs.values() for distances in row.values())
        calls = ", ".join(sorted(burst.pairs))
        yield f"{burst.program.exe} may make {count} more pairs, of {calls}"
