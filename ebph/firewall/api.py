"""The firewall's methods of the socket API."""

import asyncio
import time
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from ebph._addresses import Span, parse_address, parse_span
from ebph._errors import BadInput, Failure
from ebph._times import FOREVER, SECOND, read_duration
from ebph.bans import ssh
from ebph.daemon.server import CALLER, Method
from ebph.firewall import engine, views
from ebph.firewall.entries import ListEntry
from ebph.firewall.feature import Filtering
from ebph.firewall.spans import SpanSet
from ebph.floods.detector import FloodDetector
from ebph.floods.feature import Flooding
from ebph.jails.feature import Jailing
from ebph.jails.settings import as_range
from ebph.jails.views import JailViews

Row = dict[str, Any]
_LONGEST_REASON = 500
_MOST_AT_ONCE = 100_000
_MOST_EXPLAINED = 3
_MOST_WARNINGS = 20


def _prefixes(addresses: list[Any]) -> list[Span]:
    if not addresses or not all(isinstance(text, str) for text in addresses):
        raise BadInput("addresses must be a list of one or more strings")
    try:
        each = (prefix for text in addresses for prefix in parse_span(text).prefixes())
        prefixes = list(islice(each, _MOST_AT_ONCE + 1))
    except ValueError as error:
        raise BadInput(str(error)) from error
    if len(prefixes) > _MOST_AT_ONCE:
        raise BadInput(f"over {_MOST_AT_ONCE} prefixes at once; use firewall.block_files")
    return list(dict.fromkeys(prefixes))


def _callers_clients() -> set[Span]:
    """With the same user's other logins, since under tmux the environment may be an old one's."""
    caller = CALLER.get()
    logins = ssh.logins_behind(caller.pid)
    if caller.login_uid is not None:
        logins |= ssh.open_logins(caller.login_uid)
    return {login.client for login in logins}


def _covered(prefixes: list[Span], addresses: Iterable[Span]) -> list[Span]:
    spans = SpanSet(prefixes)
    return [address for address in addresses if spans.overlaps(address)]


def _refuse_to_cut_off(clients: list[Span], verb: str) -> None:
    if clients:
        raise Failure(
            f"this {verb} {clients[0]}, where your SSH session comes from, so nothing is changed;"
            " to do it anyway, add --force"
        )


