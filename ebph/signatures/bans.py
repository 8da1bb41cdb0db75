"""Asking for a ban of the sender of a packet that a worker has condemned."""

from collections.abc import Callable

from ebph.bans.events import BanDecision
from ebph.bans.owner import BanRequest, Bans, Terms
from ebph.signatures.inspector import Finding, Inspector

SOURCE = "signature"
# How long a decision on an address stands: while its packets drain, or to keep the log short.
_AFTER_A_BAN, _OTHERWISE = 2, 60


def ban_sender(bans: Bans, finding: Finding, in_force: Callable[[], Inspector | None]) -> None:
    sid, address = finding.signature.sid, finding.packet.src

    def terms() -> Terms | None:
        """Returns the ban's terms, or None if its signature or its setting went while it waited."""
        if not (inspector := in_force()) or sid not in inspector.signature_set.numbers:
            return None
        settings = inspector.signature_set.settings
        return Terms(settings.ban_time, settings.dry_run) if settings.ban_time else None

    if now := terms():
        decision = BanDecision(address=address, source=SOURCE, sid=sid)
        case = (address, now.dry_run)
        bans.request(
            BanRequest(decision, f"signature {sid}", terms, case, _AFTER_A_BAN, _OTHERWISE)
        )
