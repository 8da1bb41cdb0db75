"""ebph-ps: lists processes, profiles or services."""

import argparse
from collections.abc import Sequence
from datetime import datetime

from ebph.footprints.results import ServiceRow
from ebph.profiles.results import Process, Profile

from . import common
from .tables import print_table

_NUMERIC = {"PID", "TID", "COUNT", "LAST_MOD", "ANOMALIES", "LFC"}
_PROFILE_COLUMNS = {
    "COMM": "comm",
    "STATUS": "status",
    "COUNT": "train_count",
    "LAST_MOD": "last_mod_count",
    "ANOMALIES": "anomalies",
    "NORMAL TIME": "normal_time",
}
_TIME_FORMATS = {"normal_time": "%Y-%m-%d %H:%M", "held_until": "%H:%M:%S"}
_SHORT_CONTAINER_ID = 12


def _cell(row: Profile, field: str) -> object:
    value = getattr(row, field)
    if value and field in _TIME_FORMATS:
        return datetime.fromisoformat(value).astimezone().strftime(_TIME_FORMATS[field])
    return value[:_SHORT_CONTAINER_ID] if value and field == "container" else value


def _columns(arguments: common.Arguments, rows: Sequence[Profile]) -> dict[str, str]:
    if arguments.profiles:
        extra = {"ROOT": "root", "UNIT": "own_unit", "EXE": "exe"}
        return {"KEY": "key"} | _PROFILE_COLUMNS | (extra if arguments.wide else {})
    columns = {"PID": "pid"} | ({"TID": "tid"} if arguments.threads else {}) | _PROFILE_COLUMNS
    if any(isinstance(row, Process) and row.held_until for row in rows):
        columns["HELD UNTIL"] = "held_until"
    if arguments.wide:
        columns |= {name.upper(): name for name in ("lfc", "mode", "unit", "container", "cgroup")}
    return columns


def _list_services(arguments: common.Arguments) -> None:
    with common.client_for(arguments) as ebph:
        raw = ebph.services()
    if arguments.json:
        common.print_json(raw)
        return
    numeric = ["LEARNED", "KNOWN", "ACCESSES", "HIGH", "LOST", "PROCESSES"]
    rows = [
        [
            s.status,
            f"{int(s.progress * 100)}%",
            s.entries,
            s.accesses,
            s.alerts,
            s.lost,
            len(s.pids),
            s.kind,
            s.name,
        ]
        for s in common.typed(raw, list[ServiceRow])
    ]
    print_table(["STATUS", *numeric, "KIND", "SERVICE"], rows, numeric)


def _list(arguments: common.Arguments) -> None:
    if arguments.services:
        _list_services(arguments)
        return
    with common.client_for(arguments) as ebph:
        raw = ebph.profiles() if arguments.profiles else ebph.processes(threads=arguments.threads)
    if arguments.json:
        common.print_json(raw)
        return
    rows = (
        common.typed(raw, list[Profile]) if arguments.profiles else common.typed(raw, list[Process])
    )
    columns = _columns(arguments, rows)
    cells = [[_cell(row, field) for field in columns.values()] for row in rows]
    print_table(list(columns), cells, _NUMERIC)


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebph-ps", "List the processes that ebpH watches, its profiles or its services."
    )
    view = parser.add_mutually_exclusive_group()
    view.add_argument("-t", "--threads", action="store_true", help="list threads")
    view.add_argument("-p", "--profiles", action="store_true", help="list profiles")
    view.add_argument("-s", "--services", action="store_true", help="list services")
    parser.add_argument(
        "-w", "--wide", action="store_true", help="add the unit and container, or with -p the path"
    )
    return parser


def main() -> None:
    common.run(build_parser(), _list)
