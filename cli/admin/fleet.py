"""ebph-admin fleet, and the flags that send other commands to the whole fleet."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import to_builtins

from ebph.events.types import SEVERITIES
from ebph.fleet.results import (
    AcceptedEverywhere,
    FleetHost,
    FleetIncident,
    FleetStatus,
    Published,
    Revoked,
)
from ebph.fleet.settings import parse_name, parse_server

from .. import common, wording
from ..common import AddCommand, Arguments, Status, answer, call, typed
from ..tables import print_table

_T = TypeVar("_T")
_MOST_HOSTS_NAMED = 3


def add_credentials_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--credentials", metavar="FILE", help="an administrator's, in place of fleet.credentials"
    )


def add_flags(command: argparse.ArgumentParser) -> None:
    """Adds --fleet and --credentials. Unless they are given, the daemon is sent neither."""
    command.add_argument("--fleet", action="store_true", default=None, help="on every host")
    add_credentials_flag(command)


def status_rows(status: Status) -> dict[str, object]:
    if not (fleet := typed(status, FleetStatus).fleet):
        return {}
    if_any = {
        "Published": ", ".join(fleet.published),
        "Fleet backlog": fleet.backlog,
        "Lost from the backlog": fleet.lost_fleet_backlog,
        "Fleet bans over a limit": fleet.lost_fleet_bans,
        "Malformed messages": fleet.lost_fleet_malformed,
        "Oversized messages": fleet.lost_fleet_oversized,
        "Messages too new": fleet.lost_fleet_newer,
    }
    return {
        "Fleet": f"{fleet.name}, {f'at {fleet.server}' if fleet.server else 'not connected'}",
        "Fleet bans": f"{fleet.bans:,} in force, {fleet.spared_bans:,} spared, {fleet.sent:,} sent",
        **{label: value for label, value in if_any.items() if value},
    }


def _init(arguments: Arguments) -> None:
    from ebph.fleet.provisioning import FleetFolder  # No other command needs its libraries.

    folder = arguments.folder or common.paths_of(arguments).root / "var/lib/ebpH-fleet"
    made = FleetFolder(folder, arguments.servers).provision(arguments.hosts, arguments.revoke)
    lines = [f"Made a new fleet in {folder}" if made.is_new else f"Updated the fleet in {folder}"]
    lines += [f"Server {url}: nats-server -c {file}" for url, file in made.servers.items()]
    lines += [f"Host {name}: {file}" for name, file in made.hosts.items()]
    lines.append(f"Administrator: {made.administrator}")
    if made.revoked:
        lines.append(f"Revoked: {', '.join(made.revoked)}. Give each server its new configuration.")
    if made.hosts:
        urls = ", ".join(f'"{url}"' for url in made.servers)
        lines.append(
            "Copy each host's file to it as /etc/ebpH/fleet.creds, and add to its ebph.yaml:"
        )
        lines.append(f"  fleet: {{servers: [{urls}], credentials: /etc/ebpH/fleet.creds}}")
    else:
        lines.append("To add a host, run this again with --host NAME.")
    answer(arguments, to_builtins(made), *lines)


def _hosts(arguments: Arguments) -> None:
    def cells(host: FleetHost) -> list[object]:
        notes = {"revoked": host.revoked, "not monitoring": not host.monitoring}
        notes["not filtering"] = not host.filtering
        notes[f"{host.unlisted_incidents} incidents unlisted"] = bool(host.unlisted_incidents)
        said = ", ".join(note for note, holds in notes.items() if holds)
        seen = wording.local_time(host.last_seen)
        return [host.name, host.state, seen, host.high_incidents, host.version, said or None]

    answer(arguments, raw := call(arguments))
    if not arguments.json:
        headers = ["NAME", "STATE", "LAST SEEN", "HIGH", "VERSION", "NOTES"]
        print_table(headers, list(map(cells, typed(raw, list[FleetHost]))), numeric=["HIGH"])


def _incidents(arguments: Arguments) -> None:
    def cells(row: FleetIncident) -> list[object]:
        names = list(dict.fromkeys([row.host, *(each.name for each in row.hosts)]))
        hosts = (
            ",".join(names) if len(names) <= _MOST_HOSTS_NAMED else f"{names[0]} +{len(names) - 1}"
        )
        last = wording.local_time(row.last, "%m-%d %H:%M")
        return [
            row.id,
            "accepted" if row.accepted else row.severity,
            last,
            row.count,
            hosts,
            row.title,
        ]

    raw = call(arguments, "severity")
    if arguments.json:
        common.print_json(raw)
    elif rows := typed(raw, list[FleetIncident]):
        headers = ["ID", "SEVERITY", "LAST", "COUNT", "HOSTS", "TITLE"]
        print_table(headers, list(map(cells, rows)), numeric=["COUNT"], wrap_last=True)
    else:
        print("No high incidents." if arguments.severity == "high" else "No incidents.")


def _publish(arguments: Arguments) -> None:
    raw = call(arguments, "service", "hosts", "withdraw", "credentials")
    result = typed(raw, Published)
    if arguments.withdraw:
        answer(arguments, raw, f"Withdrew {result.service}. Hosts keep what they have taken up.")
        return
    what = f"footprint entries: {result.entries}, profiles: {len(result.programs)}"
    answer(arguments, raw, f"Published {result.service} from {', '.join(result.hosts)} ({what})")
    common.warn(result.warnings)


def accept(arguments: Arguments) -> None:
    raw = call(arguments, "id", "undo", "fleet", "credentials")
    result = typed(raw, AcceptedEverywhere)
    line = f"Accepted {result.id} of {result.host} on every host"
    if result.undo:
        line = f"Took back {result.id} on every host, so none of this holds"
    undoing = ["To take that back, add --undo"] * (not result.undo)
    answer(arguments, raw, line, *(f"  {each}" for each in result.taught), *undoing)
    common.warn(result.warnings)


def _revoke(arguments: Arguments) -> None:
    raw = call(arguments, "host", "undo", "credentials")
    result = typed(raw, Revoked)
    lines = [
        f"Revoked the bans of {result.name} on every host; {result.bans:,} were in force here",
        f"To revoke its credential too: ebph-admin fleet init --revoke {result.name}",
    ]
    answer(
        arguments, raw, *(lines if result.revoked else [f"{result.name}'s new bans count again"])
    )


def _forget(arguments: Arguments) -> None:
    answer(arguments, call(arguments, "host", "credentials"), f"Forgot {arguments.host}")


def _checked(parse: Callable[[str], _T]) -> Callable[[str], list[_T]]:
    def parse_each(text: str) -> list[_T]:
        try:
            return [parse(each.strip()) for each in text.split(",")]
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_each


class _Extend(argparse.Action):
    """Joins values that are given as `a b`, as `a,b`, or by repeating the flag."""

    def __call__(
        self, _parser: object, namespace: Arguments, values: Any, _flag: object = None
    ) -> None:
        earlier = getattr(namespace, self.dest) or []
        setattr(namespace, self.dest, [*earlier, *(each for part in values for each in part)])


def add_commands(add: AddCommand) -> None:
    parser = add("fleet", lambda _: None, "share bans, training and incidents between hosts")
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add_action(name: str, handler: common.Handler, does: str) -> argparse.ArgumentParser:
        action = common.add_command(actions, name, handler, does)
        action.set_defaults(command=f"fleet_{name}")
        return action

    init = add_action("init", _init, "write the servers' configuration, and credentials")
    init.add_argument(
        "folder",
        metavar="DIR",
        type=Path,
        nargs="?",
        help="before the flags (default: /var/lib/ebpH-fleet)",
    )
    several = functools.partial(init.add_argument, nargs="+", action=_Extend, default=[])
    several(
        "--server",
        dest="servers",
        metavar="HOST[:PORT]",
        type=_checked(parse_server),
        help="as hosts reach it; one, or three or more (default: as before, or 127.0.0.1)",
    )
    names = _checked(parse_name)
    several("--host", dest="hosts", metavar="NAME", type=names, help="make its credential")
    several("--revoke", metavar="NAME", type=names, help="revoke its credential")
    add_action("hosts", _hosts, "list the hosts")
    lister = add_action("incidents", _incidents, "list the incidents of all hosts")
    lister.add_argument("--severity", choices=SEVERITIES, help="only those of at least this")
    publisher = add_action("publish", _publish, "offer every host a service's training")
    publisher.add_argument("--service", metavar="NAME", required=True, help="as in ebph-ps -s")
    publisher.add_argument(
        "--from",
        dest="hosts",
        metavar="HOST",
        nargs="+",
        action=_Extend,
        type=names,
        help="merge what these hosts have learned (default: this one)",
    )
    publisher.add_argument("--withdraw", action="store_true", help="offer it no longer")
    revoker = add_action("revoke", _revoke, "drop all bans of a host, and take no more of them")
    revoker.add_argument("--undo", action="store_true", help="take its new bans again")
    forgetter = add_action("forget", _forget, "remove a retired host from the lists")
    for action in (revoker, forgetter):
        action.add_argument("host", metavar="HOST")
    for action in (publisher, revoker, forgetter):
        add_credentials_flag(action)
