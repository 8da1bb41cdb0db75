"""The socket API's methods for deciding on an alert."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Unpack

from ebph._addresses import parse_address
from ebph._errors import BadInput, Failure
from ebph.events.types import LoggedEvent
from ebph.feature import Context, Method
from ebph.profiles import acceptance, explanation, views
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.pairs import read_pairs
from ebph.profiles.results import Accepted, EventExplanation, ProfileExplanation
from ebph.profiles.session import Session, required
from ebph.profiles.targets import ProfileTarget, find_one, is_given

_RESPONSES = ("delay", "exec_refused", "ban", "ban_withheld", "tolerize_limit", "anomaly_limit")


def _anomalies_like(event: LoggedEvent, burst: list[LoggedEvent]) -> list[LoggedEvent]:
    """Returns the anomaly events that `accept` takes together with this event."""
    anomalies = [each for each in burst if each["type"] == "anomaly" and "pairs" in each]
    own = [each for each in anomalies if each["key"] == event.get("key")]
    # An inherited frame can bring a response on a program that did nothing odd itself.
    return own or [each for each in anomalies if each["key"] == anomalies[0]["key"]]


def _burst_name(anomalies: list[LoggedEvent]) -> str:
    return anomalies[0]["burst"] or ""


def _caveats(id: str, anomalies: list[LoggedEvent]) -> Iterator[str]:
    if not all(each["pairs_complete"] for each in anomalies):
        yield "the burst had more pairs than were recorded, so the rest will be reported again"
    is_mild = any(each["id"] == id and each["severity"] == "low" for each in anomalies)
    if is_mild and (high := [each["id"] for each in anomalies if each["severity"] == "high"]):
        yield f"its burst goes on in the high alert {high[0]}, which is accepted too"


class TriageApi:
    """The API's `explain` and `accept`. It can explain an event even while no session is open."""

    def __init__(self, context: Context, current: Callable[[], Session | None]) -> None:
        self._context = context
        self._history = context.history
        self._current = current
        self._command = context.paths.admin_command

    def methods(self) -> list[Method]:
        return [Method("explain", self.explain), Method("accept", self.accept, changes=True)]

    async def explain(
        self, id: str | None = None, **target: Unpack[ProfileTarget]
    ) -> EventExplanation | ProfileExplanation:
        if (id is not None) == is_given(target):
            raise BadInput("name either an event's id, or one of pid, key, exe and unit")
        if id is not None:
            result, burst = await asyncio.to_thread(self._explain_event, id)
            result.commands = await self._commands(result, burst)
            return result
        entry = await find_one(required(self._current()).catalog, target)
        return await asyncio.to_thread(self._explain_profile, entry)

    def _explain_profile(self, entry: ProfileEntry) -> ProfileExplanation:
        catalog = required(self._current()).catalog
        current = views.current(catalog, entry)
        profile = catalog.describe(entry, current)
        verb = "tolerize" if profile.status == "normal" else "normalize"
        return ProfileExplanation(
            profile,
            explanation.training(catalog, entry, current),
            alerts=[each for each in self._history.alerts() if each.get("key") == entry.key],
            accepted=views.acceptances(entry),
            commands={verb: [self._command(verb, "--key", entry.key)]},
        )

    def _explain_event(self, id: str) -> tuple[EventExplanation, list[LoggedEvent]]:
        event = self._history.event(id)
        burst = self._history.burst_of(event)
        anomalies = _anomalies_like(event, burst)
        cells = acceptance.cells_of(anomalies)
        result = EventExplanation(
            event,
            anomalies,
            responses=[each for each in burst if each["type"] in _RESPONSES],
            related=[e for e in burst if e["type"] not in _RESPONSES and e not in anomalies],
            pairs=views.listed_cells(cells),
        )
        session, key = self._current(), (anomalies or [event])[0].get("key", "")
        if not session or not (entry := session.catalog.by_key(key)):
            return result, burst
        current = views.current(session.catalog, entry)
        result.profile = session.catalog.describe(entry, current)
        result.training = explanation.training(session.catalog, entry, current)
        if anomalies:
            pairs = read_pairs(session.catalog.tables, entry.id)
            first = min(anomalies, key=lambda each: each["began"])
            before = first["sequence"][: min(first["unexpected"], default=0)]
            result.usual = explanation.usual_after(pairs, before)
            result.never_seen = explanation.never_seen(pairs, cells)
            result.accepted = bool(acceptance.find(entry, _burst_name(anomalies)))
        return result, burst

    async def _commands(
        self, result: EventExplanation, burst: list[LoggedEvent]
    ) -> dict[str, list[str]]:
        event, profile, command = result.event, result.profile, self._command
        banned = {e["address"] for e in burst if e["type"] == "ban" and not e["dry_run"]}
        peers = filter(None, (each.get("peer") for each in burst))
        suspects = {str(peer["address"]) for peer in peers if peer["certain"]} - banned
        spared = {address for address in suspects if await self._is_spared(address)}
        accept, reject = [], []
        if profile and result.accepted:
            reject.append(command("accept", "--undo", event["id"]))
        elif profile and result.anomalies:
            accept.append(command("accept", event["id"]))
            reject.append(command("sensitize", "--key", profile.key))
        elif profile and event["type"] == "replaced":
            accept.append(command("trust", "--key", profile.key))
        accept += [command("unblock", address) for address in sorted(banned)]
        reject += [command("block", each, "--for", "1d") for each in sorted(suspects - spared)]
        return {"accept": accept, "reject": reject}

    async def _is_spared(self, address: str) -> bool:
        exemptions = self._context.bans.exemptions
        return bool(await exemptions.reason(parse_address(address), await exemptions.survey()))

    async def accept(self, id: str, undo: bool = False) -> Accepted:
        session = required(self._current())
        if undo:
            entry, changed = await session.background.run(self._undo, id)
            warnings: list[str] = []
        else:
            entry, changed, warnings = await session.background.run(self._accept, id)
            session.listener.profile_pardoned(entry)
        try:
            if session.store:
                await session.save_some([entry])
        except Failure as error:
            warnings.append(f"this is in force, but not yet saved: {error}")
        profile = session.catalog.describe(entry, views.current(session.catalog, entry))
        return Accepted(profile, changed, warnings)

    def _burst_to_accept(self, id: str) -> tuple[ProfileEntry, list[LoggedEvent]]:
        event = self._history.event(id)
        anomalies = _anomalies_like(event, self._history.burst_of(event))
        if not anomalies:
            kind = (
                "from an older ebpH" if event["type"] == "anomaly" else f"of type {event['type']}"
            )
            raise BadInput(f"the event {id} is {kind}, and has no pairs to accept")
        entry = required(self._current()).catalog.by_key(anomalies[0]["key"])
        if not entry:
            raise Failure(f"the profile of {anomalies[0]['exe']} has been removed")
        return entry, anomalies

    def _accept(self, id: str) -> tuple[ProfileEntry, int, list[str]]:
        entry, anomalies = self._burst_to_accept(id)
        session, cells = required(self._current()), acceptance.cells_of(anomalies)
        if not views.current(session.catalog, entry).was_normal:
            raise Failure(f"the profile of {entry.origin.exe} has been reset since")
        added = acceptance.accept(session.monitor, entry, _burst_name(anomalies), id, cells)
        return entry, added, list(_caveats(id, anomalies))

    def _undo(self, id: str) -> tuple[ProfileEntry, int]:
        session = required(self._current())
        entries = session.catalog.entries()
        # By the id that was given to accept, this works after the log has forgotten the event.
        found = [(e, each) for e in entries for each in e.accepted if each.event == id]
        if not found:
            with contextlib.suppress(BadInput):
                entry, anomalies = self._burst_to_accept(id)
                found = [(entry, e) for e in entry.accepted if e.burst == _burst_name(anomalies)]
        if not found:
            raise Failure(f"nothing of the event {id} is accepted")
        return found[0][0], acceptance.undo(session.monitor, *found[0])
