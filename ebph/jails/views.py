"""The jails and their bans as the API shows them, and what is worth a warning."""

import asyncio
from collections.abc import Iterator
from typing import Any

from ebph._text import decode
from ebph._times import format_duration, rfc3339
from ebph.bans import keys
from ebph.events.log import EventLog
from ebph.firewall.views import new_row
from ebph.jails.bans import expiry_of, lines_of, reason_of
from ebph.jails.definitions import Jail
from ebph.jails.feature import Jailing
from ebph.jails.store import Ban
from ebph.kernel.network.bans import jail_id

Row = dict[str, Any]
_MOST_FILES_SHOWN = 20
_ANSWER_SECONDS = 1
_BANS_WITHOUT_EFFECT = 20
_COUNTS = "lines failures ignored too_old unresolved long_lines slow_lines evicted"
_REPORT_COUNTS = "writers readers received missed missed_by_readers damaged refused unclaimed"
_TROUBLES = {
    "mistimed": "has lines stamped over a minute from now, which count as now; set its time zone",
    "slow_lines": "skipped lines that took its patterns too long",
    "long_lines": "skipped lines of over 64 KiB",
    "unresolved": "has failures that name a host and no address, which do not count",
    "evicted": "forgot some failures, having too many addresses to count",
}
_NO_EFFECT = (
    "has bans that match no packet. Behind a proxy, packets come from the proxy's address;"
    " otherwise check its ports, and firewall.interfaces"
)


class JailViews:
    def __init__(self, jailing: Jailing, journal: EventLog) -> None:
        self._jailing = jailing
        self._journal = journal
        self._warned: set[str] = set()
        jailing.on_tick = self._warn_once

    def ban_row(self, ban: Ban) -> Row:
        jail = next((each for each in self._jailing.plan.jails if each.name == ban.jail), None)
        return new_row("block", "jail", None, reason=reason_of(ban), added=rfc3339(ban.added)) | {
            "address": keys.as_text(ban.key),
            "expires": expiry_of(ban),
            "jail": ban.jail,
            "ports": jail and jail.describe_ports(),
            "lines": lines_of(ban),
        }

    def _drops(self, jail: Jail) -> int:
        maps = self._jailing.maps
        return maps.drops(jail_id(jail.name)) if maps else 0

    def _problems(self, number: int) -> list[str]:
        run = self._jailing.run
        if not run or run.listening.done():
            return ["its worker is restarting"]
        journal = run.journals.get(number)
        problems = [*run.finder.problems[number], *filter(None, [journal and journal.problem])]
        return [_valid(str(problem)) for problem in problems]

    def _running(self) -> list[tuple[int, Jail, dict[str, int]]]:
        run = self._jailing.run
        jails = run.jails if run else self._jailing.plan.jails
        return [(n, jail, run.totals[n] if run else {}) for n, jail in enumerate(jails)]

    def troubles(self) -> Iterator[str]:
        counts = self._jailing.bans.counts
        for number, jail, totals in self._running():
            texts = [f"is waiting: {problem}" for problem in self._problems(number)]
            texts += [text for name, text in _TROUBLES.items() if totals.get(name)]
            # Failures that go on during a ban are the surest sign.
            is_tried = (
                counts[jail.name, "repeats"] or counts[jail.name, "bans"] >= _BANS_WITHOUT_EFFECT
            )
            if is_tried and not jail.dry_run and not self._drops(jail):
                texts.append(_NO_EFFECT)
            yield from (f"the jail {jail.name} {text}" for text in texts)

    def warnings(self) -> list[str]:
        plan = self._jailing.plan
        failed = [f"the jail {name} does not run: {why}" for name, why in plan.failed.items()]
        return [*failed, *self.troubles()]

    def _warn_once(self) -> None:
        for trouble in self.troubles():
            if trouble not in self._warned and len(self._warned) < 10_000:
                self._warned.add(trouble)
                self._journal.warning(trouble[0].upper() + trouble[1:])

    def _row(self, number: int, jail: Jail, totals: dict[str, int], banned: int) -> Row:
        run, counts, problems = self._jailing.run, self._jailing.bans.counts, self._problems(number)
        files = run.finder.paths[number] if run else []
        others = {
            "journal": jail.journal is not None,
            "syslog": jail.syslog,
            "bans": jail.reads_bans,
        }
        sources = [*map(_valid, files[:_MOST_FILES_SHOWN]), *(k for k, v in others.items() if v)]
        sources += [f"reports:{jail.channel}"] if jail.channel else []
        return {
            "name": jail.name,
            "state": "waiting" if problems and not files else "running",
            "problem": "; ".join(problems) or None,
            "dry_run": jail.dry_run,
            "sources": sources,
            "maxretry": jail.maxretry,
            "findtime": format_duration(jail.findtime),
            "bantime": format_duration(jail.bantime),
            "ports": jail.describe_ports(),
            **{name: totals.get(name, 0) for name in _COUNTS.split()},
            "bans": counts[jail.name, "bans"],
            "lost_bans": counts[jail.name, "lost"],
            "banned": banned,
            "dropped": self._drops(jail),
        }

    async def status(self) -> Row:
        jailing = self._jailing
        if jailing.run:
            await jailing.run.refresh_totals(_ANSWER_SECONDS)
        table = jailing.bans.table
        banned = await asyncio.to_thread(lambda: {n: table.count(n) for n in table.expiries})
        rows = [self._row(n, j, totals, banned.get(j.name, 0)) for n, j, totals in self._running()]
        failed = (self._row_of_failed(name, reason) for name, reason in jailing.plan.failed.items())
        reports = jailing.run and jailing.run.report_totals
        return {
            "jails": [*rows, *failed],
            "jail_warnings": self.warnings(),
            "unsupported": list(jailing.plan.unsupported),
            "reports": reports and {name: reports.get(name, 0) for name in _REPORT_COUNTS.split()},
        }

    def _row_of_failed(self, name: str, reason: str) -> Row:
        unknown = dict.fromkeys(("maxretry", "findtime", "bantime", "ports"))
        counts = dict.fromkeys(f"{_COUNTS} bans lost_bans banned dropped".split(), 0)
        state = {"name": name, "state": "failed", "problem": reason, "dry_run": False}
        return state | {"sources": []} | unknown | counts


def _valid(path: str) -> str:
    return decode(path.encode(errors="surrogateescape"))
