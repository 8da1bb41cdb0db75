"""ebph-admin floods, and the floods' part of status."""

from ebph._errors import Failure
from ebph.floods.results import Flood, FloodsStatus

from .. import common
from ..common import AddCommand, Arguments, Status, typed
from ..tables import print_table


def _summary(flood: Flood) -> str:
    port = "" if flood.port is None else f" port {flood.port}"
    rate = f"{flood.packets_per_second:,} packets/s"
    return f"{flood.vector} on {flood.victim}{port}, {flood.priority}, {rate}"


def status_rows(status: Status) -> dict[str, object]:
    if not (flood := typed(status, FloodsStatus).flood):
        return {}
    state = f"{len(flood.attacks)} under way, {flood.gray} sources gray, {flood.blocked} blocked"
    attacks = {f"Flood {n}": _summary(each) for n, each in enumerate(flood.attacks[:20], 1)}
    return {"Floods": state + " (dry run)" * flood.dry_run, **attacks}


def _show(arguments: Arguments) -> None:
    with common.client_for(arguments) as client:
        if arguments.relearn:
            client.relearn()
        status = client.status()
    if not (flood := typed(status, FloodsStatus).flood):
        raise Failure("flood detection is off; set flood.enabled and firewall.interfaces")
    common.answer(arguments, status["flood"], *common.aligned(status_rows(status)))
    if flood.baselines and not arguments.json:
        vectors = list(map(str.upper, flood.baselines[0].rates))
        rows = [
            [each.victim, "learned" if each.learned else "learning", *each.rates.values()]
            for each in flood.baselines
        ]
        print("\nUnasked packets a second, at their usual peak:")
        print_table(["VICTIM", "BASELINE", *vectors], rows, numeric=vectors)


def add_commands(add: AddCommand) -> None:
    add("floods", _show, "show the floods under way, and the baselines").add_argument(
        "--relearn", action="store_true", help="forget the baselines first"
    )
