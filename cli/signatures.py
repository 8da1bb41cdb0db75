"""ebph-admin signatures, and the signatures' part of status."""

import contextlib
from typing import Any

from ebph._errors import Failure
from ebph.client import Error

from . import common
from .common import Arguments
from .tables import print_table

Row = dict[str, Any]
_LOSSES = {
    "lost_copies": "Lost copies",
    "failed_checks": "Failed checks",
    "lost_alerts": "Lost alerts",
    "lost_bans": "Lost signature bans",
}


def status_rows(status: Row) -> Row:
    if not (chains := status.get("signatures")):
        return {}
    state = "{signatures} in force, {skipped} skipped; {selected} packets selected".format(**chains)
    rows = {"Signatures": state + " (dry run)" * chains["dry_run"]}
    if chains["workers"]:
        running = f"{sum(map(bool, chains['workers']))} of {len(chains['workers'])} running"
        rows["Signature workers"] = f"{running}; {chains['examined']} copies examined"
    if chains["long_packets"]:
        rows["Not inspected"] = "{bytes_past_limit} bytes of {long_packets} packets".format(
            **chains
        )
    return rows | {label: chains[key] for key, label in _LOSSES.items() if chains[key]}


def print_summary(arguments: Arguments) -> None:
    """Their files may have changed though no setting has."""
    with contextlib.suppress(Error), common.client_for(arguments) as client:
        if chains := client.status().get("signatures"):
            print("Signatures: {signatures} in force, {skipped} skipped".format(**chains))


def show(arguments: Arguments) -> None:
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
        cells = [[row["sid"], row["origin"], row["problem"]] for row in rows]
        print_table(["SID", "WHERE", "WHY"], cells, numeric=["SID"], wrap_last=True)
        return
    cells = [
        [
            row["sid"],
            row["action"],
            "kernel" if row["in_kernel"] else "worker",
            row["matched"],
            row["dropped"],
            row["msg"],
        ]
        for row in sorted(rows, key=lambda row: -row["matched"])
    ]
    headers = ["SID", "ACTION", "RUNS IN", "MATCHED", "DROPPED", "MESSAGE"]
    print_table(headers, cells, numeric=("SID", "MATCHED", "DROPPED"))
