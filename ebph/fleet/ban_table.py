"""Other hosts' bans, kept the same in the store and in the kernel. It uses the store's thread."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec

from ebph.bans import keys
from ebph.bans.exemptions import SparedRanges
from ebph.bans.keys import Range
from ebph.bans.sharing import PacketScope
from ebph.fleet.store import FleetStore
from ebph.kernel.loader.layout import const
from ebph.kernel.network.bans import FleetMaps

MOST_SCOPES_OF_A_HOST = 8
_HOSTS_SHARE = 0.9  # The rest of the room is for an administrator's blocks.
_AT_ONCE = 2000
_ONE = "key = ? AND origin = ? AND is_order = ? AND jail = ?"


class RemoteBan(NamedTuple):
    """A ban from another host. It `is_order` if an administrator made it."""

    key: bytes
    origin: str
    is_order: bool
    jail: str
    scope: str  # a PacketScope as JSON
    reason: str
    added: float
    expires: float  # infinite for ever


class RemoteUnban(NamedTuple):
    """An Unban, and who sent it."""

    key: bytes
    origin: str
    is_order: bool
    jail: str | None
    anyones: bool
    time: float


@lru_cache(maxsize=64)
def scope_from(text: str) -> PacketScope:
    return msgspec.json.decode(text, type=PacketScope)


EVERYTHING = msgspec.json.encode(PacketScope()).decode()


class RemoteBanTable:
    """Several hosts may ban one address. It stays banned until the last of their bans ends."""

    def __init__(self, store: FleetStore, maps: FleetMaps) -> None:
        self.size = 0
        self._store = store
        self._maps = maps
        self._of_host = Counter[str]()
        self._scopes_of: dict[str, Counter[str]] = {}  # by origin
        self._numbers: dict[str, int] = {}  # by scope
        self._uses = Counter[str]({EVERYTHING: 1})  # It always has its number.
        self._give_number(EVERYTHING)

    def _select(self, condition: str, *values: object) -> Iterator[RemoteBan]:
        rows = self._store.query(f"SELECT * FROM bans WHERE {condition}", *values)
        return map(RemoteBan._make, rows)

    def load(self) -> None:
        bans = self._select("1 ORDER BY expires")  # A later end replaces an earlier one.
        while part := list(islice(bans, _AT_ONCE)):
            for ban in part:
                self._count(ban, 1)
            self._maps.write(((ban.key, self._numbers[ban.scope]), ban.expires) for ban in part)

    def _give_number(self, scope: str) -> None:
        number = min(set(range(const.FLEET_SCOPES)) - set(self._numbers.values()))
        self._maps.toggle_scope(number, *scope_from(scope))
        self._numbers[scope] = number

    def _count(self, ban: RemoteBan, change: int) -> None:
        if ban.scope not in self._numbers:
            self._give_number(ban.scope)
        self.size += change
        self._uses[ban.scope] += change
        if not ban.is_order:
            self._of_host[ban.origin] += change
            scopes = self._scopes_of.setdefault(ban.origin, Counter())
            scopes[ban.scope] += change
            if not scopes[ban.scope]:
                del scopes[ban.scope]

    def _refusal(self, ban: RemoteBan, most_of_a_host: int, replaces: bool) -> str | None:
        room = const.MAX_FLEET_BANS * (1 if ban.is_order else _HOSTS_SHARE)
        if self.size - replaces >= room:
            return "there is no room for more of the fleet's bans"
        if ban.is_order:
            return None
        if self._of_host[ban.origin] - replaces >= most_of_a_host:
            return "it has reached fleet.max_bans_per_host"
        if ban.scope not in self._numbers and (
            len(self._numbers) >= const.FLEET_SCOPES
            or len(self._scopes_of.get(ban.origin, ())) >= MOST_SCOPES_OF_A_HOST
        ):
            return "they are for too many different sets of ports"
        return None

    def add(
        self, bans: Iterable[RemoteBan], most_of_a_host: int
    ) -> tuple[list[RemoteBan], Counter[tuple[str, str]]]:
        """Returns the bans that are news, and how many were refused, by origin and reason."""
        added, replaced = list[RemoteBan](), list[RemoteBan]()
        refused = Counter[tuple[str, str]]()
        try:
            with self._store.transaction() as database:
                for ban in bans:
                    row = database.execute(f"SELECT * FROM bans WHERE {_ONE}", ban[:4]).fetchone()
                    earlier = row and RemoteBan._make(row)
                    if (earlier and _stands(earlier, ban)) or self.was_lifted(ban.key, ban.added):
                        continue
                    if reason := self._refusal(ban, most_of_a_host, bool(earlier)):
                        refused[ban.origin, reason] += 1
                        continue
                    database.execute("REPLACE INTO bans VALUES (?,?,?,?,?,?,?,?)", ban)
                    self._count(ban, 1)
                    added.append(ban)
                    if earlier:
                        self._count(earlier, -1)
                        replaced.append(earlier)
        except BaseException:
            for change, undone in ((-1, added), (1, replaced)):
                for ban in undone:
                    self._count(ban, change)
            raise
        self._enforce(added, replaced)
        return added, refused

    def _enforce(self, added: Sequence[RemoteBan], gone: Sequence[RemoteBan]) -> None:
        query = "SELECT coalesce(max(expires), 0) FROM bans WHERE key = ? AND scope = ?"
        self._maps.write(
            ((key, self._numbers[scope]), next(self._store.query(query, key, scope))[0])
            for key, scope in {(ban.key, ban.scope) for ban in (*added, *gone)}
        )
        if max((ban.expires for ban in gone), default=0) > time.time():
            self._maps.clear_cache()
        for scope in [each for each in self._numbers if not self._uses[each]]:
            self._maps.toggle_scope(self._numbers.pop(scope), *scope_from(scope))
            del self._uses[scope]

    def remove(self, bans: Sequence[RemoteBan]) -> None:
        if bans:
            with self._store.transaction() as database:
                database.executemany(f"DELETE FROM bans WHERE {_ONE}", (ban[:4] for ban in bans))
            for ban in bans:
                self._count(ban, -1)
            self._enforce([], bans)

    def _remove_where(self, condition: str, *values: object) -> int:
        count = 0
        while part := list(self._select(f"{condition} LIMIT {_AT_ONCE}", *values)):
            self.remove(part)
            count += len(part)
        return count

    def unban(self, unban: RemoteUnban) -> None:
        """Ends its origin's own bans on the address, unless they have been made again since."""
        key, origin, is_order, jail, _, moment = unban
        # A jail may have banned the whole IPv6 network of the address.
        is_exact = is_order or jail is not None or keys.is_ipv4(key)
        found = self._select("key = ?", key) if is_exact else self.covering(keys.as_range(key))
        own = (ban for ban in found if (ban.origin, ban.is_order) == (origin, is_order))
        self.remove([ban for ban in own if jail in (None, ban.jail) and ban.added <= moment])

    def revoke(self, origin: str, before: float) -> int:
        return self._remove_where("origin = ? AND NOT is_order AND added < ?", origin, before)

    def count_of(self, origin: str) -> int:
        return self._of_host[origin]

    def sweep(self) -> None:
        """Frees the room of bans that have ended. The kernel ends a ban on time by itself."""
        self._remove_where("expires <= ?", time.time())

    def trim(self, most_of_a_host: int) -> None:
        """Ends the bans that are over a limit that has been lowered."""
        for origin, count in list(self._of_host.items()):
            if count > most_of_a_host:
                own = "origin = ? AND NOT is_order ORDER BY expires LIMIT ?"
                self.remove(list(self._select(own, origin, count - most_of_a_host)))

    def note_lifted(self, lifted: Iterable[tuple[bytes, float]]) -> None:
        """Keeps each key's earlier bans out, should they be read again."""
        with self._store.transaction() as database:
            later = "ON CONFLICT DO UPDATE SET stamp = ?2 WHERE stamp < ?2"
            database.executemany(f"INSERT INTO unbans VALUES (?1, ?2) {later}", lifted)

    def was_lifted(self, key: bytes, moment: float) -> bool:
        return bool(
            [*self._store.query("SELECT 1 FROM unbans WHERE key = ? AND stamp >= ?", key, moment)]
        )

    def forget_lifted(self, before: float) -> None:
        if [*self._store.query("SELECT 1 FROM unbans WHERE stamp < ? LIMIT 1", before)]:
            with self._store.transaction() as database:
                database.execute("DELETE FROM unbans WHERE stamp < ?", (before,))

    def covering(self, span: Range) -> list[RemoteBan]:
        possible = keys.covering(span)
        places = ",".join("?" * len(possible))
        return list(self._select(f"key IN ({places}) AND +expires > ?", *possible, time.time()))

    def in_force(self, newest: int | None) -> list[RemoteBan]:
        return list(
            self._select("expires > ? ORDER BY added DESC LIMIT ?", time.time(), newest or -1)
        )

    def spared_by(self, spared: SparedRanges, among: Iterable[Range]) -> list[RemoteBan]:
        found = set[RemoteBan]()
        for first, last in among:
            ends = first.to_bytes(16) + b"\0", last.to_bytes(16) + b"\xff"
            found.update(self.covering((first, last)), self._select("key BETWEEN ? AND ?", *ends))
        return [ban for ban in found if spared.reason(ban.key)]


def _stands(earlier: RemoteBan, ban: RemoteBan) -> bool:
    """A host's ban never shortens its own last one. An administrator's latest word counts."""
    return earlier.added >= ban.added or (earlier.expires >= ban.expires and not ban.is_order)
