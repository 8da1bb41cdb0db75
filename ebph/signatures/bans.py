"""Banning the senders of packets that a worker has condemned."""

import time
from typing import Any

from ebph._errors import Failure
from ebph.bans.owner import ban_entry, reason_to_spare, report_ban, report_withheld
from ebph.events.log import EventLog
from ebph.firewall.entries import ListEntry
from ebph.firewall.feature import Filtering
from ebph.signatures.inspector import Finding
from ebph.signatures.signature_set import SignatureSet

_MOST_WAITING = 1000
_AT_ONCE = 20
# How long a decision on an address stands: while its packets drain, or to keep the log short.
_AFTER_A_BAN, _OTHERWISE = 2, 60


class SignatureBans:
    def __init__(self, filtering: Filtering, journal: EventLog) -> None:
        self.lost = 0
        self._filtering = filtering
        self._journal = journal
        self._waiting: dict[str, int] = {}  # the sid, by address
        self._decided: dict[tuple[str, bool], float] = {}

    def consider(self, finding: Finding, dry_run: bool) -> None:
        """For the firewall's worker."""
        address = finding.packet.src
        if self._decided.get((address, dry_run), 0) > time.monotonic():
            return
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.setdefault(address, finding.signature.sid)
        elif address not in self._waiting:
            self.lost += 1

    def _take(self, signature_set: SignatureSet | None) -> dict[str, int]:
        """A ban that still waits goes with its signature, and with its setting."""
        banning = signature_set.numbers if signature_set and signature_set.settings.ban_time else {}
        self._waiting = {address: sid for address, sid in self._waiting.items() if sid in banning}
        now, dry_run = time.monotonic(), bool(signature_set and signature_set.settings.dry_run)
        self._decided = {case: end for case, end in self._decided.items() if end > now}
        batch = {address: self._waiting.pop(address) for address in [*self._waiting][:_AT_ONCE]}
        self._decided |= {(address, dry_run): now + _OTHERWISE for address in batch}
        return batch

    async def decide(self, signature_set: SignatureSet | None) -> None:
        batch = await self._filtering.in_worker(self._take, signature_set) if self._waiting else {}
        if not batch or not signature_set:
            return
        spared, settings = await self._filtering.spared_from_bans(), signature_set.settings
        for address, sid in batch.items():
            cause: dict[str, Any] = {"address": address, "source": "signature", "sid": sid}
            why = f"signature {sid}"
            entry = ban_entry(address, settings.ban_time, why)
            try:
                if reason := await reason_to_spare(self._filtering, spared, entry.prefix):
                    report_withheld(self._journal, cause, reason, spared=True)
                    continue
                if not settings.dry_run:
                    await self._filtering.in_worker(self._ban, entry)
            except (Failure, OSError) as error:
                report_withheld(self._journal, cause, str(error))
            else:
                report_ban(self._journal, cause, entry, settings.ban_time, settings.dry_run, why)

    def _ban(self, entry: ListEntry) -> None:
        self._filtering.lists.add([entry])
        self._decided[str(entry.prefix), False] = time.monotonic() + _AFTER_A_BAN
