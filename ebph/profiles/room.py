"""Getting back the room in the kernel's tables that one user or program has taken."""

from collections import Counter

from ebph.events.crowding import Crowding
from ebph.events.types import Resource
from ebph.kernel.loader.layout import const
from ebph.kernel.monitor.shares import Shares
from ebph.profiles import housekeeping
from ebph.profiles.catalog import Catalog, ProfileEntry
from ebph.profiles.store import Store

_NEARLY_FULL, _LOW_ENOUGH = 7 / 8, 1 / 2
_PATHS_WHEN_CROWDED = 64
_NEAR_TILES = 3  # all that a profile of up to 207 calls can have
# By enum shared_table: the room of one user, and of everyone.
_ROOM = (
    (const.NAMES_A_USER, const.ROOM_FOR_FURTHER_NAMES),
    (const.PROFILES_A_USER, const.MAX_PROFILES),
    (const.TILES_A_USER, const.ROOM_FOR_FAR_TILES),
)


def _room_of(user: int, table: int) -> int:
    """Root has no share, only the room of everyone."""
    return int(_ROOM[table][user in (0, const.EVERY_USER)])


class Room:
    """Tidies the tables, and corrects the kernel's count of what each user holds in them."""

    def __init__(
        self, catalog: Catalog, store: Store | None, shares: Shares, crowding: Crowding
    ) -> None:
        self.evicted = 0
        self._catalog = catalog
        self._store = store
        self._shares = shares
        self._crowding = crowding

    def crowded(self) -> set[tuple[int, int]]:
        """Returns each user, or EVERY_USER, with an enum shared_table that it has nearly filled."""
        return {
            (user, table)
            for user, entries in self._shares.holdings().items()
            for table, count in enumerate(entries)
            if user and count >= _NEARLY_FULL * _room_of(user, table)
        }

    def tidy(self) -> None:
        owners, crowded = self.recount(), self.crowded()
        # A profile's names go with it, so profiles come first.
        for user, table in sorted(crowded, key=lambda each: each[1], reverse=True):
            if table == const.TABLE_OF_TILES:
                self._evict("tiles", self._with_most_tiles(user, owners), owners)
            elif table == const.TABLE_OF_PROFILES and user != const.EVERY_USER:
                limit = int(_LOW_ENOUGH * _room_of(user, table))
                self._evict(
                    "profiles", housekeeping.choose_evictions(self._catalog, limit, user), owners
                )
        hoarders = {user for user, table in crowded if table == const.TABLE_OF_NAMES}

        def most_paths(profile: int) -> int:
            is_hoarder = hoarders & {owners.get(profile), const.EVERY_USER}
            return _PATHS_WHEN_CROWDED if is_hoarder else housekeeping.MOST_PATHS

        removed = housekeeping.drop_stale_names(self._catalog, most_paths)
        for (entry, user), count in removed.items() if hoarders else ():
            self._crowding.note("names", entry.origin.exe, user, count)
        if crowded or removed:
            self.recount()

    def evict_down_to(self, limit: int) -> int:
        """Evicts the least established profiles of all users, and returns how many."""
        chosen = housekeeping.choose_evictions(self._catalog, limit)
        self._remove(chosen)
        self.recount()
        return len(chosen)

    def _remove(self, entries: list[ProfileEntry]) -> None:
        housekeeping.remove(self._catalog, self._store, entries)
        self.evicted += len(entries)

    def _tiles(self) -> Counter[int]:
        return Counter(key.profile for key in self._catalog.tables.tiles.keys())  # noqa: SIM118

    def _with_most_tiles(self, user: int, owners: dict[int, int]) -> list[ProfileEntry]:
        """Returns idle profiles that were never normal, as many as bring the tiles down to half."""
        tiles, is_everyone = self._tiles(), user == const.EVERY_USER
        if not is_everyone:
            tiles = Counter({id: count for id, count in tiles.items() if owners.get(id) == user})
        excess = tiles.total() - int(_LOW_ENOUGH * _room_of(user, const.TABLE_OF_TILES))
        if excess <= 0 and not is_everyone:  # The user has added them to others' profiles.
            self._crowding.note("tiles", None, user, 0)
        idle = housekeeping.idle_profiles(self._catalog)
        chosen, least = [], _NEAR_TILES * is_everyone
        for entry in sorted(idle, key=lambda each: -tiles[each.id]):
            if excess > 0 and tiles[entry.id] > least and not idle[entry].was_normal:
                chosen.append(entry)
                excess -= tiles[entry.id]
        for id, count in tiles.most_common(1) if excess > 0 and not chosen else ():
            if count > least and (worst := self._catalog.entry(id)):
                self._crowding.note("tiles", worst.origin.exe, owners.get(id), 0)
        return chosen

    def _evict(
        self, resource: Resource, chosen: list[ProfileEntry], owners: dict[int, int]
    ) -> None:
        self._remove(chosen)
        by_user = Counter(owners.get(entry.id, 0) for entry in chosen)
        example = {owners.get(entry.id, 0): entry.origin.exe for entry in reversed(chosen)}
        for user, count in by_user.items():
            self._crowding.note(resource, example[user], user, count)

    def recount(self) -> dict[int, int]:
        """Returns each profile's owner."""
        aliases = self._catalog.aliases()
        owners = housekeeping.owners_of(aliases)
        payers = self._shares.payers_of(self._catalog.tables.tiles.keys())
        tiles = Counter(owners.get(id, 0) if user is None else user for id, user in payers)
        names = Counter(alias.user for named in aliases.values() for _, alias in named)
        self._shares.correct([names, Counter(owners.values()), tiles])
        return owners
