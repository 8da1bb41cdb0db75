"""ebph-admin footprint, and the footprints' rows of the status."""

from ebph.footprints.results import FootprintsStatus, ServiceFootprint

from .. import common, footprint_page
from ..common import AddCommand, Arguments, Status, answer, call, typed


def _footprint(arguments: Arguments) -> None:
    raw = call(arguments, "service", "pid", "unit", "exe")
    answer(arguments, raw, *footprint_page.lines(typed(raw, ServiceFootprint)))


def state_lines(arguments: Arguments) -> list[str]:
    """Returns where the service stands that a command was aimed at, if it was aimed at one."""
    if arguments.service is None or arguments.json:
        return []
    with common.client_for(arguments) as client:
        service = typed(client.footprint(service=arguments.service), ServiceFootprint)
    return [f"{service.name}: {service.status}"]


def status_rows(status: Status) -> dict[str, object]:
    own = typed(status, FootprintsStatus)
    by_status = ", ".join(
        f"{count} {name}" for name, count in own.services_by_status.items() if count
    )
    if_any = {
        "Lost accesses": own.lost_accesses,
        "Lost checks": own.lost_checks,
        "Lost entries": own.lost_entries,
        "Lost services": own.lost_services,
        "Unguarded services": own.unguarded_services,
    }
    refusal = ", ".join(f"{action} {method}" for action, method in own.refusal.items())
    return {
        "Footprints": f"on, by {own.footprint_hooks}" if own.footprint_hooks else "off",
        "High accesses": refusal if set(own.refusal.values()) - {"report"} else "only reported",
        **({"Services": by_status} if by_status else {}),
        **{label: count for label, count in if_any.items() if count},
    }


def add_commands(add: AddCommand) -> None:
    parser = add("footprint", _footprint, "show what a service runs, opens and connects to")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--service", metavar="NAME", help="the service of this name, from ebph-ps -s"
    )
    target.add_argument("--pid", metavar="N", type=int, help="the service of this process")
    target.add_argument("--unit", metavar="NAME", help="the service of this systemd unit")
    target.add_argument(
        "--exe", metavar="PATH", type=common.program, help="the service of this program or script"
    )
