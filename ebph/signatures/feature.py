"""Signatures as a part of the daemon: their events, their counters and their status."""

import asyncio
import time
from collections import Counter
from typing import Any

from ebph._errors import Failure
from ebph.events.log import EventLog
from ebph.firewall.feature import Filtering
from ebph.firewall.rules import PROTOCOL_NAMES, SCTP, TCP, UDP
from ebph.signatures.bans import SignatureBans
from ebph.signatures.inspector import TOTALS, Finding, Inspector
from ebph.signatures.model import Signature
from ebph.signatures.tables import ALERT_BURST, ALERT_INTERVAL

Row = dict[str, Any]
_LOOK_SECONDS = 0.1
_EVENTS_A_LOOK = 50  # from the kernel, and as many from the workers


class Inspecting:
    def __init__(self, journal: EventLog, filtering: Filtering) -> None:
        self._journal = journal
        self._filtering = filtering
        self._bans = SignatureBans(filtering, journal)
        self._watcher: asyncio.Task[None] | None = None
        self._is_closing = False
        # The rest is for the firewall's worker.
        self._earlier_counts: dict[int, tuple[int, int]] = {}
        self._earlier_totals: Counter[str] = Counter()
        self._due: dict[int, int] = {}

    async def follow_settings(self) -> None:
        await self._look()
        if self._inspector and (not self._watcher or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())

    @property
    def _inspector(self) -> Inspector | None:
        engine = self._filtering.engine
        return engine.inspector if engine else None

    async def _watch(self) -> None:
        while self._inspector and not self._is_closing:
            await asyncio.sleep(_LOOK_SECONDS)
            await self._look()

    async def _look(self) -> None:
        try:
            await self._filtering.in_worker(self._read_findings)
            await self._bans.decide(self._inspector.signature_set if self._inspector else None)
        except (Failure, OSError) as error:
            self._journal.repeated_warning("signatures", f"Cannot follow signatures: {error}")

    def _read_findings(self) -> None:
        self._retire_replaced()
        if inspector := self._inspector:
            self._report(inspector, inspector.findings(_EVENTS_A_LOOK))

    def _retire_replaced(self) -> None:
        """A signature keeps its counts for as long as its sid stays."""
        engine = self._filtering.engine
        while engine and engine.replaced_inspectors:
            inspector = engine.replaced_inspectors.pop(0)
            try:
                self._report(inspector, inspector.retire(10 * _EVENTS_A_LOOK))
                counts, self._earlier_totals = self._counts(inspector), self._totals(inspector)
            finally:
                inspector.close()
            staying = engine.inspector.signature_set.numbers if engine.inspector else {}
            self._earlier_counts = {sid: each for sid, each in counts.items() if sid in staying}
            self._due = {sid: due for sid, due in self._due.items() if sid in staying}
        if not self._inspector:
            self._earlier_counts, self._earlier_totals, self._due = {}, Counter(), {}

    def _counts(self, inspector: Inspector) -> dict[int, tuple[int, int]]:
        counts = inspector.counts()
        for sid in counts.keys() & self._earlier_counts.keys():
            (matched, dropped), earlier = counts[sid], self._earlier_counts[sid]
            counts[sid] = (matched + earlier[0], dropped + earlier[1])
        return counts

    def _totals(self, inspector: Inspector) -> Counter[str]:
        return self._earlier_totals + inspector.totals()

    def _report(self, inspector: Inspector, findings: list[Finding]) -> None:
        settings, room = inspector.signature_set.settings, _EVENTS_A_LOOK
        for finding in findings:
            if finding.verdict == "ban" and settings.ban_time:
                self._bans.consider(finding, settings.dry_run)
            if finding.signature.is_in_kernel:
                self._write_event(finding, settings.dry_run)
            elif self._is_within_limit(finding.signature.sid):
                if (room := room - 1) >= 0:
                    self._write_event(finding, settings.dry_run)
                else:
                    self._earlier_totals["lost_alerts"] += 1
        while inspector.problems:
            self._journal.repeated_warning(*inspector.problems.popitem())

    def _is_within_limit(self, sid: int) -> bool:
        """As the kernel throttles its own."""
        now = time.monotonic_ns()
        due = max(self._due.get(sid, 0), now)
        if due > now + ALERT_INTERVAL * (ALERT_BURST - 1):
            return False
        self._due[sid] = due + ALERT_INTERVAL
        return True

    def _write_event(self, finding: Finding, dry_run: bool) -> None:
        signature, verdict, packet = finding
        has_ports = packet.proto in (TCP, UDP, SCTP) and not packet.is_later_fragment
        proto = PROTOCOL_NAMES.get(packet.proto, str(packet.proto))
        ends = ((packet.src, packet.sport), (packet.dst, packet.dport))
        path = " to ".join(f"{at} port {port}" if has_ports else at for at, port in ends)
        dropped = verdict == "drop" and not dry_run
        outcome = "dropped" if dropped else "would drop" if verdict == "drop" else "matched"
        name = f"Signature {signature.sid}" + f" ({signature.msg})" * bool(signature.msg)
        self._journal.event(
            "signature",
            f"{name} {outcome} {proto} from {path}",
            level="WARNING",
            **_describe(signature),
            severity="high" if signature.priority == 1 else "low",
            proto=proto,
            src=packet.src,
            sport=packet.sport if has_ports else None,
            dst=packet.dst,
            dport=packet.dport if has_ports else None,
            dropped=dropped,
        )

    async def status(self) -> Row | None:
        def read() -> Row | None:
            self._retire_replaced()
            if not (inspector := self._inspector):
                return None
            signature_set, totals = inspector.signature_set, self._totals(inspector)
            return {
                "signatures": len(signature_set.signatures),
                "skipped": len(signature_set.skipped),
                "dry_run": signature_set.settings.dry_run,
                "workers": [worker.pid for worker in inspector.workers],
                **{name: totals[name] for name in TOTALS},
                "lost_bans": totals["lost_bans"] + self._bans.lost,
            }

        return await self._filtering.in_worker(read) if self._inspector else None

    async def signatures(self, skipped: bool = False) -> list[Row]:
        """The API's method."""

        def read() -> list[Row]:
            self._retire_replaced()
            signature_set, inspector = self._filtering.ruleset.signature_set, self._inspector
            if not signature_set or skipped:
                return [each._asdict() for each in signature_set.skipped] if signature_set else []
            counts = self._counts(inspector) if inspector else {}
            return [
                _describe(each)
                | {"origin": each.origin, "in_kernel": each.is_in_kernel}
                | dict(zip(("matched", "dropped"), counts.get(each.sid, (0, 0)), strict=True))
                for each in signature_set.signatures
            ]

        return await self._filtering.in_worker(read)

    async def close(self) -> None:
        self._is_closing = True
        if self._watcher:
            await self._watcher


def _describe(signature: Signature) -> Row:
    names = ("sid", "rev", "msg", "action", "classtype", "priority")
    return {name: getattr(signature, name) for name in names}
