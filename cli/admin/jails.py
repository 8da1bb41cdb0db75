"""ebph-admin jails, and the jails' part of status."""

from msgspec.structs import asdict

from ebph.jails.results import JailsStatus, JailStatus

from .. import common
from ..common import AddCommand, Arguments, Status, typed
from ..tables import print_table

_COUNTS = ("lines", "failures", "banned", "bans", "dropped")


def _state(jail: JailStatus) -> str:
    return "dry run" if jail.dry_run and jail.state == "running" else jail.state


def status_rows(status: Status) -> dict[str, object]:
    def summary(jail: JailStatus) -> str:
        lost = f", {jail.lost_bans} bans lost" if jail.lost_bans else ""
        return f"{_state(jail)}, {jail.failures} failures, {jail.banned} banned{lost}"

    part = typed(status, JailsStatus)
    rows: dict[str, object] = {f"Jail {jail.name}": summary(jail) for jail in part.jails}
    if reports := part.reports:
        shown = (
            f"{name} {count}"
            for name, count in asdict(reports).items()
            if count or name == "writers"
        )
        rows["Reports"] = ", ".join(shown).replace("_", " ")
    return rows


def _show(arguments: Arguments) -> None:
    with common.client_for(arguments) as client:
        status = client.status()
    if arguments.json:
        common.print_json(status["jails"])
        return
    part = typed(status, JailsStatus)
    headers = ["JAIL", "STATUS", *map(str.upper, _COUNTS), "PORTS", "SOURCES"]
    rows = [
        [
            *(jail.name, _state(jail), *(getattr(jail, name) for name in _COUNTS)),
            *(jail.ports or "all", " ".join(jail.sources) or None),
        ]
        for jail in part.jails
    ]
    print_table(headers, rows, numeric=headers[2:-2])
    common.warn([*part.jail_warnings, *part.unsupported])


def add_commands(add: AddCommand) -> None:
    add("jails", _show, "show the jails and their counters")
