"""The socket API's methods for lists and rules."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from ebph._addresses import Span, parse_address, parse_span
from ebph._errors import BadInput, Failure
from ebph._times import FOREVER, read_duration
from ebph.bans import ssh
from ebph.bans.enforcer import Enforcer
from ebph.bans.exemptions import Exemptions
from ebph.config.kinds import show_record
from ebph.feature import CALLER, Method, Strings
from ebph.firewall import views
from ebph.firewall.entries import ListEntry, expiry_after
from ebph.firewall.filtering import Filtering
from ebph.firewall.lists.plain import plain_entry
from ebph.firewall.results import (
    AddedEntries,
    AddressExplanation,
    CaptureAccess,
    CountedRule,
    Entry,
    FilteredLink,
    RemovedEntries,
)
from ebph.firewall.spans import SpanSet
from ebph.firewall.stages import EntrySource
from ebph.kernel.network.capture import map_ids

_LONGEST_REASON = 500
_MOST_AT_ONCE = 100_000
_MOST_EXPLAINED = 3
_MOST_WARNINGS = 20


def _prefixes_in(text: str) -> Iterable[Span]:
    entry = plain_entry(text, 0)
    return [Span._make(entry[:3])] if entry else parse_span(text).prefixes()


def _prefixes(addresses: list[str]) -> list[Span]:
    try:
        each = chain.from_iterable(map(_prefixes_in, addresses))
        prefixes = list(islice(each, _MOST_AT_ONCE + 1))
    except ValueError as error:
        raise BadInput(str(error)) from error
    if len(prefixes) > _MOST_AT_ONCE:
        raise BadInput(f"over {_MOST_AT_ONCE} prefixes at once; use firewall.block_files")
    return list(dict.fromkeys(prefixes))


def _callers_clients() -> set[Span]:
    """Returns the addresses from which the caller is logged in over SSH.

    The same user's other logins count too, since under tmux the environment may be stale.
    """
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
    """The API's methods for lists and rules.

    They read and change the lists on the firewall's thread, and ask the other entry sources too.
    """

    def __init__(
        self,
        filtering: Filtering,
        sources: Sequence[EntrySource],
        enforcer: Enforcer,
        exemptions: Exemptions,
    ) -> None:
        self._filtering = filtering
        self._sources = sources
        self._enforcer = enforcer
        self._exemptions = exemptions

    def methods(self) -> Iterator[Method]:
        for changing in (self.block, self.allow, self.unblock, self.disallow):
            yield Method(changing.__name__, changing, changes=True)
        for reading in (self.lists, self.rules, self.why, self.capture):
            yield Method(reading.__name__, reading)

    async def block(
        self,
        addresses: Strings,
        duration: str | None = None,
        reason: str | None = None,
        force: bool = False,
        automatic: bool = False,
    ) -> AddedEntries:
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
        addresses: Strings,
        duration: str | None = None,
        reason: str | None = None,
    ) -> AddedEntries:
        entries = await asyncio.to_thread(_entries, "allow", addresses, duration, reason)
        answer = await self._add(entries)
        self._exemptions.mark_stale()
        return answer

    async def _add(
        self, entries: list[ListEntry], warnings: list[str] | None = None
    ) -> AddedEntries:
        filtering = self._filtering
        rows = await filtering.background.run(
            lambda: [*map(views.describe, filtering.lists.add(entries))]
        )
        idle = (
            [] if filtering.is_filtering() else ["no interface is filtered; see ebph-admin status"]
        )
        return AddedEntries(rows, idle + (warnings or [])[:_MOST_WARNINGS])

    async def _allowed_among(self, prefixes: list[Span]) -> list[str]:
        return [
            f"{prefix} is on the allow list, which comes first"
            for prefix in prefixes[:_MOST_WARNINGS]
            if await self._enforcer.is_allowed(prefix)
        ]

    async def unblock(self, addresses: Strings) -> RemovedEntries:
        return await self._remove("block", await asyncio.to_thread(_prefixes, addresses))

    async def disallow(self, addresses: Strings, force: bool = False) -> RemovedEntries:
        prefixes = await asyncio.to_thread(_prefixes, addresses)
        clients = await asyncio.to_thread(lambda: _covered(prefixes, _callers_clients()))
        if not force and await self._filtering.background.run(self._might_be_dropped, clients):
            _refuse_to_cut_off(clients, "might cut off")
        answer = await self._remove("allow", prefixes)
        self._exemptions.mark_stale()
        return answer

    def _might_be_dropped(self, clients: list[Span]) -> bool:
        ruleset, store = self._filtering.ruleset, self._filtering.lists.store
        settings, now = ruleset.settings, time.time()
        return (
            settings.policy == "drop"
            or any(rule.action == "drop" for rule in settings.rules)
            or ruleset.stages_may_drop()
            or any(map(ruleset.blocks, clients))
            or any(e.list == "block" for client in clients for e in store.covering(client, now))
        )

    async def _remove(self, name: str, prefixes: list[Span]) -> RemovedEntries:
        filtering = self._filtering
        removed = await filtering.background.run(lambda: filtering.lists.remove(name, prefixes))
        lifted = await self._lift_bans(prefixes) if name == "block" else {}
        gone, warnings = {entry.prefix for entry in removed} | lifted.keys(), []
        missing = [prefix for prefix in prefixes if prefix not in gone]
        for prefix in [*missing, *gone][:_MOST_EXPLAINED]:
            entries = (await self._explain(prefix)).entries
            if entry := next((each for each in entries if each.list == name), None):
                warnings.append(f"{prefix} stays on the {name} list: {views.origin(entry)}")
        entries = [*map(views.describe, removed), *chain(*lifted.values())]
        return RemovedEntries(entries, list(map(str, missing)), warnings)

    async def _lift_bans(self, prefixes: list[Span]) -> dict[Span, list[Entry]]:
        by_source = [await source.lift(prefixes) for source in reversed(self._sources)]
        lifted = ((p, [entry for each in by_source for entry in each.get(p, ())]) for p in prefixes)
        return {prefix: entries for prefix, entries in lifted if entries}

    async def lists(self, newest: int | None = None) -> list[Entry]:
        filtering = self._filtering
        if newest is not None and not 0 < newest <= _MOST_AT_ONCE:
            raise BadInput(f"newest must be from 1 to {_MOST_AT_ONCE}")

        def read() -> list[Entry]:
            store = filtering.lists.store
            if newest:
                return list(map(views.describe, store.newest(time.time(), newest)))
            added = map(views.describe, store.in_force(time.time()))
            return [*views.configured_entries(filtering.ruleset), *added]

        entries = await filtering.background.run(read)
        for source in reversed(self._sources):
            entries += await source.listed(newest)
        if newest:
            entries.sort(key=lambda entry: entry.added or "", reverse=True)
        return entries[:newest]

    async def rules(self) -> list[CountedRule]:
        filtering = self._filtering

        def read() -> list[CountedRule]:
            rules = filtering.ruleset.settings.rules
            counts = filtering.engine.rule_counts() if filtering.engine else []
            counted = zip(rules, counts or [(0, 0)] * len(rules), strict=True)
            return [
                CountedRule(number, show_record(rule), *each)
                for number, (rule, each) in enumerate(counted, 1)
            ]

        return await filtering.background.run(read)

    async def capture(self) -> CaptureAccess:
        if not (engine := self._filtering.engine):
            raise Failure("the firewall is off; name an interface in firewall.interfaces")
        links = [FilteredLink(e.index, e.name, e.has_ethernet) for e in engine.attached.links]
        return CaptureAccess(map_ids(engine.maps.descriptors), links)

    async def why(self, address: str) -> AddressExplanation:
        try:
            target = parse_address(address)
        except ValueError as error:
            raise BadInput(str(error)) from error
        filtering = self._filtering
        vital = (await filtering.survey()).vital(filtering.ruleset.settings.never_ban)
        result = await self._explain(target)
        result.never_banned = next(
            (why for span, why in vital.items() if span.covers(target)), None
        )
        result.filtering = filtering.is_filtering()
        result.signatures_drop = filtering.ruleset.stages_may_drop()
        return result

    async def _explain(self, target: Span) -> AddressExplanation:
        filtering = self._filtering
        entries = await filtering.background.run(
            lambda: [*map(views.describe, filtering.lists.store.covering(target, time.time()))]
        )
        for source in reversed(self._sources):
            entries += await source.covering(target)
        return await asyncio.to_thread(views.explain, filtering.ruleset, target, entries)


def _entries(
    name: str,
    addresses: list[str],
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
    expires = expiry_after(now, length)
    return [ListEntry(name, prefix, reason, automatic, now, expires) for prefix in prefixes]
