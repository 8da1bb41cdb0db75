"""From a jail's decisions to bans. The kernel comes first; the disk and the events can wait."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ebph._errors import Failure
from ebph._text import decode
from ebph._times import FOREVER, SECOND, format_duration, rfc3339
from ebph.bans import keys
from ebph.events.log import EventLog
from ebph.jails.ban_table import BanTable, Decision, Spared, read_decisions
from ebph.jails.definitions import Jail, Range
from ebph.jails.messages import Checkpoint
from ebph.jails.store import Ban, JailStore, Past
from ebph.kernel.network.bans import BanMaps

_T = TypeVar("_T")
Row = dict[str, Any]
_LULL, _MORE_LULL_A_BAN, _LONGEST_LULL = 0.02, 0.0002, 1.0
_LONGEST_WAIT = 5.0
_MOST_UNSAVED_BYTES = 64 << 20
_EVENTS_AT_ONCE, _EVENTS_A_SECOND = 1000, 50


def expiry_of(ban: Ban) -> str | None:
    return None if math.isinf(ban.expires) else rfc3339(ban.expires)


def lines_of(ban: Ban) -> list[str]:
    return [decode(line) for line in ban.lines.split(b"\n")[:-1]]


class JailBans:
    def __init__(
        self, file: Path, journal: EventLog, on_saved: Callable[[list[Ban]], None]
    ) -> None:
        self.table = BanTable((), None)
        self.spared = Spared({})
        self.counts: Counter[tuple[str, str]] = Counter()  # by jail: bans, repeats and lost
        self._file = file
        self._journal = journal
        self._on_saved = on_saved
        self._jails: dict[str, Jail] = {}
        self._thread = ThreadPoolExecutor(1, "jails")
        self._opened: JailStore | None = None
        self._unsaved: list[Ban] = []
        self._unsaved_bytes = 0
        self._checkpoints: dict[str, Checkpoint] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._save_by = math.inf
        self._event_allowance, self._allowance_at = float(_EVENTS_AT_ONCE), 0.0

    def with_store(self, work: Callable[[JailStore], _T]) -> asyncio.Future[_T]:
        def run() -> _T:
            self._opened = self._opened or JailStore(self._file, self._journal.warning)
            return work(self._opened)

        return asyncio.get_running_loop().run_in_executor(self._thread, run)

    async def serve(self, jails: Sequence[Jail], maps: BanMaps | None) -> None:
        """While no worker runs."""

        def load(store: JailStore) -> BanTable:
            table = BanTable(jails, maps)
            for jail in jails:
                table.restore(
                    jail.name, () if jail.dry_run else store.expiries(jail.name, time.time())
                )
            table.remove_strays()
            return table

        await self.save()
        self.table = BanTable((), None)
        self._jails = {jail.name: jail for jail in jails}
        if jails:
            self.table = await self.with_store(load)

    async def decide(self, jail: Jail, content: bytes) -> None:
        now, expiries, fresh = time.time(), self.table.expiries[jail.name], {}
        for decision in read_decisions(content):
            if expiries.get(decision.key, 0) > now:
                self.counts[jail.name, "repeats"] += not decision.is_from_the_past
            elif reason := self.spared.reason(decision.key):
                self._withhold(jail, decision.key, reason)
            else:
                fresh[decision.key] = decision
        by_length: Mapping[int, list[Decision]] = {jail.bantime: list(fresh.values())}
        if fresh and (jail.growth or by_length[jail.bantime][0].is_from_the_past):
            by_length = await self._by_length(jail, by_length[jail.bantime])
        for length, decisions in by_length.items():
            self._ban(jail, decisions, length)

    async def _by_length(self, jail: Jail, decisions: list[Decision]) -> dict[int, list[Decision]]:
        across = bool(jail.growth and jail.growth.across_jails)
        try:
            pasts = await self.with_store(
                lambda store: [store.past(each.key, jail.name, across) for each in decisions]
            )
        except Failure:
            pasts = [Past(0, 0)] * len(decisions)
        by_length = defaultdict(list)
        for decision, past in zip(decisions, pasts, strict=True):
            # After a crash, the lines since the last checkpoint are read again.
            if not decision.is_from_the_past or decision.time / 1000 > past.last_added:
                by_length[jail.ban_length(past.times)].append(decision)
        return by_length

    def _ban(self, jail: Jail, decisions: list[Decision], length: int) -> None:
        now, name, wanted = time.time(), jail.name, len(decisions)
        expires = math.inf if length == FOREVER else now + length / SECOND
        if wanted > self.table.room():
            self.table.sweep(wanted)
            decisions = decisions[: self.table.room()]
        try:
            if decisions:
                self.table.add(name, [decision.key for decision in decisions], expires)
        except OSError:
            decisions = []
        if len(decisions) < wanted:
            self.counts[name, "lost"] += wanted - len(decisions)
            self._journal.repeated_warning("bans", f"The jail {name} has no room for more bans")
        self.counts[name, "bans"] += len(decisions)
        make = tuple.__new__
        self._unsaved += [make(Ban, (d[0], name, d[2], d[4], now, expires)) for d in decisions]
        self._unsaved_bytes += sum([len(decision.lines) + 200 for decision in decisions])
        self._save_soon(min(_LONGEST_WAIT, length / SECOND / 2))

    def note_checkpoints(self, checkpoints: Mapping[str, Checkpoint]) -> None:
        for name, (positions, tallies) in checkpoints.items():
            waiting = self._checkpoints.get(name)
            kept = waiting.tallies if waiting and tallies is None else tallies
            self._checkpoints[name] = Checkpoint(positions, kept)
        self._save_soon(_LONGEST_WAIT)

    def _save_soon(self, at_the_latest: float) -> None:
        """At the first lull, since in a flood the next bans are more urgent."""
        loop = asyncio.get_running_loop()
        is_full = self._unsaved_bytes > _MOST_UNSAVED_BYTES
        self._save_by = min(self._save_by, loop.time() + (0 if is_full else at_the_latest))
        if self._timer:
            self._timer.cancel()
        lull = min(_LULL + _MORE_LULL_A_BAN * len(self._unsaved), _LONGEST_LULL)
        self._timer = loop.call_at(min(self._save_by, loop.time() + lull), self.save)

    def save(self) -> asyncio.Future[None]:
        """Whatever is asked of the store after this sees all that was decided before."""
        bans, checkpoints = self._unsaved, self._checkpoints
        self._unsaved, self._checkpoints, self._unsaved_bytes, self._save_by = [], {}, 0, math.inf
        enforced = [ban for ban in bans if not self._jails[ban.jail].dry_run]

        def write(store: JailStore) -> None:
            try:
                if enforced or checkpoints:
                    store.save(enforced, checkpoints)
            except (Failure, OSError) as error:
                message = f"Bans are in force, but will not outlast a restart: {error}"
                self._journal.repeated_warning("saving bans", message)

        if not self._jails:
            return asyncio.ensure_future(asyncio.sleep(0))
        saving = self.with_store(write)
        self._announce(bans)
        self._on_saved(enforced)
        return saving

    def _may_announce(self, wanted: int) -> int:
        earned = (time.monotonic() - self._allowance_at) * _EVENTS_A_SECOND
        allowance = min(_EVENTS_AT_ONCE, self._event_allowance + earned)
        granted = min(wanted, int(allowance))
        self._event_allowance, self._allowance_at = allowance - granted, time.monotonic()
        return granted

    def _announce(self, bans: list[Ban]) -> None:
        granted = self._may_announce(len(bans))
        for ban in bans[:granted]:
            jail, address, expires = self._jails[ban.jail], keys.as_text(ban.key), expiry_of(ban)
            seconds = expires and round(ban.expires - ban.added, 1)
            length = (
                f"for {format_duration(int(float(seconds) * SECOND))}" if seconds else "for ever"
            )
            self._journal.event(
                "ban",
                f"{'Would ban' if jail.dry_run else 'Banned'} {address} {length}: {reason_of(ban)}",
                level="WARNING",
                **{"address": address, "source": "jail", "jail": ban.jail, "expires": expires},
                **{
                    "ports": jail.describe_ports(),
                    "failures": ban.failures,
                    "lines": lines_of(ban),
                },
                dry_run=jail.dry_run,
            )
        for name, count in Counter(ban.jail for ban in bans[granted:]).items():
            dry_run = self._jails[name].dry_run
            message = f"The jail {name} {'would ban' if dry_run else 'banned'} {count} more"
            fields = {"jail": name, "count": count, "dry_run": dry_run}
            self._journal.event("ban_summary", message, level="WARNING", **fields)

    def _withhold(self, jail: Jail, key: bytes, kind: str) -> None:
        if self._may_announce(1):
            address, reason = keys.as_text(key), f"it is {kind}"
            fields = {"address": address, "source": "jail", "jail": jail.name, "reason": reason}
            message = f"Not banning {address} in the jail {jail.name}: {reason}"
            self._journal.event("ban_withheld", message, level="WARNING", **fields, spared=True)

    def _enforced(self, span: Range) -> list[tuple[bytes, str]]:
        return [each for each in self.table.covering(span) if not self._jails[each[1]].dry_run]

    async def find(self, wanted: Sequence[tuple[bytes, str]]) -> list[Ban]:
        self.save()
        stored = await self.with_store(lambda store: [store.get(*each) for each in wanted])
        expiries = self.table.expiries
        # One that could not be saved is in force all the same.
        return [
            ban or Ban(key, name, 0, b"", time.time(), expiries.get(name, {}).get(key, 0))
            for (key, name), ban in zip(wanted, stored, strict=True)
        ]

    async def covering(self, span: Range) -> list[Ban]:
        return await self.find(wanted) if (wanted := self._enforced(span)) else []

    async def in_force(self, newest: int | None) -> list[Ban]:
        if not (names := [name for name, jail in self._jails.items() if not jail.dry_run]):
            return []
        self.save()
        return await self.with_store(lambda store: store.in_force(names, time.time(), newest))

    async def lift(self, bans: Sequence[Ban]) -> None:
        """Their history goes too."""
        for ban in bans:
            if ban.jail in self.table.expiries:
                self.table.remove(ban.jail, [ban.key])
        if bans:
            await self.with_store(lambda store: store.remove([ban[:2] for ban in bans]))

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self.save()
        if self._opened:
            await self.with_store(lambda store: store.close())
        self._thread.shutdown()


def reason_of(ban: Ban) -> str:
    return f"{ban.failures} failure{'s' * (ban.failures != 1)} in the jail {ban.jail}"
