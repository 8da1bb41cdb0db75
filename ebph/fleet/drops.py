"""Counting the messages that cannot be used."""

import re
from collections import Counter
from typing import Any

from ebph.events.log import EventLog
from ebph.fleet import messages, streams
from ebph.fleet.messages import Unreadable
from ebph.fleet.pulling import StoredMessage
from ebph.fleet.settings import NAME
from ebph.fleet.streams import Stream

_NAME = re.compile(NAME)


class Drops:
    """Reads stored messages. It counts each bad one, and warns of each kind once a minute."""

    def __init__(self, events: EventLog) -> None:
        self.counts = Counter[str]()
        self._events = events

    def read(self, stored: StoredMessage, type: Any, stream: Stream) -> Any:
        """Returns the message, or None if it is dropped."""
        try:
            # In a cluster, a host can have its own messages stored in any stream. They keep their
            # subject, so only that says who wrote them.
            if not stored.subject.startswith(stream.subjects.rstrip("*>.") + "."):
                raise Unreadable("malformed", f"it does not belong in {stream.name}")
            if not _NAME.fullmatch(streams.name_in(stored.subject)):
                raise Unreadable("malformed", "its subject ends in no name")
            return messages.decode(stored.data, type, stream.largest)
        except Unreadable as error:
            self.note(stored.subject, error)
            return None

    def note(self, subject: str, error: Unreadable) -> None:
        self.counts[error.kind] += 1
        message = f"A message of the fleet on {subject[:200]} is dropped: {error}"
        self._events.repeated_warning(f"{error.kind} message", message)
