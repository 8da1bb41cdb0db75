"""What each program and user has taken of the monitor's ring and tables."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_uint32
from itertools import islice

from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map


def payer_of(event: struct.event) -> int:
    """Returns the user whose share the record counts against."""
    return int(event.payer_high << 16 | event.payer_low)


class Shares:
    """Reads the kernel's accounts, and corrects them after entries have been removed."""

    def __init__(self, maps: Mapping[str, int]) -> None:
        self._ring = Map(maps["ring_shares"], struct.sender, struct.ring_share)
        self._holdings = Map(maps["holdings"], c_uint32, struct.holdings)
        self._tile_payers = Map(maps["tile_payers"], struct.tile_key, c_uint32)

    def lost_events(self) -> dict[tuple[int, int], int]:
        """Returns how many each sender has lost, by profile and user."""
        return {(key.profile, key.user): own.lost for key, own in self._ring.items() if own.lost}

    def holdings(self) -> dict[int, list[int]]:
        """Returns the entries in each enum shared_table, by user and for EVERY_USER."""
        return {user: list(own.entries) for user, own in self._holdings.items()}

    def payers_of(self, tiles: Iterable[struct.tile_key]) -> list[tuple[int, int | None]]:
        """Returns each tile's profile and who added it. Forgets the tiles that are gone."""
        payers = {bytes(key): user.value for key, user in self._tile_payers.items()}
        found = [(key.profile, payers.pop(bytes(key), None)) for key in tiles]
        for key in payers:
            self._tile_payers.discard(struct.tile_key.from_buffer_copy(key))
        return found

    def correct(self, tables: Sequence[Counter[int]]) -> None:
        """Takes each enum shared_table's entries by user."""
        users = set[int]().union(*tables)
        for user in self.holdings().keys() - users - {const.EVERY_USER}:
            self._holdings.discard(user)
        self._holdings[const.EVERY_USER] = struct.holdings(tuple(t.total() for t in tables))
        for user in islice(users, const.MAX_SENDERS // 2):
            self._holdings[user] = struct.holdings(tuple(each[user] for each in tables))
