"""The administrators' standing orders, and which of this host's things each has been applied to."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from ebph.fleet import messages, streams
from ebph.fleet.messages import Offer, StandingOrder, Unreadable
from ebph.fleet.store import FleetStore

_O = TypeVar("_O", bound=StandingOrder)


def name_of(order: StandingOrder) -> str:
    """Returns the end of its subject."""
    return f"{order.__struct_config__.tag}.{streams.token_of(order.id)}"


def _brief(order: StandingOrder) -> StandingOrder:
    """Profiles are large, and can wait for the disk. A footprint is needed at once."""
    return msgspec.structs.replace(order, programs=b"") if isinstance(order, Offer) else order


class Orders:
    """The latest order of each name, in memory and in the store."""

    def __init__(self, store: FleetStore) -> None:
        self._store = store
        self._latest: dict[str, tuple[float, StandingOrder]] = {}
        self._applied: set[tuple[str, str]] = set()

    def load(self) -> None:
        for name, stamp, data in self._store.query("SELECT * FROM orders ORDER BY stamp"):
            try:
                self._latest[name] = stamp, _brief(messages.decode(data, StandingOrder, len(data)))
            except Unreadable:
                continue
        self._applied = set(self._store.query("SELECT * FROM applied"))

    def of_type(self, type: type[_O]) -> Iterator[tuple[float, _O]]:
        """Yields each with its stamp, oldest first."""
        return iter([(s, order) for s, order in self._latest.values() if isinstance(order, type)])

    def stamp_of(self, order: StandingOrder) -> float:
        """Returns the stamp of the latest order of that name, or 0."""
        return self._latest.get(name_of(order), (0,))[0]

    async def note(self, order: StandingOrder, stamp: float) -> None:
        """Keeps the order, unless the same or a later one is known."""
        name = name_of(order)
        if self.stamp_of(order) >= stamp:
            return

        def write() -> None:
            with self._store.transaction() as database:
                row = name, stamp, messages.encode(order)
                database.execute("REPLACE INTO orders VALUES (?, ?, ?)", row)
                database.execute("DELETE FROM applied WHERE name = ?", (name,))

        await self._store.run(write)
        self._latest.pop(name, None)
        self._latest[name] = stamp, _brief(order)
        self._applied = {each for each in self._applied if each[0] != name}

    async def whole(self, offer: Offer) -> Offer:
        query, name = "SELECT message FROM orders WHERE name = ?", name_of(offer)
        (data,) = await self._store.run(lambda: next(self._store.query(query, name)))
        whole: Offer = messages.decode(data, Offer, len(data))
        return whole

    def is_applied(self, order: StandingOrder, target: str) -> bool:
        return (name_of(order), target) in self._applied

    def claim(self, order: StandingOrder, target: str) -> bool:
        """Returns True the first time, so that nothing undoes what was decided here since."""
        is_first = not self.is_applied(order, target)
        self._applied.add((name_of(order), target))
        return is_first

    def forget(self, targets: Iterable[str]) -> None:
        """Is told of things that are new, though they have the names of earlier ones."""
        new = set(targets)
        self._applied = {each for each in self._applied if each[1] not in new}

    async def save_applied(self) -> None:
        applied = set(self._applied)

        def write() -> None:
            saved = set(self._store.query("SELECT * FROM applied"))
            if saved != applied:
                with self._store.transaction() as database:
                    gone = "DELETE FROM applied WHERE name = ? AND target = ?"
                    database.executemany(gone, saved - applied)
                    database.executemany("INSERT INTO applied VALUES (?, ?)", applied - saved)

        await self._store.run(write)
