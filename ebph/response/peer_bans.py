"""Asking for a ban of the client behind an alert."""

from ebph.bans.events import BanDecision
from ebph.bans.owner import BanRequest, Bans, Quota, Terms
from ebph.events.types import LoggedEvent
from ebph.response.settings import ResponseSettings

_SAME_ATTACK = 5  # seconds in which one decision on an address and a burst stands


def ban_peer(bans: Bans, alert: LoggedEvent, settings: ResponseSettings) -> None:
    if not (settings.ban_peer and (peer := alert["peer"]) and (address := peer["address"])):
        return
    decision = BanDecision(
        address=address,
        source="peer",
        cause=alert["id"],
        key=alert["key"],
        comm=alert["comm"],
        exe=alert["exe"],
        burst=alert["burst"],
    )
    too_many = (
        f"{alert.get('service') or alert['comm']} has reached response.max_peer_bans; if every"
        " client makes it anomalous, the fault is its own"
    )
    request = BanRequest(
        decision,
        reason=f"the peer behind the event {alert['id']} in {alert['comm']}",
        terms=lambda: Terms(settings.ban_peer, settings.dry_run),
        case=(address, alert["burst"]),
        quiet_after_ban=_SAME_ATTACK,
        quiet_otherwise=_SAME_ATTACK,
        quota=Quota(alert.get("service") or alert["key"], settings.max_peer_bans, too_many),
    )
    if not bans.request(request):
        bans.reports.withheld(decision, "too many bans are waiting")
