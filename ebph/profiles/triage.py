"""The socket API's methods for deciding on an alert."""

import asyncio
import contextlib
import shlex
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebph._addresses import parse_address
from ebph._errors import BadInput, Failure
from ebph.daemon.server import Method
from ebph.events.reader import Event
from ebph.profiles import acceptance, explanation, views
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.pairs import read_pairs

if TYPE_CHECKING:
    from ebph.daemon.service import Service

Row = dict[str, Any]
_RESPONSES = ("delay", "exec_refused", "ban", "ban_withheld", "tolerize_limit", "anomaly_limit")


def _anomalies_like(event: Event, burst: list[Event]) -> list[Event]:
    """The anomaly events that `accept` takes together with this event."""
    anomalies = [each for each in burst if each["type"] == "anomaly" and "pairs" in each]
    own = [each for each in anomalies if each["key"] == event.get("key")]
    # An inherited frame can bring a response on a program that did nothing odd itself.
    return own or [each for each in anomalies if each["key"] == anomalies[0]["key"]]


def _caveats(id: str, anomalies: list[Event]) -> Iterator[str]:
    if not all(each["pairs_complete"] for each in anomalies):
        yield "the burst had more pairs than were recorded, so the rest will be reported again"
    is_mild = any(each["id"] == id and each["severity"] == "low" for each in anomalies)
    if is_mild and (high := [each["id"] for each in anomalies if each["severity"] == "high"]):
        yield f"its burst goes on in the high alert {high[0]}, which is accepted too"


