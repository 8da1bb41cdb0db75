"""An administrator's commands to the whole fleet."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from ebph._addresses import parse_span
from ebph._errors import BadInput, Failure
from ebph.bans import keys
from ebph.bans.sharing import NewBan
from ebph.feature import Handlers
from ebph.firewall.results import AddedEntries, Entry, RemovedEntries
from ebph.fleet import acceptances, messages, offers, outbox, streams
from ebph.fleet.link import FleetLink, LinkDown, connected
from ebph.fleet.member import Member
from ebph.fleet.messages import (
    Answer,
    Offer,
    Question,
    Refusal,
    Revocation,
    SharedAcceptance,
    StandingOrder,
)
from ebph.fleet.orders import name_of
from ebph.fleet.outbox import BacklogItem
from ebph.fleet.results import AcceptedEverywhere, FleetHost, FleetIncident, Published, Revoked
from ebph.fleet.streams import HOSTS, INCIDENTS, ORDERS
from ebph.profiles.catalog import is_detecting

_ANSWER_SECONDS = 30
_RECEIPT_SECONDS = 1
# An order comes back through the servers and is then written to disk, which a busy host can delay.
_IN_FORCE_SECONDS = 10
_ASKED_AT_ONCE = 8
_NEEDS_ADMINISTRATOR = "only an administrator's credential can {}; give one with --credentials"


def _keys(addresses: Sequence[str]) -> list[bytes]:
    try:
        prefixes = (prefix for text in addresses for prefix in parse_span(text).prefixes())
        return list(dict.fromkeys(map(keys.of_prefix, prefixes)))
    except ValueError as error:
        raise BadInput(str(error)) from error


def _end_of(entry: Entry) -> float:
    return datetime.fromisoformat(entry.expires).timestamp() if entry.expires else math.inf


class FleetCommands:
    """Each takes the host's own credentials, unless it is given the file of an administrator's."""

    def __init__(self, member: Member, local: Handlers) -> None:
        self._member = member
        self._local = local
        self._reading = asyncio.Lock()  # A host has one reader of each stream.

    @contextlib.asynccontextmanager
    async def _as_administrator(self, file: Path | None, deed: str) -> AsyncIterator[FleetLink]:
        """Another credential has a link of its own, so that the daemon never keeps it."""
        access = await self._member.read_access(file)
        if not access.is_administrator:
            raise Failure(_NEEDS_ADMINISTRATOR.format(deed))
        if not file:
            yield await self._member.connection.required()
            return
        async with contextlib.AsyncExitStack() as cleanup:
            own = self._member.connection.link
            servers = sorted(access.servers, key=lambda each: not own or each != own.server)
            for server in servers:
                try:
                    link = await cleanup.enter_async_context(connected(access, server))
                    await link.ensure(ORDERS)
                    break
                except LinkDown:
                    if server == servers[-1]:
                        raise
            yield link

    async def hosts(self) -> list[FleetHost]:
        async with self._reading:
            link = await self._member.connection.required()
            return await self._member.presence.hosts(link, self._member.bans.is_revoked)

    async def incidents(self, severity: str) -> list[FleetIncident]:
        async with self._reading:
            link = await self._member.connection.required()
            return await self._member.incidents.of_all_hosts(link, severity)

    async def _send(self, items: list[BacklogItem], link: FleetLink | None) -> list[str]:
        """Sends the items over this link, or else by the backlog. Returns warnings."""
        member = self._member
        if link:
            for parcel in outbox.parcels_of(items, member.store.sender):
                await link.publish(streams.subject_of(parcel.kind, member.name), parcel.data)
            return []
        if not await member.outbox.put(items, len(items)):
            raise Failure("this is done here, but cannot be kept for the fleet; see ebph.log")
        if not member.connection.link:
            return ["the fleet is out of reach, so this waits in the backlog"]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECEIPT_SECONDS):
                await member.outbox.emptied()
        return []

    @contextlib.asynccontextmanager
    async def _sender(self, file: Path | None, deed: str) -> AsyncIterator[FleetLink | None]:
        async with self._as_administrator(file, deed) if file else contextlib.nullcontext() as link:
            yield link

    async def block(
        self, addresses: list[str], file: Path | None, **options: object
    ) -> AddedEntries:
        """With a host's credential, it counts among that host's bans, and has their limits."""
        is_order = bool(file) or (await self._member.read_access()).is_administrator
        is_order &= not options["automatic"]
        wanted = await asyncio.to_thread(_keys, addresses)
        if not is_order and (wide := [key for key in wanted if not outbox.host_may_ban(key)]):
            raise Failure(
                _NEEDS_ADMINISTRATOR.format(f"block {keys.as_text(wide[0])} on every host")
            )
        for server in self._member.bans.servers:
            if not set(keys.covering(keys.range_of(server))).isdisjoint(wanted):
                raise Failure(f"this blocks {server}, a server of the fleet, so nothing is changed")
        async with self._sender(file, "block") as link:
            result: AddedEntries = await self._local["block"](addresses, **options)
            blocked = _keys([str(entry.address) for entry in result.entries])
            # A host's ban never shortens its earlier one, but a person may mean to.
            is_correction = not is_order and not options["automatic"]
            items = [outbox.item_of_unban(key, "") for key in blocked] if is_correction else []
            now, ends = time.time(), list(map(_end_of, result.entries))
            for key, entry, end in zip(blocked, result.entries, ends, strict=True):
                items.append(
                    outbox.item_of_ban(NewBan(key, entry.reason or "", end), now, is_order)
                )
            if not is_order and max(ends) > now + streams.LONGEST_BAN:
                days = streams.LONGEST_BAN // 86400
                result.warnings.append(
                    f"with a host's credential, the others block it for {days} days"
                )
            if not is_order and self._member.is_revoked:
                result.warnings.append("this host is revoked, so no other takes its bans")
            result.warnings += await self._send(items, link)
            if is_order:
                await self._member.store.run(self._member.store.note_ordered, blocked, True)
        return result

    async def unblock(
        self, addresses: list[str], everywhere: bool, file: Path | None
    ) -> RemovedEntries:
        """Without `everywhere`, other hosts drop only what this one has asked of them."""
        member, is_able = self._member, bool(file)
        with contextlib.suppress(BadInput):  # A lost file must not keep anyone locked out.
            is_able = is_able or (await member.read_access()).is_administrator
        if everywhere and not is_able:
            raise Failure(_NEEDS_ADMINISTRATOR.format("end the bans of other hosts"))
        async with self._sender(file, "unblock") as link:
            result = await member.unblock_here(addresses)
            removed = _keys([str(entry.address) for entry in result.entries])
            if everywhere:
                result.warnings += [f"this host had no entry for {e}" for e in result.missing[:10]]
                ending, result.missing = list(dict.fromkeys([*_keys(addresses), *removed])), []
            else:
                ending = await member.store.run(
                    member.store.ordered_among, removed + _keys(result.missing)
                )
                others = {entry.origin for entry in result.entries if entry.origin}
                if others or (ending and not is_able):
                    result.warnings.append(
                        "other hosts may still block it; to end that, add --fleet"
                    )
            if ending and is_able:
                items = [
                    outbox.item_of_unban(key, is_order=True, anyones=everywhere) for key in ending
                ]
                result.warnings += await self._send(items, link)
                await member.store.run(member.store.note_ordered, ending, False)
        return result

    async def _ask(self, link: FleetLink, host: str, question: Question) -> Answer:
        if host == self._member.name:
            return await self._member.answer(question)
        subject = streams.subject_of("questions", host)
        answers = streams.subject_of(f"answers.{question.id}", host)
        data = await link.ask(subject, messages.encode(question), answers, _ANSWER_SECONDS)
        if not data:
            raise Failure(f"the host {host} does not answer; see ebph-admin fleet hosts")
        try:
            answer: Answer = messages.decode(data, Answer, ORDERS.largest)
        except messages.Unreadable as error:
            self._member.drops.note(answers, error)
            raise Failure(f"the answer of {host} cannot be read: {error}") from error
        if isinstance(answer, Refusal):
            raise Failure(f"on {host}: {answer.reason}")
        if not isinstance(answer, Offer if question.wants == "training" else SharedAcceptance):
            raise Failure(f"{host} has answered another question")
        return answer

    async def _order(self, link: FleetLink, order: StandingOrder) -> None:
        """Publishes the order in place of any earlier one, and waits until it is in force here."""
        subject, orders = f"ebph.orders.{name_of(order)}", self._member.orders
        earlier = orders.stamp_of(order)
        order.time = max(time.time(), earlier + 0.001)  # Another host's clock may be ahead.
        if len(data := messages.encode(order)) > ORDERS.largest:
            raise Failure(f"this takes {len(data) >> 10} KiB, and may take {ORDERS.largest >> 10}")
        replaced = await link.get(ORDERS, last_by_subj=subject)
        await link.publish(subject, data)
        if replaced:
            with contextlib.suppress(LinkDown):  # It only takes room.
                await link.delete(ORDERS, replaced)
        deadline = time.monotonic() + _IN_FORCE_SECONDS
        while orders.stamp_of(order) == earlier and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self._member.uptake.apply_all()

    async def publish(self, service: str, hosts: list[str], file: Path | None) -> Published:
        hosts, turns = (
            list(dict.fromkeys(hosts)) or [self._member.name],
            asyncio.Semaphore(_ASKED_AT_ONCE),
        )
        async with self._as_administrator(file, "publish training") as link:

            async def offer_of(host: str) -> Offer:
                async with turns:
                    answer = await self._ask(
                        link, host, Question(secrets.token_hex(8), "training", service)
                    )
                assert isinstance(answer, Offer)
                return answer

            found = await asyncio.gather(*map(offer_of, hosts))
            for host, each in zip(hosts, found, strict=True):
                if not each.service.matches(found[0].service):
                    raise Failure(f"{service} is not the same service on {host} as on {hosts[0]}")
            offer, footprint, records = await asyncio.to_thread(
                offers.merge, found, self._member.name
            )
            await self._order(link, offer)
        warnings = [
            f"the profile of {r.origin.exe} is still training"
            for r in records
            if not is_detecting(r)
        ]
        if footprint.status == "training":
            warnings.insert(
                0, "its footprint is still training, so a host that takes it up goes on learning"
            )
        programs = sorted({each.origin.exe for each in records})
        return Published(
            offer.service.name, hosts, footprint.status, len(footprint.entries), programs, warnings
        )

    async def withdraw(self, service: str, file: Path | None) -> Published:
        published = [offer for _, offer in self._member.orders.of_type(Offer) if offer.footprint]
        names = (service, f"{service}.service")
        found = [
            o for o in published if {o.service.name, o.service.name.rpartition("/")[2]} & {*names}
        ]
        if not found:
            raise Failure(f"nothing is published as {service}; see ebph-admin status")
        async with self._as_administrator(file, "withdraw training") as link:
            for offer in found:
                await self._order(link, Offer(offer.id, self._member.name, offer.service))
        return Published(found[0].service.name, [], None, 0, [], [])

    async def _host_of(self, id: str) -> str:
        """Returns the host with this incident. Any other id is taken for an event of this one."""
        if self._member.keeper.book.get(id):
            return self._member.name
        rows = await self.incidents("low")
        hosts = sorted({each.name for row in rows for each in row.hosts if each.id == id})
        if len(hosts) > 1:
            raise Failure(f"{' and '.join(hosts)} each claim the incident {id}, which cannot be")
        return hosts[0] if hosts else self._member.name

    async def accept(self, id: str, undo: bool, file: Path | None) -> AcceptedEverywhere:
        member = self._member
        async with self._as_administrator(file, "accept for the fleet") as link:
            earlier = next(
                (each for _, each in member.orders.of_type(SharedAcceptance) if each.id == id), None
            )
            if undo and (not earlier or earlier.undo):
                raise Failure(f"{id} is not accepted for the fleet")
            host = member.name if undo else await self._host_of(id)
            answer = (
                earlier
                if undo
                else await self._ask(link, host, Question(secrets.token_hex(8), "accept", id))
            )
            assert isinstance(answer, SharedAcceptance)
            order = msgspec.structs.replace(answer, id=id, origin=member.name, undo=undo)
            taught = list(acceptances.describe(order))
            await self._order(link, order)
        warnings = ["this only closes the incident; it teaches nothing"] * (not taught and not undo)
        return AcceptedEverywhere(id, host, undo, taught, warnings)

    async def revoke(self, host: str, undo: bool, file: Path | None) -> Revoked:
        member = self._member
        async with self._as_administrator(file, "revoke a host's bans") as link:
            count = await member.store.run(member.bans.table.count_of, host)
            is_revoked = member.bans.is_revoked(host)
            if undo and not is_revoked:
                raise Failure(f"{host} is not revoked")
            own = streams.subject_of("hosts", host)
            if not (count or is_revoked or await link.get(HOSTS, last_by_subj=own)):
                raise Failure(f"no host is known as {host}; see ebph-admin fleet hosts")
            await self._order(link, Revocation(host, member.name, undo))
        return Revoked(host, not undo, count)

    async def forget(self, host: str, file: Path | None) -> str:
        async with self._as_administrator(file, "forget a host") as link:
            if not (beat := await link.get(HOSTS, last_by_subj=streams.subject_of("hosts", host))):
                raise Failure(f"no host is known as {host}; see ebph-admin fleet hosts")
            own = streams.subject_of("incidents", host)
            if incidents := await link.get(INCIDENTS, last_by_subj=own):
                await link.delete(INCIDENTS, incidents)
            await link.delete(HOSTS, beat)
        return host
