"""The jails and their bans as the API shows them, and what is worth a warning."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ebph._addresses import Span
from ebph._text import decode
from ebph._times import format_duration, rfc3339
from ebph.bans import keys
from ebph.events.log import EventLog
from ebph.firewall.results import Entry
from ebph.firewall.stages import EntrySource
from ebph.jails.bans import expiry_of, lines_of, reason_of
from ebph.jails.definitions import Jail
from ebph.jails.results import JailsStatus, JailStatus, JailTotals
from ebph.jails.run import WorkerTotals
from ebph.jails.store import Ban
from ebph.jails.supervisor import Supervisor
from ebph.kernel.network.bans import jail_id

_MOST_FILES_SHOWN = 20
_ANSWER_SECONDS = 0.4
_BANS_WITHOUT_EFFECT = 20
_TROUBLES = {
    "mistimed": "has lines stamped over a minute from now, which count as now; set its time zone",
    "slow_lines": "skipped lines that took its patterns too long",
    "long_lines": "skipped lines of over 64 KiB",
    "broken_records": "has lines that start as JSON and are not, which it matches as plain text",
    "unresolved": "has failures that name a host and no address, which do not count",
    "lost_lines": "skipped lines that were sent to it faster than it matches them",
    "evicted": "forgot some failures, having too many addresses to count",
}
_NO_DATES = (
    "has found no date in any line, so lines from before it started do not count; give it a"
    " datepattern, or {NONE} if the log has no dates"
)
_NO_EFFECT = (
    "has bans that match no packet. Behind a proxy, packets come from the proxy's address;"
    " otherwise check its ports, and firewall.interfaces"
)


class JailViews:
    """Describes the running jails for the status, and warns once of each of their troubles."""

    def __init__(self, supervisor: Supervisor, events: EventLog) -> None:
        self._supervisor = supervisor
        self._events = events
        self._warned: set[str] = set()
        self._lost_lines = Counter[str]()
        supervisor.on_tick = self._warn_once

    def _drops(self, jail: Jail) -> int:
        maps = self._supervisor.maps
        return maps.drops(jail_id(jail.name)) if maps else 0

    def _problems(self, number: int) -> list[str]:
        run = self._supervisor.run
        if not run or run.listening.done():
            return ["its worker is restarting"]
        journal = run.journals.get(number)
        problems = [*run.finder.problems[number], *filter(None, [journal and journal.problem])]
        if (stuck := run.totals[number].stuck_on) and not any(
            stuck in str(each) for each in problems
        ):
            problems.append(f"the filesystem of {stuck} does not answer")
        return [_valid(str(problem)) for problem in problems]

    def _running(self) -> list[tuple[int, Jail, WorkerTotals]]:
        run = self._supervisor.run
        jails = run.jails if run else self._supervisor.plan.jails
        return [(n, jail, run.totals[n] if run else WorkerTotals()) for n, jail in enumerate(jails)]

    def troubles(self) -> Iterator[str]:
        counts = self._supervisor.bans.counts
        for number, jail, totals in self._running():
            texts = [f"is waiting: {problem}" for problem in self._problems(number)]
            texts += [text for name, text in _TROUBLES.items() if getattr(totals, name)]
            texts += self._supervisor.ignore_files.problems(jail)
            dates = totals.dated_lines, totals.undated_lines
            if (jail.files or jail.syslog) and jail.filter and jail.filter.lacks_dates(*dates):
                texts.append(_NO_DATES)
            # Failures that go on during a ban are the surest sign.
            is_tried = (
                counts[jail.name, "repeats"] or counts[jail.name, "bans"] >= _BANS_WITHOUT_EFFECT
            )
            if is_tried and not jail.dry_run and not self._drops(jail):
                texts.append(_NO_EFFECT)
            yield from (f"the jail {jail.name} {text}" for text in texts)

    def warnings(self) -> list[str]:
        plan = self._supervisor.plan
        failed = [f"the jail {name} does not run: {why}" for name, why in plan.failed.items()]
        return [*failed, *self.troubles()]

    def _warn_once(self) -> None:
        for _, jail, totals in self._running():
            lost, earlier = totals.slow_lines + totals.lost_lines, self._lost_lines[jail.name]
            self._lost_lines[jail.name] = lost
            if lost > earlier:
                self._events.crowding.note("worker", f"the jail {jail.name}", None, lost - earlier)
        for trouble in self.troubles():
            if trouble not in self._warned and len(self._warned) < 10_000:
                self._warned.add(trouble)
                self._events.warning(trouble[0].upper() + trouble[1:])

    def _status(self, number: int, jail: Jail, totals: WorkerTotals, banned: int) -> JailStatus:
        run, counts, problems = (
            self._supervisor.run,
            self._supervisor.bans.counts,
            self._problems(number),
        )
        files = (
            [each for each in run.finder.paths[number] if each != totals.stuck_on] if run else []
        )
        others = {
            "journal": jail.journal is not None,
            "syslog": jail.syslog,
            "bans": jail.reads_bans,
        }
        sources = [*map(_valid, files[:_MOST_FILES_SHOWN]), *(k for k, v in others.items() if v)]
        sources += [f"reports:{jail.channel}"] if jail.channel else []
        return JailStatus(
            **{name: getattr(totals, name) for name in JailTotals.__struct_fields__},
            name=jail.name,
            state="waiting" if problems and not files else "running",
            problem="; ".join(problems) or None,
            dry_run=jail.dry_run,
            sources=sources,
            maxretry=jail.maxretry,
            findtime=format_duration(jail.findtime),
            bantime=format_duration(jail.bantime),
            ports=jail.describe_ports(),
            bans=counts[jail.name, "bans"],
            lost_bans=counts[jail.name, "lost"],
            banned=banned,
            dropped=self._drops(jail),
        )

    async def status(self) -> JailsStatus:
        supervisor = self._supervisor
        if run := supervisor.run:
            await run.refresh_totals(_ANSWER_SECONDS / 10 if run.is_behind else _ANSWER_SECONDS)
        table, plan, run = supervisor.bans.table, supervisor.plan, supervisor.run
        banned = await asyncio.to_thread(lambda: {n: table.count(n) for n in table.expiries})
        jails = [
            self._status(n, j, totals, banned.get(j.name, 0)) for n, j, totals in self._running()
        ]
        failed = (JailStatus(name=n, state="failed", problem=why) for n, why in plan.failed.items())
        reports = run.report_totals if run else None
        return JailsStatus([*jails, *failed], self.warnings(), list(plan.unsupported), reports)


class JailEntries(EntrySource):
    """The jails' bans, as entries of the block list."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._bans = supervisor.bans

    def _entries(self, bans: Iterable[Ban]) -> list[Entry]:
        ports = {jail.name: jail.describe_ports() for jail in self._supervisor.plan.jails}
        return [
            Entry(
                "block",
                keys.as_text(ban.key),
                "jail",
                reason=reason_of(ban),
                added=rfc3339(ban.added),
                expires=expiry_of(ban),
                jail=ban.jail,
                ports=ports.get(ban.jail),
                lines=lines_of(ban),
            )
            for ban in bans
        ]

    async def listed(self, newest: int | None) -> list[Entry]:
        return await asyncio.to_thread(self._entries, await self._bans.in_force(newest))

    async def covering(self, span: Span) -> list[Entry]:
        return self._entries(await self._bans.covering(keys.range_of(span)))

    async def lift(self, spans: Sequence[Span]) -> Mapping[Span, list[Entry]]:
        lifted = await self._supervisor.unban(spans)
        return {span: self._entries(bans) for span, bans in lifted.items() if bans}

    async def count_blocked(self) -> int:
        table, jails = self._bans.table, self._supervisor.plan.jails
        enforced = [jail.name for jail in jails if not jail.dry_run and jail.name in table.expiries]
        return await asyncio.to_thread(lambda: sum(map(table.count, enforced))) if enforced else 0


def _valid(path: str) -> str:
    return decode(path.encode(errors="surrogateescape"))
