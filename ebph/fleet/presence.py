"""Heartbeats, and noticing a host that has stopped sending them.

The stream keeps only each host's latest, so its oldest messages are those of the silent hosts. A
host therefore watches all the others with one question, however many there are.
"""

import asyncio
import time
from collections.abc import Callable

from ebph._times import rfc3339
from ebph.events.log import EventLog
from ebph.fleet import messages, streams
from ebph.fleet.drops import Drops
from ebph.fleet.events import HostBack, HostSilent
from ebph.fleet.link import FleetLink, StreamState
from ebph.fleet.messages import Heartbeat
from ebph.fleet.pulling import StoredMessage
from ebph.fleet.results import FleetHost
from ebph.fleet.store import FleetStore
from ebph.fleet.streams import HOSTS

BEATS_IN_A_SILENCE = 6
_LOOKS_A_BEAT = 200
_RETURNS_A_BEAT = 20
_MOST_SILENT = 20_000


class Presence:
    """Sends this host's heartbeat, and reports the hosts that fall silent or come back."""

    def __init__(
        self, store: FleetStore, events: EventLog, drops: Drops, describe: Callable[[], Heartbeat]
    ) -> None:
        self.has_twin = False
        self.is_stopping = False
        self._store = store
        self._events = events
        self._drops = drops
        self._describe = describe
        self._silent: dict[str, float] = {}  # each with the time of its last heartbeat
        self._late: dict[str, float] = {}  # each with the time at which it counts as silent
        self._looked_at = 0
        self._stream_made = ""
        self._joined = 0.0

    def load(self) -> None:
        self._silent = self._store.fact("silent", dict[str, float], {})
        self._joined = self._store.fact("joined", float, 0.0)

    def resume(self, state: StreamState) -> None:
        if state.created != self._stream_made:
            self._looked_at, self._stream_made = 0, state.created

    async def beat(self, link: FleetLink) -> None:
        heartbeat = self._describe()
        heartbeat.is_stopping = self.is_stopping
        await link.publish(
            streams.subject_of("hosts", link.access.name), messages.encode(heartbeat)
        )

    async def keep(self, link: FleetLink) -> None:
        began = time.monotonic()
        while True:
            await self.beat(link)
            patience, sent = self._describe().silent_after, time.monotonic()
            await asyncio.sleep(patience / BEATS_IN_A_SILENCE)
            if not (own := await self._latest(link, link.access.name)):
                continue
            self._check_name(own)
            # All times are the server's, so no host's clock can make it seem silent.
            now = own.time + time.monotonic() - sent
            if not self._joined:
                await self._store.run(self._store.note, "joined", own.time)
                self._joined = own.time
            earlier = dict(self._silent)
            # After an outage, the others need time to be heard again. And if this host was paused,
            # so may they all have been.
            if time.monotonic() - sent > patience / 2:
                began = time.monotonic()
            elif time.monotonic() - began >= patience:
                await self._find_silent(link, now, patience)
            await self._find_returned(link)
            if self._silent != earlier:
                await self._store.run(self._store.note, "silent", dict(self._silent))

    def _check_name(self, own: StoredMessage) -> None:
        heartbeat = self._drops.read(own, Heartbeat, HOSTS)
        self.has_twin = bool(heartbeat and heartbeat.sender != self._store.sender)
        if self.has_twin:
            message = "Another host of the fleet has this one's name; set fleet.name"
            self._events.repeated_warning("twin", message)

    @staticmethod
    async def _latest(link: FleetLink, name: str) -> StoredMessage | None:
        return await link.get(HOSTS, last_by_subj=streams.subject_of("hosts", name))

    async def _find_silent(self, link: FleetLink, now: float, patience: float) -> None:
        for _ in range(_LOOKS_A_BEAT):
            oldest = await link.get(HOSTS, seq=self._looked_at + 1, next_by_subj=HOSTS.subjects)
            if not oldest or now - oldest.time < patience:
                break
            self._judge(oldest, now, patience)
            self._looked_at = oldest.sequence
        for name in [name for name, due in self._late.items() if due <= now][:_LOOKS_A_BEAT]:
            latest = await self._latest(link, name)
            del self._late[name]
            if latest and now - latest.time >= patience:
                self._judge(latest, now, patience)

    def _judge(self, stored: StoredMessage, now: float, patience: float) -> None:
        name, heartbeat = (
            streams.name_in(stored.subject),
            self._drops.read(stored, Heartbeat, HOSTS),
        )
        is_old_news = stored.time < self._joined - patience or self._silent.get(name) == stored.time
        if not heartbeat or is_old_news or len(self._silent) >= _MOST_SILENT:
            return
        if now < (due := stored.time + heartbeat.silent_after):  # It beats more slowly than we do.
            self._late[name] = due
            return
        self._silent[name], since = stored.time, rfc3339(stored.time, "seconds")
        what = "stopped ebphd at" if heartbeat.is_stopping else "has been silent since"
        alert = HostSilent(name, since, heartbeat.is_stopping, "high")
        self._events.write(alert, f"The host {name} {what} {since}", "WARNING")

    async def _find_returned(self, link: FleetLink) -> None:
        for name in list(self._silent)[:_RETURNS_A_BEAT]:
            latest = await self._latest(link, name)
            last_seen = self._silent.pop(name)
            if latest and latest.time == last_seen:
                self._silent[name] = last_seen  # It goes to the back of the queue.
            elif latest:
                self._events.write(HostBack(name), f"The host {name} is back")

    async def hosts(self, link: FleetLink, is_revoked: Callable[[str], bool]) -> list[FleetHost]:
        await self.beat(link)  # Its time tells what the server's clock says.
        latest: dict[str, tuple[float, Heartbeat]] = {}
        async for batch in link.read(HOSTS):
            for stored in batch:
                if heartbeat := self._drops.read(stored, Heartbeat, HOSTS):
                    latest[streams.name_in(stored.subject)] = stored.time, heartbeat
        now = max((moment for moment, _ in latest.values()), default=0)
        return [
            FleetHost(
                name,
                rfc3339(moment),
                "stopped"
                if each.is_stopping
                else "silent"
                if now - moment > each.silent_after
                else "up",
                is_revoked(name),
                each.release,
                each.machine_id,
                each.monitoring,
                each.filtering,
                each.high_incidents,
                each.unlisted_incidents,
            )
            for name, (moment, each) in sorted(latest.items())
        ]