class TriageApi:
    def __init__(
        self, service: "Service", find_one: Callable[..., Awaitable[ProfileEntry]]
    ) -> None:
        self._service = service
        self._history = service.history
        self._find_one = find_one

    def methods(self) -> dict[str, Method]:
        return {"alerts": self.alerts, "explain": self.explain, "accept": self.accept}

    async def alerts(self) -> list[Event]:
        return self._history.alerts()

    async def explain(
        self,
        id: str | None = None,
        pid: int | None = None,
        key: str | None = None,
        exe: str | None = None,
        unit: str | None = None,
    ) -> Row:
        target = (pid, key, exe, unit)
        if (id is None) == (target == (None,) * 4):
            raise BadInput("name either an event's id, or one of pid, key, exe and unit")
        if id is not None:
            result, burst = await asyncio.to_thread(self._explain_event, id)
            return result | {"commands": await self._commands(result, burst)}
        return await asyncio.to_thread(self._explain_profile, await self._find_one(*target))

    def _command(self, *words: object) -> str:
        root = self._service.options.paths.root
        flags = () if root == Path("/") else ("--root", root)
        return shlex.join(map(str, ("ebph-admin", *flags, *words)))

    def _standing(self, entry: ProfileEntry) -> Row:
        catalog = self._service.require_profiling().catalog
        profile = views.current(catalog, entry)
        return {
            "profile": catalog.describe(entry, profile),
            "training": explanation.training(catalog, entry, profile),
        }

    def _explain_profile(self, entry: ProfileEntry) -> Row:
        standing = self._standing(entry)
        is_normal = standing["profile"]["status"] == "normal"
        verb = "tolerize" if is_normal else "normalize"
        return standing | {
            "alerts": [each for each in self._history.alerts() if each.get("key") == entry.key],
            "accepted": views.acceptances(entry),
            "commands": {verb: [self._command(verb, "--key", entry.key)]},
        }

    def _explain_event(self, id: str) -> tuple[Row, list[Event]]:
        event = self._history.event(id)
        burst = self._history.burst_of(event)
        anomalies = _anomalies_like(event, burst)
        profiling, key = self._service.profiling, (anomalies or [event])[0].get("key", "")
        entry = profiling.catalog.by_key(key) if profiling else None
        cells = acceptance.cells_of(anomalies)
        result: Row = {
            "event": event,
            "anomalies": anomalies,
            "responses": [each for each in burst if each["type"] in _RESPONSES],
            "related": [e for e in burst if e["type"] not in _RESPONSES and e not in anomalies],
            "pairs": views.listed_cells(cells),
            **(self._standing(entry) if entry else dict.fromkeys(("profile", "training"))),
            "usual": None,
            "never_seen": [],
            "accepted": False,
        }
        if profiling and entry and anomalies:
            pairs = read_pairs(profiling.catalog.tables, entry.id)
            first = min(anomalies, key=lambda each: each["began"])
            before = first["sequence"][: min(first["unexpected"], default=0)]
            result["usual"] = explanation.usual_after(pairs, before)
            result["never_seen"] = explanation.never_seen(pairs, cells)
            result["accepted"] = bool(acceptance.find(entry, anomalies[0]["burst"]))
        return result, burst

    async def _commands(self, result: Row, burst: list[Event]) -> dict[str, list[str]]:
        event, profile, command = result["event"], result["profile"], self._command
        banned = {e["address"] for e in burst if e["type"] == "ban" and not e["dry_run"]}
        peers = [each["peer"] for each in burst if each.get("peer")]
        suspects = {peer["address"] for peer in peers if peer["certain"]} - banned
        spared = {address for address in suspects if await self._is_spared(address)}
        accept, reject = [], []
        if profile and result["accepted"]:
            reject.append(command("accept", "--undo", event["id"]))
        elif profile and result["anomalies"]:
            accept.append(command("accept", event["id"]))
            reject.append(command("sensitize", "--key", profile["key"]))
        elif profile and event["type"] == "replaced":
            accept.append(command("trust", "--key", profile["key"]))
        accept += [command("unblock", address) for address in sorted(banned)]
        reject += [command("block", each, "--for", "1d") for each in sorted(suspects - spared)]
        return {"accept": accept, "reject": reject}

    async def _is_spared(self, text: str) -> bool:
        filtering, address = self._service.filtering, parse_address(text)
        is_vital = any(span.covers(address) for span in await filtering.spared_from_bans())
        return is_vital or await filtering.is_allowed(address)

    async def accept(self, id: str, undo: bool = False) -> Row:
        profiling = self._service.require_profiling()
        if undo:
            entry, changed = await profiling.in_worker(self._undo, id)
            warnings: list[str] = []
        else:
            entry, changed, warnings = await profiling.in_worker(self._accept, id)
            profiling.release_profile(entry)
        try:
            if profiling.store:
                await profiling.save_one(entry)
        except Failure as error:
            warnings.append(f"this is in force, but not yet saved: {error}")
        profile = profiling.catalog.describe(entry, views.current(profiling.catalog, entry))
        return {"profile": profile, "pairs": changed, "warnings": warnings}

    def _burst_to_accept(self, id: str) -> tuple[ProfileEntry, list[Event]]:
        event = self._history.event(id)
        anomalies = _anomalies_like(event, self._history.burst_of(event))
        if not anomalies:
            kind = (
                "from an older ebpH" if event["type"] == "anomaly" else f"of type {event['type']}"
            )
            raise BadInput(f"the event {id} is {kind}, and has no pairs to accept")
        entry = self._service.require_profiling().catalog.by_key(anomalies[0]["key"])
        if not entry:
            raise Failure(f"the profile of {anomalies[0]['exe']} has been removed")
        return entry, anomalies

    def _accept(self, id: str) -> tuple[ProfileEntry, int, list[str]]:
        entry, anomalies = self._burst_to_accept(id)
        profiling, cells = self._service.require_profiling(), acceptance.cells_of(anomalies)
        if not views.current(profiling.catalog, entry).was_normal:
            raise Failure(f"the profile of {entry.origin.exe} has been reset since")
        added = acceptance.accept(profiling.monitor, entry, anomalies[0]["burst"], id, cells)
        return entry, added, list(_caveats(id, anomalies))

    def _undo(self, id: str) -> tuple[ProfileEntry, int]:
        profiling = self._service.require_profiling()
        entries = profiling.catalog.entries()
        # By the id that was given to accept, this works after the log has forgotten the event.
        found = [(e, each) for e in entries for each in e.accepted if each.event == id]
        if not found:
            with contextlib.suppress(BadInput):
                entry, anomalies = self._burst_to_accept(id)
                found = [(entry, e) for e in entry.accepted if e.burst == anomalies[0]["burst"]]
        if not found:
            raise Failure(f"nothing of the event {id} is accepted")
        return found[0][0], acceptance.undo(profiling.monitor, *found[0])
