"""This host's bans on their way to the servers. They wait on disk, so nothing waits for them."""

import asyncio
import hashlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import msgspec

from ebph._errors import Failure
from ebph.bans import keys
from ebph.bans.sharing import BanListener, NewBan
from ebph.events.log import EventLog
from ebph.fleet import messages, streams
from ebph.fleet.link import FleetLink
from ebph.fleet.messages import SharedBan, Unban, as_text
from ebph.fleet.store import FleetStore

MOST_WAITING = 200_000
ORDERS = "orders.bans"
_NARROWEST_IPV6 = 48
_LOOKED_AT = 500
_ROOM_FOR_ENVELOPE = 200


class BacklogItem(NamedTuple):
    """A ban or an unban as JSON, and the kind of subject that it goes to."""

    kind: str
    is_unban: bool
    expires: float
    json: bytes


class Parcel(NamedTuple):
    """Some items as one message."""

    kind: str
    data: bytes
    numbers: list[int]


def host_may_ban(key: bytes) -> bool:
    """Returns whether the prefix is one client's. Only an administrator may ban a wider one."""
    is_over_ipv4 = key[16] < 96 and not any(key[:6])
    return not is_over_ipv4 and key[16] >= (128 if keys.is_ipv4(key) else _NARROWEST_IPV6)


def item_of_ban(ban: NewBan, now: float, is_order: bool = False) -> BacklogItem:
    expires = ban.expires if is_order else min(ban.expires, now + streams.LONGEST_BAN)
    lifetime = next((n for n, most in streams.LIFETIMES.items() if expires <= now + most), "")
    end = None if math.isinf(expires) else round(expires, 3)
    shared = SharedBan(keys.as_text(ban.key), as_text(ban.reason), now, end)
    shared.jail, (shared.protocols, shared.ports) = as_text(ban.jail, 128), ban.scope
    kind = ORDERS if is_order else f"bans.{lifetime}"
    return BacklogItem(kind, False, expires, messages.encode(shared))


def item_of_unban(
    key: bytes, jail: str | None = None, is_order: bool = False, anyones: bool = False
) -> BacklogItem:
    """An unban is kept for as long as any ban that it may end."""
    unban = messages.encode(
        Unban(keys.as_text(key), time.time(), jail and as_text(jail, 128), anyones)
    )
    return BacklogItem(ORDERS if is_order else "bans.month", True, math.inf, unban)


def next_parcel(numbered: Sequence[tuple[int, BacklogItem]], sender: str) -> Parcel:
    """Returns the first item with others of its kind. No ban overtakes an unban, or the reverse."""
    first, room = numbered[0][1], streams.BANS.largest - _ROOM_FOR_ENVELOPE
    ahead = takewhile(lambda each: each[1].is_unban == first.is_unban, numbered)
    chosen: dict[int, msgspec.Raw] = {}
    for number, item in islice(
        (e for e in ahead if e[1].kind == first.kind), messages.MOST_IN_A_BATCH
    ):
        if (room := room - len(item.json) - 1) < 0 and chosen:
            break
        chosen[number] = msgspec.Raw(item.json)
    body: dict[str, object] = {"type": "bans", "version": messages.VERSION, "sender": sender}
    body["unbans" if first.is_unban else "bans"] = list(chosen.values())
    return Parcel(first.kind, msgspec.json.encode(body), list(chosen))


def parcels_of(items: Sequence[BacklogItem], sender: str) -> Iterator[Parcel]:
    """Yields items of one kind as messages."""
    start = 0
    while part := items[start : start + messages.MOST_IN_A_BATCH]:
        yield (parcel := next_parcel(list(enumerate(part)), sender))
        start += len(parcel.numbers)


