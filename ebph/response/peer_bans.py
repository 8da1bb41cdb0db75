"""Banning the client behind an alert: where the monitor and the firewall meet."""

import asyncio
import time

from ebph._addresses import parse_address
from ebph._errors import Failure
from ebph.bans.owner import ban_entry, reason_to_spare, report_ban, report_withheld
from ebph.config.schema import Config
from ebph.events.log import EventLog
from ebph.events.reader import Event
from ebph.firewall.feature import Filtering

_MOST_WAITING = 1000
_SAME_ATTACK = 5  # seconds in which one decision on an address and a burst stands


class PeerBans:
    def __init__(self, filtering: Filtering, journal: EventLog) -> None:
        self._filtering = filtering
        self._journal = journal
        self._waiting: list[tuple[Event, Config]] = []
        self._decided: dict[tuple[str, str], float] = {}
        self._banned: dict[str, set[str]] = {}  # by profile
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False

    def consider(self, alert: Event, config: Config) -> None:
        """For a high alert whose peer is certain, in a thread that response applies to."""
        if self._is_closed or not config["response.ban_peer"]:
            return
        now, case = time.monotonic(), (alert["peer"]["address"], alert["burst"])
        if self._decided.get(case, 0) > now:
            return
        if len(self._waiting) >= _MOST_WAITING:
            self._withhold(alert, "too many bans are waiting")
            return
        self._decided[case] = now + _SAME_ATTACK
        self._waiting.append((alert, config))
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._waiting:
            self._decided = {c: end for c, end in self._decided.items() if end > time.monotonic()}
            batch, self._waiting = self._waiting, []
            try:
                spared = await self._filtering.spared_from_bans()
            except (Failure, OSError) as error:
                for alert, _ in batch:
                    self._withhold(alert, str(error))
                continue
            for alert, config in batch:
                address = parse_address(alert["peer"]["address"])
                if reason := await reason_to_spare(self._filtering, spared, address):
                    self._withhold(alert, reason, spared=True)
                else:
                    await self._ban(alert, config)

    def _others_banned(self, key: str, address: str) -> int:
        """For the firewall's worker. A ban that was lifted no longer counts."""
        store, now = self._filtering.lists.store, time.time()
        entries = (store.get("block", parse_address(each)) for each in self._banned.pop(key, ()))
        self._banned[key] = {str(e.prefix) for e in entries if e and e.is_in_force(now)}
        return len(self._banned[key] - {address})

    async def _ban(self, alert: Event, config: Config) -> None:
        duration, dry_run = config["response.ban_peer"], config["response.dry_run"]
        filtering, address = self._filtering, alert["peer"]["address"]
        reason = f"the peer behind the event {alert['id']} in {alert['comm']}"
        entry = ban_entry(address, duration, reason)
        try:
            if not dry_run and not filtering.is_filtering():
                raise Failure("no interface is filtered; set firewall.interfaces")
            others = await filtering.in_worker(self._others_banned, alert["key"], address)
            if others >= config["response.max_peer_bans"]:
                raise Failure(
                    f"{alert['comm']} has reached response.max_peer_bans; if every client makes it"
                    " anomalous, the fault is its own"
                )
            if not dry_run:
                (entry,) = await filtering.in_worker(lambda: filtering.lists.add([entry]))
                self._banned[alert["key"]].add(address)
        except (Failure, OSError) as error:
            self._withhold(alert, str(error))
            return
        report_ban(self._journal, _cause(alert), entry, duration, dry_run, reason)

    def _withhold(self, alert: Event, reason: str, spared: bool = False) -> None:
        report_withheld(self._journal, _cause(alert), reason, spared)

    async def close(self) -> None:
        self._is_closed = True
        if self._task:
            await self._task


def _cause(alert: Event) -> Event:
    copied = {field: alert[field] for field in ("key", "comm", "exe", "burst")}
    return {"address": alert["peer"]["address"], "source": "peer", "cause": alert["id"], **copied}
