"""High alerts that wait a moment for their request's answer, which shows whose it was."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from ebph._allowances import Allowances
from ebph.events.types import LoggedEvent, Peer
from ebph.profiles.clients import Clients, Lead
from ebph.profiles.proxy_trace import UNCONFIRMED

_LONGEST_HOLD = 0.5  # seconds
_LONGEST_WAIT = 60  # for a ban, once the alert is out
_FIRST_PAUSE = 0.01
_MOST_WAITING = 64


@dataclass(eq=False)
class _Waiting:
    """An alert whose client is not yet confirmed. It has `logged` once it has been written."""

    lead: Lead
    peer: Peer
    write: Callable[[Peer], LoggedEvent | None]
    began: float
    due: float
    logged: LoggedEvent | None = None


def _updated(earlier: Peer, found: Peer) -> Peer:
    """The steps that led to the earlier one may have been overwritten meanwhile."""
    if "via" in earlier and "via" not in found:
        return earlier
    if "request" in earlier:
        found["request"] = earlier["request"]
    return found


class HeldAlerts:
    """Finds each alert's client, has the alert written, and tells `on_guilty` of a certain one."""

    def __init__(self, clients: Clients, on_guilty: Callable[[LoggedEvent], None]) -> None:
        self._clients = clients
        self._on_guilty = on_guilty
        self._searches = Allowances(at_once=200, interval=0.05)
        self._waiting: list[_Waiting] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(
        self, service: int, lead: Lead, peer: Peer, write: Callable[[Peer], LoggedEvent | None]
    ) -> None:
        """`peer` is what the kernel says by itself, which may be no more than the proxy."""
        now = time.monotonic()
        if self._searches[service].take():
            peer = self._clients.find(lead)
        else:
            peer["certain"], peer["doubt"] = False, "too_many_alerts"
        alert = _Waiting(lead, peer, write, now, now + _FIRST_PAUSE)
        if peer["doubt"] != UNCONFIRMED or len(self._waiting) >= _MOST_WAITING:
            self._finish(alert)
            return
        self._waiting.append(alert)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_FIRST_PAUSE, self._look)

    def _finish(self, alert: _Waiting) -> None:
        logged = alert.logged or alert.write(alert.peer)
        if logged and alert.peer["certain"] and alert.lead.found.event.may_respond:
            self._on_guilty(logged | {"peer": alert.peer})

    def _look(self) -> None:
        loop, now = asyncio.get_running_loop(), time.monotonic()
        self._timer = loop.call_later(_FIRST_PAUSE, self._look) if self._waiting else None
        for alert in [each for each in self._waiting if each.due <= now]:
            self._waiting.remove(alert)
            age = now - alert.began
            alert.peer = _updated(alert.peer, found := self._clients.find(alert.lead))
            if found["doubt"] != UNCONFIRMED or age >= _LONGEST_WAIT:
                self._finish(alert)
                continue
            if age >= _LONGEST_HOLD:
                alert.logged = alert.logged or alert.write(alert.peer)
            if age < _LONGEST_HOLD or alert.logged:
                alert.due = now + max(_FIRST_PAUSE, age / 2)
                self._waiting.append(alert)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            self._finish(self._waiting.pop(0))
