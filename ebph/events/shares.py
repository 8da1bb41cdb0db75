"""Each program's and each user's share of the logs."""

from collections.abc import Hashable
from typing import NamedTuple

from ebph._allowances import Allowances
from ebph.events.types import LoggedEvent

_BYTES_AN_EVENT = 4096  # A longer one counts as several.
_MOST_PAYERS = 1 << 18  # four people's subordinate uids


class _Rates(NamedTuple):
    """The allowances of one kind of event, for each source and for all of one user's sources."""

    of_source: Allowances
    of_user: Allowances


def source_of(event: LoggedEvent) -> str | None:
    """Returns the service, program or signature that an event is about, if any."""
    if event["type"] == "signature":
        return f"signature {event.get('sid')}"
    return event.get("service") or event.get("parent_exe") or event.get("exe")


class LogShares:
    """Says which events there is room for. Each type and severity is counted apart."""

    def __init__(self) -> None:
        self._usual = _Rates(Allowances(1000, interval=0.2), Allowances(5000, interval=0.05))
        # Anyone can replace a program of their own, as often as they like.
        self._by_type = {"replaced": _Rates(Allowances(10, 60), Allowances(200, 1))}
        self._kept = _Rates(Allowances(1000, interval=10), Allowances(4000, interval=2.5))
        self._payers: dict[int, int] = {}

    def note_payer(self, uid: int, payer: int) -> None:
        """In a user namespace, one person has many uids. They all share that person's room."""
        if payer and uid != payer and len(self._payers) < _MOST_PAYERS:
            self._payers[uid] = payer

    def user_of(self, event: LoggedEvent) -> int | None:
        return None if (uid := event.get("uid")) is None else self._payers.get(uid, uid)

    def key_of(self, event: LoggedEvent) -> Hashable:
        return event["type"], event.get("severity"), self.user_of(event), source_of(event)

    def admits(self, event: LoggedEvent, size: int) -> bool:
        if not source_of(event):
            return True
        rates, cost = self._by_type.get(event["type"], self._usual), 1 + size // _BYTES_AN_EVENT
        if not rates.of_source[self.key_of(event)].take(cost):
            return False
        # Nothing that a user's other programs do may silence a high alert.
        is_high = event.get("severity") == "high"
        return is_high or rates.of_user[event["type"], self.user_of(event)].take(cost)

    def keeps(self, event: LoggedEvent, size: int) -> bool:
        """Returns whether it also goes into the log of high alerts, which must last for longer."""
        cost, user = 1 + size // _BYTES_AN_EVENT, self.user_of(event)
        return (
            event.get("severity") == "high"
            and self._kept.of_source[self.key_of(event)].take(cost)
            and (not user or self._kept.of_user[user].take(cost))
        )
