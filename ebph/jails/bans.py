"""From a jail's decisions to bans. The kernel comes first; the disk and the events can wait."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from ebph._background import Background
from ebph._errors import Failure
from ebph._text import decode
from ebph._times import FOREVER, SECOND, rfc3339
from ebph.bans import keys
from ebph.bans.events import BanDecision
from ebph.bans.keys import Range
from ebph.bans.reports import MadeBan
from ebph.bans.sharing import NewBan
from ebph.feature import Context
from ebph.jails.ban_table import BanTable, Decision, read_decisions
from ebph.jails.definitions import Jail
from ebph.jails.messages import Checkpoint
from ebph.jails.store import Ban, JailStore, Past
from ebph.kernel.network.bans import BanMaps

_T = TypeVar("_T")
_LULL, _MORE_LULL_A_BAN, _LONGEST_LULL = 0.02, 0.0002, 1.0
_LONGEST_WAIT = 5.0
_DECISIONS_A_TURN = 512
_MOST_UNSAVED_BYTES = 64 << 20


def expiry_of(ban: Ban) -> str | None:
    return None if math.isinf(ban.expires) else rfc3339(ban.expires)


def lines_of(ban: Ban) -> list[str]:
    return [decode(line) for line in ban.lines.split(b"\n")[:-1]]


class JailBans:
    """Makes bans of the jails' decisions, and then saves them along with the jails' checkpoints."""

    def __init__(self, context: Context, on_saved: Callable[[list[Ban]], None]) -> None:
        self.table = BanTable((), None)
        self.counts: Counter[tuple[str, str]] = Counter()  # by jail: bans, repeats and lost
        self._file = context.paths.state / "jails.sqlite"
        self._events = context.events
        self._owner = context.bans
        self._on_saved = on_saved
        self._jails: dict[str, Jail] = {}
        self._background = Background("jails")
        self._opened: JailStore | None = None
        self._unsaved: list[Ban] = []
        self._unsaved_bytes = 0
        self._ended: list[tuple[bytes, str]] = []
        self._checkpoints: dict[str, Checkpoint] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._save_by = math.inf

    def with_store(self, work: Callable[[JailStore], _T]) -> asyncio.Future[_T]:
        def run() -> _T:
            self._opened = self._opened or JailStore(self._file, self._events.warning)
            return work(self._opened)

        return self._background.run(run)

    async def serve(self, jails: Sequence[Jail], maps: BanMaps | None) -> None:
        """Loads the saved bans of these jails into the kernel. No worker may run meanwhile."""

        def load(store: JailStore) -> BanTable:
            table = BanTable(jails, maps)
            for jail in jails:
                table.restore(
                    jail.name, () if jail.dry_run else store.expiries(jail.name, time.time())
                )
            unsaved.extend(table.adopt_unsaved() if is_first else ())
            table.remove_strays()
            return table

        await self.save()
        is_first, unsaved = not self._jails, list[tuple[bytes, str, float]]()
        self._tell_of_dropped({jail.name for jail in jails if not jail.dry_run})
        self.table = BanTable((), None)
        self._jails = {jail.name: jail for jail in jails}
        if jails:
            self.table = await self.with_store(load)
        if unsaved:
            self._unsaved += [
                Ban(key, name, 0, b"", time.time(), end) for key, name, end in unsaved
            ]
            await self.save()

    def _tell_of_dropped(self, enforcing: set[str]) -> None:
        """Ends elsewhere too the bans of a jail that is removed, or is now in a dry run."""
        if listener := self._owner.listener:
            for name, expiries in self.table.expiries.items():
                if name not in enforcing and not self._jails[name].dry_run:
                    listener.lifted([(key, name) for key in expiries])

    async def decide(self, jail: Jail, content: bytes) -> None:
        decisions = read_decisions(content)
        while part := list(islice(decisions, _DECISIONS_A_TURN)):
            await self._decide(jail, part)
            if len(part) == _DECISIONS_A_TURN:
                await asyncio.sleep(0)

    async def _decide(self, jail: Jail, part: list[Decision]) -> None:
        now, expiries, fresh = time.time(), self.table.expiries[jail.name], {}
        for decision in part:
            if expiries.get(decision.key, 0) > now:
                self.counts[jail.name, "repeats"] += not decision.is_from_the_past
            elif self._owner.admits(decision.key, jail.name):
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
            self._forget(self.table.make_room(name, wanted))
            decisions = decisions[: self.table.room()]
        try:
            if decisions:
                self.table.add(name, [decision.key for decision in decisions], expires)
        except OSError:
            decisions = []
        if len(decisions) < wanted:
            self.counts[name, "lost"] += wanted - len(decisions)
            self._events.repeated_warning("bans", f"The jail {name} has no room for more bans")
            self._events.crowding.note("bans", f"the jail {name}", None, wanted - len(decisions))
        self.counts[name, "bans"] += len(decisions)
        make = tuple.__new__
        made = [make(Ban, (d[0], name, d[2], d[4], now, expires)) for d in decisions]
        if self._owner.listener and not jail.dry_run:
            scope = jail.scope
            shared = [NewBan(ban.key, reason_of(ban), expires, name, scope) for ban in made]
            self._owner.listener.banned(shared)
        self._unsaved += made
        self._unsaved_bytes += sum([len(decision.lines) + 200 for decision in decisions])
        self._save_soon(min(_LONGEST_WAIT, length / SECOND / 2))

    def _forget(self, ended: list[tuple[bytes, str]]) -> None:
        """Takes note of the bans that have made room for another jail's."""
        for name, count in Counter(name for _, name in ended).items():
            self.counts[name, "lost"] += count
            self._events.crowding.note("bans", f"the jail {name}", None, count)
        self._ended += ended

    def note_checkpoints(self, checkpoints: Mapping[str, Checkpoint]) -> None:
        for name, (positions, tallies) in checkpoints.items():
            waiting = self._checkpoints.get(name)
            kept = waiting.tallies if waiting and tallies is None else tallies
            self._checkpoints[name] = Checkpoint(positions, kept)
        self._save_soon(_LONGEST_WAIT)

    def _save_soon(self, at_the_latest: float) -> None:
        """Saves at the first lull, since in a flood the next bans are more urgent."""
        loop = asyncio.get_running_loop()
        is_full = self._unsaved_bytes > _MOST_UNSAVED_BYTES
        self._save_by = min(self._save_by, loop.time() + (0 if is_full else at_the_latest))
        if self._timer:
            self._timer.cancel()
        lull = min(_LULL + _MORE_LULL_A_BAN * len(self._unsaved), _LONGEST_LULL)
        self._timer = loop.call_at(min(self._save_by, loop.time() + lull), self.save)

    def save(self) -> asyncio.Future[None]:
        """Queues what is unsaved, and writes its events.

        Whatever is asked of the store after this sees all that was decided before.
        """
        bans, checkpoints = self._unsaved, self._checkpoints
        self._unsaved, self._checkpoints, self._unsaved_bytes, self._save_by = [], {}, 0, math.inf
        ended, self._ended = self._ended, []
        enforced = [ban for ban in bans if not self._jails[ban.jail].dry_run]

        def write(store: JailStore) -> None:
            try:
                if enforced or checkpoints:
                    store.save(enforced, checkpoints)
                if ended:
                    store.remove(ended)
            except (Failure, OSError) as error:
                message = f"Bans are in force, but will not outlast a restart: {error}"
                self._events.repeated_warning("saving bans", message)

        if not self._jails:
            return asyncio.ensure_future(asyncio.sleep(0))
        saving = self.with_store(write)
        self._report(bans)
        self._on_saved(enforced)
        return saving

    def _report(self, bans: list[Ban]) -> None:
        totals = Counter(ban.jail for ban in bans)
        by_kind = Counter({(name, self._jails[name].dry_run): n for name, n in totals.items()})
        self._owner.reports.banned_by_jails(map(self._as_made, bans), by_kind)

    def _as_made(self, ban: Ban) -> MadeBan:
        jail = self._jails[ban.jail]
        decision = BanDecision(
            address=keys.as_text(ban.key),
            source="jail",
            jail=ban.jail,
            ports=jail.describe_ports(),
            failures=ban.failures,
            lines=lines_of(ban),
        )
        if math.isinf(ban.expires):
            return MadeBan(decision, reason_of(ban), FOREVER, None, jail.dry_run)
        length = int(round(ban.expires - ban.added, 1) * SECOND)
        return MadeBan(decision, reason_of(ban), length, ban.expires, jail.dry_run)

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
        """Ends these bans, and forgets their history too."""
        for ban in bans:
            if ban.jail in self.table.expiries:
                self.table.remove(ban.jail, [ban.key])
        if bans and self._owner.listener:
            self._owner.listener.lifted([(ban.key, ban.jail) for ban in bans])
        if bans:
            await self.with_store(lambda store: store.remove([ban[:2] for ban in bans]))

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self.save()
        if self._opened:
            await self.with_store(lambda store: store.close())
        self._background.close()


def reason_of(ban: Ban) -> str:
    if not ban.failures:
        return f"failures in the jail {ban.jail}, whose record was not saved"
    return f"{ban.failures} failure{'s' * (ban.failures != 1)} in the jail {ban.jail}"
