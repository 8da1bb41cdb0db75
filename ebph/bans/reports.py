"""Writing the events of automatic bans, within a limit that keeps the log readable."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import asdict

from ebph._times import FOREVER, format_duration, rfc3339
from ebph.bans.events import BanDecision, Banned, BanSummary, BanWithheld
from ebph.events.log import EventLog

_EVENTS_AT_ONCE, _EVENTS_A_SECOND = 1000, 50


class MadeBan(NamedTuple):
    """A ban that is in force, or would be but for a dry run."""

    decision: BanDecision
    reason: str
    duration: int
    expires: float | None
    dry_run: bool


class BanReports:
    """Writes each ban's event. Only jails can go past the limit, as the queue paces the rest."""

    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._allowance, self._allowance_at = float(_EVENTS_AT_ONCE), 0.0

    def banned(self, ban: MadeBan) -> None:
        length = "for ever" if ban.duration == FOREVER else f"for {format_duration(ban.duration)}"
        expires = None if ban.expires is None else rfc3339(ban.expires)
        verb = "Would ban" if ban.dry_run else "Banned"
        self._events.write(
            Banned(**asdict(ban.decision), expires=expires, dry_run=ban.dry_run),
            f"{verb} {ban.decision.address} {length}: {ban.reason}",
            "WARNING",
        )

    def withheld(self, decision: BanDecision, reason: str, spared: bool = False) -> None:
        if decision.jail is not UNSET and not self._take_allowance(1):
            return
        place = "" if decision.jail is UNSET else f" in the jail {decision.jail}"
        self._events.write(
            BanWithheld(**asdict(decision), reason=reason, spared=spared),
            f"Not banning {decision.address}{place}: {reason}",
            "WARNING",
        )

    def banned_by_jails(self, bans: Iterable[MadeBan], totals: Counter[tuple[str, bool]]) -> None:
        """Reports the first bans, and sums up the rest. `totals` is by jail and dry run."""
        left = totals.copy()
        for ban in islice(bans, self._take_allowance(totals.total())):
            self.banned(ban)
            left[str(ban.decision.jail), ban.dry_run] -= 1
        for (jail, dry_run), count in (+left).items():
            message = f"The jail {jail} {'would ban' if dry_run else 'banned'} {count} more"
            self._events.write(BanSummary(jail, count, dry_run), message, "WARNING")

    def _take_allowance(self, wanted: int) -> int:
        earned = (time.monotonic() - self._allowance_at) * _EVENTS_A_SECOND
        allowance = min(_EVENTS_AT_ONCE, self._allowance + earned)
        granted = min(wanted, int(allowance))
        self._allowance, self._allowance_at = allowance - granted, time.monotonic()
        return granted
