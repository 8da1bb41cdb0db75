"""ebph-admin signatures, and the signatures' part of status."""

import contextlib

from ebph._errors import Failure
from ebph.client import Error
from ebph.signatures.results import CountedSignature, SignaturesStatus, Skipped

from .. import common
from ..common import AddCommand, Arguments, Status, typed
from ..tables import print_table


def status_rows(status: Status) -> dict[str, object]:
    if not (chains := typed(status, SignaturesStatus).signatures):
        return {}
    state = f"{chains.signatures} in force, {chains.skipped} skipped"
    state += f"; {chains.selected} packets selected" + " (dry run)" * chains.dry_run
    rows = {"Signatures": state}
    if chains.workers:
        running = f"{sum(map(bool, chains.workers))} of {len(chains.workers)} running"
        rows["Signature workers"] = f"{running}; {chains.examined} copies examined"
    if chains.inline:
        rows["Inline"] = f"{chains.inline} packets, {chains.lost_verdicts} without a verdict"
    if chains.long_packets:
        rows["Not inspected"] = f"{chains.bytes_past_limit} bytes of {chains.long_packets} packets"
    losses = {
        "Lost copies": chains.lost_copies,
        "Failed checks": chains.failed_checks,
        "Lost alerts": chains.lost_alerts,
        "Lost signature bans": chains.lost_bans,
        "Lost threshold counts": chains.lost_thresholds,
    }
    return {**rows, **{label: count for label, count in losses.items() if count}}


def print_summary(arguments: Arguments) -> None:
    """Prints how many signatures are in force, as their files may change though no setting has."""
    with contextlib.suppress(Error), common.client_for(arguments) as client:
        if chains := typed(client.status(), SignaturesStatus).signatures:
            print(f"Signatures: {chains.signatures} in force, {chains.skipped} skipped")


def _show(arguments: Arguments) -> None:
    with common.client_for(arguments) as client:
        rows = client.signatures(skipped=arguments.skipped)
        if (
            not rows
            and not arguments.json
            and not (client.signatures() or client.signatures(skipped=True))
        ):
            raise Failure("there are no signatures; name a file of rules in signatures.files")
    common.answer(arguments, rows)
    if arguments.json:
        return
    if arguments.skipped:
        cells: list[list[object]] = [
            [row.sid, row.origin, row.problem] for row in typed(rows, list[Skipped])
        ]
        print_table(["SID", "WHERE", "WHY"], cells, numeric=["SID"], wrap_last=True)
        return
    cells = [
        [
            row.sid,
            row.action,
            "kernel" if row.in_kernel else "worker",
            row.matched,
            row.dropped,
            row.msg,
        ]
        for row in sorted(typed(rows, list[CountedSignature]), key=lambda row: -row.matched)
    ]
    headers = ["SID", "ACTION", "RUNS IN", "MATCHED", "DROPPED", "MESSAGE"]
    print_table(headers, cells, numeric=("SID", "MATCHED", "DROPPED"))


def add_commands(add: AddCommand) -> None:
    add("signatures", _show, "show the signatures and their counters").add_argument(
        "--skipped", action="store_true", help="show the rules that are skipped, and why"
    )
