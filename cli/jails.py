"""ebph-admin jails, and the jails' part of status."""

from typing import Any

from . import common
from .common import Arguments
from .tables import print_table

Row = dict[str, Any]
_COUNTS = ("lines", "failures", "banned", "bans", "dropped")


def _state(jail: Row) -> str:
    return "dry run" if jail["dry_run"] and jail["state"] == "running" else str(jail["state"])


def status_rows(status: Row) -> Row:
    def summary(jail: Row) -> str:
        lost = f", {jail['lost_bans']} bans lost" if jail["lost_bans"] else ""
        return f"{_state(jail)}, {jail['failures']} failures, {jail['banned']} banned{lost}"

    rows = {f"Jail {jail['name']}": summary(jail) for jail in status.get("jails", ())}
    if reports := status.get("reports"):
        shown = (f"{name} {count}" for name, count in reports.items() if count or name == "writers")
        rows["Reports"] = ", ".join(shown).replace("_", " ")
    return rows


def show(arguments: Arguments) -> None:
    with common.client_for(arguments) as client:
        status = client.status()
    if arguments.json:
        common.print_json(status["jails"])
        return
    headers = ["JAIL", "STATUS", *map(str.upper, _COUNTS), "PORTS", "SOURCES"]
    rows = [
        [
            *(jail["name"], _state(jail), *(jail[name] for name in _COUNTS)),
            *(jail["ports"] or "all", " ".join(jail["sources"]) or None),
        ]
        for jail in status["jails"]
    ]
    print_table(headers, rows, numeric=headers[2:-2])
    common.warn([*status["jail_warnings"], *status["unsupported"]])
