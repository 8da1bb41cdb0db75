"""The bans that are in force, in memory and in the kernel alike."""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from struct import Struct
from typing import NamedTuple

from ebph.bans import keys
from ebph.bans.keys import Range
from ebph.jails.definitions import Jail
from ebph.kernel.loader.layout import const
from ebph.kernel.network.bans import BanMaps, jail_id

_DECISION = Struct("=17s?HIQ")  # struct decision, with the prefix and its length as one key
_CHOICE_OF_BANS = 1024  # Among so many of the oldest, those that end soonest make room.
# Whoever is banned again at once then needs no new entry.
_SWEEP_DELAY = 5


class Decision(NamedTuple):
    """The worker's finding that an address has failed too often, with the lines that show it."""

    key: bytes
    is_from_the_past: bool
    failures: int
    time: int  # in milliseconds
    lines: bytes


def read_decisions(content: bytes) -> Iterator[Decision]:
    at, unpack, make = 0, _DECISION.unpack_from, tuple.__new__
    while at < len(content):
        key, is_past, size, failures, moment = unpack(content, at)
        at += _DECISION.size + size
        if key[16] > 128:
            raise ValueError("a prefix is over 128 bits long")
        yield make(Decision, (key, is_past, failures, moment, content[at - size : at]))


class BanTable:
    """Each jail's bans and when they end, kept the same in memory and in the kernel.

    A jail in a dry run has its bans here, but not in the kernel.
    """

    def __init__(self, jails: Sequence[Jail], maps: BanMaps | None) -> None:
        self.expiries: dict[str, dict[bytes, float]] = {jail.name: {} for jail in jails}
        self._jails = {jail.name: jail for jail in jails}
        self._maps = maps
        self._ends: list[tuple[float, str, list[bytes]]] = []

    def room(self) -> int:
        return int(const.MAX_BANS - sum(map(len, self.expiries.values())))

    def make_room(self, name: str, wanted: int) -> list[tuple[bytes, str]]:
        """Ends bans of other jails, as far as this one is under an equal share. Returns those.

        A jail in a dry run has no share: it takes no room from others, and its bans go first.
        """
        enforcing = [each for each, jail in self._jails.items() if not jail.dry_run]
        if name not in enforcing:
            return []
        share, ended = const.MAX_BANS // len(enforcing), list[tuple[bytes, str]]()
        for other in sorted(self._jails, key=lambda n: (n in enforcing, -len(self.expiries[n]))):
            bans, is_real = self.expiries[other], other in enforcing
            due = min(wanted, share - len(self.expiries[name])) if is_real else wanted
            if (count := min(due - self.room(), len(bans) - share * is_real)) > 0:
                oldest = islice(bans, count + _CHOICE_OF_BANS)
                self.remove(other, chosen := heapq.nsmallest(count, oldest, key=bans.__getitem__))
                ended += [(key, other) for key in chosen]
        return ended

    def _in_kernel(
        self, name: str, chosen: Iterable[bytes]
    ) -> tuple[int, list[bytes], list[bytes]]:
        """Returns the jail's id, the keys that an address leads straight to, and the others."""
        usual, exact, others = self._jails[name].ipv6_prefix, list[bytes](), list[bytes]()
        for key in chosen:
            is_exact = key[16] == (128 if key[:12] == keys.MAPPED_PREFIX else usual)
            (exact if is_exact else others).append(key)
        return jail_id(name), exact, others

    def _latest_end(self, name: str, banned: list[bytes]) -> float:
        return max(filter(None, map(self.expiries[name].get, banned)), default=0)

    def add(self, name: str, banned: list[bytes], expires: float) -> None:
        if self._maps and not self._jails[name].dry_run:
            self._maps.add(*self._in_kernel(name, banned), expires - time.time())
            if self._latest_end(name, banned) > expires:
                self._maps.clear_cache()
        self.expiries[name].update(dict.fromkeys(banned, expires))
        heapq.heappush(self._ends, (expires, name, banned))

    def restore(self, name: str, saved: Iterable[tuple[bytes, float]]) -> None:
        by_expiry = defaultdict(list)
        for key, expires in saved:
            by_expiry[expires].append(key)
        for expires, banned in by_expiry.items():
            self.make_room(name, len(banned))
            if banned := banned[: self.room()]:
                self.add(name, banned, expires)

    def remove(self, name: str, banned: list[bytes]) -> None:
        if self._maps and not self._jails[name].dry_run:
            self._maps.remove(*self._in_kernel(name, banned))
            if self._latest_end(name, banned) > time.time():
                self._maps.clear_cache()
        for key in banned:
            self.expiries[name].pop(key, None)

    def adopt_unsaved(self) -> list[tuple[bytes, str, float]]:
        """Takes in the bans that are only in the kernel, as a crash leaves the latest."""
        names = {jail_id(name): name for name, jail in self._jails.items() if not jail.dry_run}
        found = [
            (key, names[jail], time.time() + seconds)
            for jail, key, seconds in (self._maps.in_force() if self._maps else ())
            if jail in names and key not in self.expiries[names[jail]]
        ][: self.room()]
        for key, name, expires in found:
            self.add(name, [key], expires)
        return found

    def remove_strays(self) -> None:
        """Removes the bans that an earlier daemon or configuration left in the kernel."""
        if self._maps:
            enforced = (name for name, jail in self._jails.items() if not jail.dry_run)
            self._maps.keep_only([self._in_kernel(n, self.expiries[n]) for n in enforced])

    def sweep(self, most: int) -> None:
        """Frees the room of bans that have ended. The kernel ends a ban on time by itself."""
        due = time.time() - (_SWEEP_DELAY if self.room() > const.MAX_BANS // 10 else 0)
        while self._ends and self._ends[0][0] < due and most > 0:
            expires, name, banned = heapq.heappop(self._ends)
            current = self.expiries[name]
            self.remove(name, [key for key in banned if current.get(key) == expires])
            most -= len(banned)

    def covering(self, span: Range) -> list[tuple[bytes, str]]:
        now, possible = time.time(), keys.covering(span)
        return [
            (key, name)
            for name, expiries in self.expiries.items()
            for key in possible
            if expiries.get(key, 0) > now
        ]

    def count(self, name: str) -> int:
        """Looks only at the top of the heap, where the bans are that wait to be swept."""
        now, ends, current = time.time(), list(self._ends), self.expiries[name]
        ended, places = set[bytes](), [0]
        while places:
            if (place := places.pop()) < len(ends) and ends[place][0] <= now:
                expires, jail, banned = ends[place]
                ended.update(key for key in banned if jail == name and current.get(key) == expires)
                places += 2 * place + 1, 2 * place + 2
        return max(0, len(current) - len(ended))
