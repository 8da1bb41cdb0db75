"""Sending this host's list of incidents, and joining the lists of all hosts."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from datetime import datetime

from ebph._times import rfc3339
from ebph.fleet import messages, streams
from ebph.fleet.drops import Drops
from ebph.fleet.link import FleetLink
from ebph.fleet.messages import IncidentList, SharedIncident, as_text
from ebph.fleet.results import FleetIncident, HostsIncident
from ebph.fleet.streams import INCIDENTS
from ebph.incidents.book import Book
from ebph.incidents.case import Case
from ebph.incidents.summary import likeness_of_title

_BETWEEN_LISTS = 0.5  # seconds, like the next
_SENT_AGAIN_AFTER = 600
_ROOM_FOR_ENVELOPE = 100


def likeness_of(case: Case) -> str:
    """An incident from an older release has only its title to go by."""
    return case.likeness or likeness_of_title(case.incident.title)


def _shared(case: Case) -> SharedIncident:
    each = case.incident
    first, last = (datetime.fromisoformat(text).timestamp() for text in (each.first, each.last))
    names = as_text(each.title), as_text(each.subject)
    return SharedIncident(
        each.id, likeness_of(case), each.severity, *names, first, last, each.count, each.accepted
    )


def _urgency(incident: SharedIncident | FleetIncident) -> tuple[bool, bool, object]:
    return not incident.accepted, incident.severity == "high", incident.last


def as_list(cases: Iterable[Case]) -> tuple[bytes, int]:
    """Returns the message, and how many of the least urgent incidents it has no room for."""
    rows = sorted(map(_shared, cases), key=_urgency, reverse=True)
    room, chosen = INCIDENTS.largest - _ROOM_FOR_ENVELOPE, []
    for row in rows[: messages.MOST_INCIDENT_ROWS]:
        if (room := room - len(messages.encode(row)) - 1) >= 0:
            chosen.append(row)
    return messages.encode(IncidentList(chosen)), len(rows) - len(chosen)


class IncidentSharing:
    """The book of incidents is its own backlog: whatever was missed, the next list has it all."""

    def __init__(self, book: Book, drops: Drops) -> None:
        self.has_news = asyncio.Event()  # A mere repeat can wait for the next look.
        self.unlisted = 0
        self._book = book
        self._drops = drops
        self._sent = (-1, 0.0)  # the book's revision, and when
        self._sending = asyncio.Lock()

    async def send(self, link: FleetLink, at_any_rate: bool = False) -> None:
        async with self._sending:
            revision, is_stale = (
                self._book.revision,
                time.monotonic() > self._sent[1] + _SENT_AGAIN_AFTER,
            )
            if at_any_rate or is_stale or revision != self._sent[0]:
                data, self.unlisted = await asyncio.to_thread(as_list, list(self._book))
                await link.publish(streams.subject_of("incidents", link.access.name), data)
                self._sent = revision, time.monotonic()

    async def keep(self, link: FleetLink, interval: Callable[[], float]) -> None:
        await self.send(link, at_any_rate=True)
        while True:
            await asyncio.sleep(_BETWEEN_LISTS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval()):
                    await self.has_news.wait()
            self.has_news.clear()
            await self.send(link)

    async def of_all_hosts(self, link: FleetLink, severity: str = "low") -> list[FleetIncident]:
        await self.send(link)
        joined: dict[tuple[str, str], FleetIncident] = {}
        read = set[str]()
        async for batch in link.read(INCIDENTS):
            for stored in batch:
                name = streams.name_in(stored.subject)
                # A list that is replaced meanwhile comes twice.
                if name not in read and (
                    found := self._drops.read(stored, IncidentList, INCIDENTS)
                ):
                    read.add(name)
                    wanted = (
                        each for each in found.incidents if each.severity in ("high", severity)
                    )
                    await asyncio.to_thread(join, joined, name, wanted, link.access.name)
        for row in joined.values():
            row.hosts.sort(key=lambda each: each.name)
        return sorted(joined.values(), key=_urgency, reverse=True)


def join(
    joined: dict[tuple[str, str], FleetIncident],
    host: str,
    incidents: Iterable[SharedIncident],
    this_host: str,
) -> None:
    """Adds a host's incidents. A line has this host's id if it can, for `explain` to take."""
    for each in incidents:
        first, last = rfc3339(each.first), rfc3339(each.last)
        own = FleetIncident(
            each.id,
            host,
            each.severity,
            each.title,
            each.subject,
            first,
            last,
            0,
            each.accepted,
            [],
        )
        row = joined.setdefault((each.likeness, each.severity), own)
        shown = row.accepted, row.host != this_host, row.host
        if (each.accepted, host != this_host, host) < shown:
            row.id, row.host, row.title, row.subject = each.id, host, each.title, each.subject
        row.first, row.last = min(row.first, first), max(row.last, last)
        row.count += each.count
        row.accepted &= each.accepted
        row.hosts.append(HostsIncident(host, each.id, last, each.count, each.accepted))
