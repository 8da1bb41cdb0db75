"""Sending events to the socket's clients that asked for them."""

import asyncio
import json
from dataclasses import dataclass

from ebph._errors import BadInput, Failure
from ebph.events.types import SEVERITIES, LoggedEvent, is_severe_enough

MOST_SUBSCRIBERS = 32
_LARGEST_BACKLOG = 1 << 20


@dataclass
class _Subscriber:
    """Which events one client wants, and how many it has lost since it was last told."""

    types: frozenset[str] | None
    severity: str | None
    lost: int = 0

    def wants(self, event: LoggedEvent) -> bool:
        return (self.types is None or event["type"] in self.types) and (
            self.severity is None or is_severe_enough(event, self.severity, self.types)
        )


def _notification(method: str, params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n"


class Subscriptions:
    """Sends each event to the clients that want it, and drops it for one that is too far behind."""

    def __init__(self) -> None:
        self.lost = 0
        self._loop = asyncio.get_running_loop()
        self._subscribers: dict[asyncio.StreamWriter, _Subscriber] = {}

    def __contains__(self, client: asyncio.StreamWriter) -> bool:
        return client in self._subscribers

    def add(
        self, client: asyncio.StreamWriter, types: list[str] | None, severity: str | None
    ) -> None:
        if severity not in (None, *SEVERITIES):
            raise BadInput(f"severity must be {' or '.join(SEVERITIES)}")
        if client not in self and len(self._subscribers) >= MOST_SUBSCRIBERS:
            raise Failure(f"there are already {MOST_SUBSCRIBERS} subscribers")
        self._subscribers[client] = _Subscriber(frozenset(types) if types else None, severity)

    def remove(self, client: asyncio.StreamWriter) -> None:
        self._subscribers.pop(client, None)

    def note(self, event: LoggedEvent, _level: str) -> None:
        """Queues the event for the subscribers. Any thread may call this."""
        if self._subscribers and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._publish, event)

    def _publish(self, event: LoggedEvent) -> None:
        line = _notification("event", event)
        for client, subscriber in self._subscribers.items():
            if client.is_closing() or not subscriber.wants(event):
                continue
            if client.transport.get_write_buffer_size() > _LARGEST_BACKLOG:
                subscriber.lost += 1
                self.lost += 1
                continue
            if subscriber.lost:
                client.write(_notification("lost", {"count": subscriber.lost}))
                subscriber.lost = 0
            client.write(line)
