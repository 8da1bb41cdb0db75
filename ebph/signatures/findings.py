"""Turning the inspectors' findings into events and counts that outlast a reload."""

import time
from collections import Counter

from msgspec.structs import asdict

from ebph.events.log import EventLog
from ebph.firewall.rules import PROTOCOL_NAMES, SCTP, TCP, UDP
from ebph.signatures.events import SignatureMatched
from ebph.signatures.inspector import Finding, Inspector
from ebph.signatures.model import Signature
from ebph.signatures.results import SignatureName
from ebph.signatures.tables import ALERT_BURST, ALERT_INTERVAL

_EVENTS_A_LOOK = 50  # from the kernel, and as many from the workers


def name_of(signature: Signature) -> SignatureName:
    return SignatureName(*(getattr(signature, name) for name in SignatureName.__struct_fields__))


class Findings:
    """Writes the events of what inspectors find, and carries their counts across reloads.

    Only the firewall's thread may use it.
    """

    def __init__(self, events: EventLog) -> None:
        self._events = events
        self._earlier_counts: dict[int, tuple[int, int]] = {}
        self._earlier_totals: Counter[str] = Counter()
        self._due: dict[int, int] = {}
        self._condemned: list[Finding] = []

    def read(self, inspector: Inspector | None) -> list[Finding]:
        """Reports what is new. Returns the findings since the last time that ask for a ban."""
        if inspector:
            self._report(inspector, inspector.findings(_EVENTS_A_LOOK))
        condemned, self._condemned = self._condemned, []
        return condemned

    def retire(self, inspector: Inspector, successor: Inspector | None) -> None:
        """Reports an inspector's last findings and closes it. A sid that stays keeps its counts."""
        try:
            self._report(inspector, inspector.retire(10 * _EVENTS_A_LOOK))
            counts, totals = self.counts(inspector), self.totals(inspector)
        finally:
            inspector.close()
        staying = successor.signature_set.numbers if successor else {}
        self._earlier_totals = totals if successor else Counter()
        self._earlier_counts = {sid: each for sid, each in counts.items() if sid in staying}
        self._due = {sid: due for sid, due in self._due.items() if sid in staying}
        self._condemned = [each for each in self._condemned if each.signature.sid in staying]

    def note_unread(self, count: int) -> None:
        """Counts the matches of a chain that ran while no daemon did, whose rules are not known."""
        if count:
            self._earlier_totals["lost_alerts"] += count
            self._events.warning(f"{count} signature alerts were lost while no daemon ran")

    def counts(self, inspector: Inspector) -> dict[int, tuple[int, int]]:
        """Returns, by sid, how many packets matched and how many of those were dropped."""
        counts = inspector.counts()
        for sid in counts.keys() & self._earlier_counts.keys():
            (matched, dropped), earlier = counts[sid], self._earlier_counts[sid]
            counts[sid] = (matched + earlier[0], dropped + earlier[1])
        return counts

    def totals(self, inspector: Inspector) -> Counter[str]:
        return self._earlier_totals + inspector.totals()

    def _report(self, inspector: Inspector, findings: list[Finding]) -> None:
        settings, room = inspector.signature_set.settings, _EVENTS_A_LOOK
        for finding in findings:
            if finding.bans and settings.ban_time:
                self._condemned.append(finding)
            if finding.signature.is_in_kernel:
                self._write_event(finding, settings.dry_run)
            elif self._is_within_limit(finding.signature.sid):
                if (room := room - 1) >= 0:
                    self._write_event(finding, settings.dry_run)
                else:
                    self._earlier_totals["lost_alerts"] += 1
        while inspector.problems:
            self._events.repeated_warning(*inspector.problems.popitem())

    def _is_within_limit(self, sid: int) -> bool:
        """Throttles a worker's alerts as the kernel does its own."""
        now = time.monotonic_ns()
        due = max(self._due.get(sid, 0), now)
        if due > now + ALERT_INTERVAL * (ALERT_BURST - 1):
            return False
        self._due[sid] = due + ALERT_INTERVAL
        return True

    def _write_event(self, finding: Finding, dry_run: bool) -> None:
        signature, verdict, packet, _ = finding
        has_ports = packet.proto in (TCP, UDP, SCTP) and not packet.is_later_fragment
        event = SignatureMatched(
            **asdict(name_of(signature)),
            severity="high" if signature.priority == 1 else "low",
            proto=PROTOCOL_NAMES.get(packet.proto, str(packet.proto)),
            src=packet.src,
            sport=packet.sport if has_ports else None,
            dst=packet.dst,
            dport=packet.dport if has_ports else None,
            dropped=verdict == "drop" and not dry_run,
        )
        ends = ((packet.src, packet.sport), (packet.dst, packet.dport))
        path = " to ".join(f"{at} port {port}" if has_ports else at for at, port in ends)
        outcome = "dropped" if event.dropped else "would drop" if verdict == "drop" else "matched"
        name = f"Signature {signature.sid}" + f" ({signature.msg})" * bool(signature.msg)
        self._events.write(event, f"{name} {outcome} {event.proto} from {path}", "WARNING")