class Outbox(BanListener):
    """Keeps the backlog, and sends it in order while there is a link."""

    def __init__(self, store: FleetStore, events: EventLog) -> None:
        self.size = 0
        self.sent = 0
        self.lost = 0
        self._store = store
        self._events = events
        self._has_news, self._is_empty = asyncio.Event(), asyncio.Event()

    def load(self) -> None:
        (self.size,) = next(self._store.query("SELECT count(*) FROM backlog"), (0,))

    def banned(self, bans: Sequence[NewBan]) -> None:
        now = time.time()
        shared = [ban for ban in bans if host_may_ban(ban.key)]
        if len(shared) < len(bans):
            message = f"A ban of more than a /{_NARROWEST_IPV6} is not shared with the fleet"
            self._events.repeated_warning("wide bans", message)
        if shared:
            self.put((item_of_ban(ban, now) for ban in shared), len(shared))

    def lifted(self, bans: Sequence[tuple[bytes, str | None]]) -> None:
        if shared := [ban for ban in bans if host_may_ban(ban[0])]:
            self.put((item_of_unban(*ban) for ban in shared), len(shared))

    def put(self, items: Iterable[BacklogItem], count: int) -> "asyncio.Future[bool]":
        """Returns whether they were saved, once that is known. Nobody need wait for it."""
        saving = self._store.run(self._save, items, count)
        self._has_news.set()  # The store's thread saves them before it next looks for any.
        self._is_empty.clear()
        return saving

    def _save(self, items: Iterable[BacklogItem], count: int) -> bool:
        try:
            with self._store.transaction() as database:
                database.executemany("INSERT INTO backlog VALUES (NULL, ?, ?, ?, ?)", items)
                size, lost = self.size + count, 0
                if size > MOST_WAITING:
                    size -= database.execute(
                        "DELETE FROM backlog WHERE expires < ?", (time.time(),)
                    ).rowcount
                if size > MOST_WAITING:
                    # It makes some room ahead, since this looks at every item. Unbans go last.
                    least = (
                        f"SELECT number FROM backlog ORDER BY kind = '{ORDERS}', expires LIMIT ?"
                    )
                    lost = size - MOST_WAITING + MOST_WAITING // 100
                    database.execute(f"DELETE FROM backlog WHERE number IN ({least})", (lost,))
        except (Failure, OSError) as error:
            self.lost += count
            self._events.repeated_warning("backlog", f"Bans are not shared with the fleet: {error}")
            return False
        self.size, self.lost = size - lost, self.lost + lost
        if lost:
            message = "The backlog for the fleet is full, so the bans that end soonest are not sent"
            self._events.repeated_warning("backlog", message)
        return True

    def _next(self, sent: Parcel | None) -> Parcel | None:
        """Forgets what was sent, and returns what is next."""
        done = list(sent.numbers if sent else ())
        while True:
            if done:
                with self._store.transaction() as database:
                    each = [(number,) for number in done]
                    gone = database.executemany("DELETE FROM backlog WHERE number = ?", each)
                self.size -= gone.rowcount
            rows = self._store.query("SELECT * FROM backlog ORDER BY number LIMIT ?", _LOOKED_AT)
            waiting, now = [(row[0], BacklogItem(*row[1:])) for row in rows], time.time()
            if not (done := [number for number, item in waiting if item.expires <= now]):
                return next_parcel(waiting, self._store.sender) if waiting else None

    async def emptied(self) -> None:
        await self._is_empty.wait()

    async def send(self, link: FleetLink) -> None:
        """Sends for as long as the link lasts."""
        parcel = None
        while True:
            self._has_news.clear()
            if not (parcel := await self._store.run(self._next, parcel)):
                if not self._has_news.is_set():
                    self._is_empty.set()
                await self._has_news.wait()
            elif parcel.kind == ORDERS and not link.access.is_administrator:
                self.lost += len(parcel.numbers)  # The credentials have changed since.
            else:
                # A message whose receipt was lost is sent again, and the servers keep only one.
                subject = streams.subject_of(parcel.kind, link.access.name)
                id = hashlib.sha256(subject.encode() + parcel.data).hexdigest()[:24]
                await link.publish(subject, parcel.data, id)
                self.sent += len(parcel.numbers)
