"""What the bans of a peer and of a signature share: who is spared, and the events."""

import time
from collections.abc import Mapping

from ebph._addresses import Span, parse_address
from ebph._times import FOREVER, SECOND, format_duration, rfc3339
from ebph.events.log import EventLog
from ebph.events.reader import Event
from ebph.firewall.entries import ListEntry
from ebph.firewall.feature import Filtering


def ban_entry(address: str, duration: int, reason: str) -> ListEntry:
    now = time.time()
    expires = None if duration == FOREVER else now + duration / SECOND
    return ListEntry("block", parse_address(address), reason, True, now, expires)


async def reason_to_spare(filtering: Filtering, spared: Mapping[Span, str], address: Span) -> str:
    """Empty if there is none."""
    kind = next((kind for span, kind in spared.items() if span.covers(address)), None)
    if kind or await filtering.is_allowed(address):
        return f"it is {kind or 'on the allow list'}"
    return ""


def report_ban(
    journal: EventLog, cause: Event, entry: ListEntry, duration: int, dry_run: bool, reason: str
) -> None:
    length = "for ever" if duration == FOREVER else f"for {format_duration(duration)}"
    verb = "Would ban" if dry_run else "Banned"
    journal.event(
        "ban",
        f"{verb} {cause['address']} {length}: {reason}",
        level="WARNING",
        **cause,
        expires=entry.expires and rfc3339(entry.expires),
        dry_run=dry_run,
    )


def report_withheld(journal: EventLog, cause: Event, reason: str, spared: bool = False) -> None:
    message = f"Not banning {cause['address']}: {reason}"
    journal.event("ban_withheld", message, level="WARNING", **cause, reason=reason, spared=spared)