class FirewallApi:
    def __init__(
        self, filtering: Filtering, flooding: Flooding, jailing: Jailing, jail_views: JailViews
    ) -> None:
        self._filtering = filtering
        self._flooding = flooding
        self._jailing = jailing
        self._ban_row = jail_views.ban_row

    def methods(self) -> dict[str, Method]:
        names = ("block", "allow", "unblock", "disallow", "lists", "rules", "why", "relearn")
        return {name: getattr(self, name) for name in names}

    async def status(self) -> Row:
        filtering = self._filtering

        def read() -> Row:
            ruleset, attachments = (
                filtering.ruleset,
                filtering.engine and filtering.engine.attachments,
            )
            sizes = filtering.lists.store.sizes(time.time())
            for name, size in views.configured_sizes(ruleset).items():
                sizes[name] += size
            return {
                "interfaces": [each._asdict() for each in attachments or ()],
                "policy": ruleset.settings.policy,
                "rules": len(ruleset.settings.rules),
                "entries": sizes,
                **engine.counters(filtering.engine),
                "warnings": filtering.warnings(),
            }

        return await filtering.in_worker(read)

    async def block(
        self,
        addresses: list,  # type: ignore[type-arg]
        duration: str | None = None,
        reason: str | None = None,
        force: bool = False,
        automatic: bool = False,
    ) -> Row:
        if force and automatic:
            raise BadInput("an automatic ban cannot be forced")
        entries = await asyncio.to_thread(_entries, "block", addresses, duration, reason, automatic)
        prefixes = [entry.prefix for entry in entries]
        network = await self._filtering.survey()
        vital = network.vital(self._filtering.ruleset.settings.never_ban)
        covered = await asyncio.to_thread(_covered, prefixes, vital)
        hits = [f"this covers {span}, which is {vital[span]}" for span in covered]
        if hits and automatic:
            raise Failure(f"{hits[0]}; nothing is banned")
        if not force:
            clients = await asyncio.to_thread(lambda: _covered(prefixes, _callers_clients()))
            _refuse_to_cut_off(clients, "blocks")
        return await self._add(entries, hits + await self._allowed_among(prefixes))

    async def allow(
        self,
        addresses: list,  # type: ignore[type-arg]
        duration: str | None = None,
        reason: str | None = None,
    ) -> Row:
        entries = await asyncio.to_thread(_entries, "allow", addresses, duration, reason)
        answer = await self._add(entries)
        self._jailing.survey_soon()
        return answer

    async def _add(self, entries: list[ListEntry], warnings: list[str] | None = None) -> Row:
        filtering = self._filtering
        rows = await filtering.in_worker(
            lambda: [*map(views.entry_row, filtering.lists.add(entries))]
        )
        idle = (
            [] if filtering.is_filtering() else ["no interface is filtered; see ebph-admin status"]
        )
        return {"entries": rows, "warnings": idle + (warnings or [])[:_MOST_WARNINGS]}

    async def _allowed_among(self, prefixes: list[Span]) -> list[str]:
        return [
            f"{prefix} is on the allow list, which comes first"
            for prefix in prefixes[:_MOST_WARNINGS]
            if await self._filtering.is_allowed(prefix)
        ]

    async def unblock(self, addresses: list) -> Row:  # type: ignore[type-arg]
        return await self._remove("block", await asyncio.to_thread(_prefixes, addresses))

    async def disallow(self, addresses: list, force: bool = False) -> Row:  # type: ignore[type-arg]
        prefixes = await asyncio.to_thread(_prefixes, addresses)
        clients = await asyncio.to_thread(lambda: _covered(prefixes, _callers_clients()))
        if not force and await self._filtering.in_worker(self._might_be_dropped, clients):
            _refuse_to_cut_off(clients, "might cut off")
        answer = await self._remove("allow", prefixes)
        self._jailing.survey_soon()
        return answer

    def _might_be_dropped(self, clients: list[Span]) -> bool:
        ruleset, store = self._filtering.ruleset, self._filtering.lists.store
        settings, now = ruleset.settings, time.time()
        return (
            settings.policy == "drop"
            or any(rule.action == "drop" for rule in settings.rules)
            or bool(ruleset.signature_set and ruleset.signature_set.may_drop())
            or any(map(ruleset.blocks, clients))
            or any(e.list == "block" for client in clients for e in store.covering(client, now))
        )

    async def _remove(self, name: str, prefixes: list[Span]) -> Row:
        filtering = self._filtering
        removed = await filtering.in_worker(lambda: filtering.lists.remove(name, prefixes))
        lifted = await self._lift_bans(prefixes) if name == "block" else {}
        gone, warnings = {entry.prefix for entry in removed} | lifted.keys(), []
        missing = [prefix for prefix in prefixes if prefix not in gone]
        for prefix in [*missing, *gone][:_MOST_EXPLAINED]:
            rows = (await self._explain(prefix))["entries"]
            if row := next((row for row in rows if row["list"] == name), None):
                warnings.append(f"{prefix} stays on the {name} list: {views.origin(row)}")
        return {
            "entries": [*map(views.entry_row, removed), *chain(*lifted.values())],
            "missing": list(map(str, missing)),
            "warnings": warnings,
        }

    async def _lift_bans(self, prefixes: list[Span]) -> dict[Span, list[Row]]:
        """Those of jails and of flood detection."""
        bans = await self._jailing.unban(prefixes)
        pardoned = await self._flooding.ask(
            lambda guard: {p: guard.pardon(p) for p in prefixes}, dict[Span, list[Row]]()
        )
        rows = ((p, [*map(self._ban_row, bans.get(p, ())), *pardoned.get(p, ())]) for p in prefixes)
        return {prefix: lifted for prefix, lifted in rows if lifted}

    async def relearn(self) -> Row:
        await self._flooding.ask(FloodDetector.relearn, None)
        return {"relearning": True}

    async def lists(self, newest: int | None = None) -> list[Row]:
        filtering = self._filtering
        if newest is not None and not 0 < newest <= _MOST_AT_ONCE:
            raise BadInput(f"newest must be from 1 to {_MOST_AT_ONCE}")

        def read() -> list[Row]:
            store = filtering.lists.store
            if newest:
                return list(map(views.entry_row, store.newest(time.time(), newest)))
            added = map(views.entry_row, store.in_force(time.time()))
            return [*views.configured_rows(filtering.ruleset), *added]

        bans = await self._jailing.bans.in_force(newest)
        rows = await filtering.in_worker(lambda: [*read(), *map(self._ban_row, bans)])
        rows += await self._flooding.ask(lambda guard: guard.listed(newest), [])
        return sorted(rows, key=lambda row: row["added"], reverse=True)[:newest] if newest else rows

    async def rules(self) -> list[Row]:
        filtering = self._filtering

        def read() -> list[Row]:
            rules = filtering.ruleset.settings.rules
            counts = filtering.engine.rule_counts() if filtering.engine else []
            counted = zip(rules, counts or [(0, 0)] * len(rules), strict=True)
            return [
                {"number": number, "rule": rule.show(), "matched": matched, "dropped": dropped}
                for number, (rule, (matched, dropped)) in enumerate(counted, 1)
            ]

        return await filtering.in_worker(read)

    async def why(self, address: str) -> Row:
        try:
            target = parse_address(address)
        except ValueError as error:
            raise BadInput(str(error)) from error
        filtering = self._filtering
        signature_set = filtering.ruleset.signature_set
        vital = (await filtering.survey()).vital(filtering.ruleset.settings.never_ban)
        return await self._explain(target) | {
            "never_banned": next(
                (kind for span, kind in vital.items() if span.covers(target)), None
            ),
            "filtering": filtering.is_filtering(),
            "signatures_drop": bool(signature_set and signature_set.may_drop()),
        }

    async def _explain(self, target: Span) -> Row:
        filtering = self._filtering
        added = await filtering.in_worker(
            lambda: list(filtering.lists.store.covering(target, time.time()))
        )
        bans = await self._jailing.bans.covering(as_range(target))
        rows = [*map(views.entry_row, added), *map(self._ban_row, bans)]
        rows += await self._flooding.ask(lambda guard: guard.covering(target), [])
        return await asyncio.to_thread(views.explain, filtering.ruleset, target, rows)


def _entries(
    name: str,
    addresses: list[Any],
    duration: str | None,
    reason: str | None,
    automatic: bool = False,
) -> list[ListEntry]:
    length = FOREVER if duration is None else read_duration(duration)
    if not length:
        raise BadInput("a duration of 0 would end at once; for no end, write forever")
    if reason and len(reason) > _LONGEST_REASON:
        raise BadInput(f"the reason is over {_LONGEST_REASON} characters")
    reason = reason.encode(errors="backslashreplace").decode() if reason else None
    prefixes, now = _prefixes(addresses), time.time()
    expires = None if length == FOREVER else now + length / SECOND
    return [ListEntry(name, prefix, reason, automatic, now, expires) for prefix in prefixes]
