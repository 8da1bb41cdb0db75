"""ebph-admin status, start, stop and restart."""

import functools
from collections.abc import Callable, Mapping, Sequence

from ebph.client import NotRunning
from ebph.daemon.results import DaemonStatus, LogsStatus
from ebph.jails.results import JailsStatus
from ebph.profiles.results import (
    ProfilesStatus,
)
from ebph.response.results import ResponseStatus

from .. import common, lifecycle, trouble
from ..common import AddCommand, Arguments, Status, aligned, answer, typed

_Rows = Callable[[Status], Mapping[str, object]]


def _host_rows(status: Status) -> dict[str, object]:
    daemon, profiles = typed(status, DaemonStatus), typed(status, ProfilesStatus)
    response, logs = typed(status, ResponseStatus), typed(status, LogsStatus)
    if_any = {
        "Evicted profiles": profiles.evicted,
        "Lost calls": profiles.lost_calls,
        "Lost threads": profiles.lost_threads,
        "Lost profiles": profiles.lost_profiles,
        "Lost pairs": profiles.lost_pairs,
        "Lost responses": profiles.lost_responses,
        "Lost repeats": logs.lost_repeats,
        "Lost log lines": logs.lost_log_lines,
        "Not forwarded": logs.lost_forwards,
        "Lost by subscribers": logs.lost_notifications,
    }
    return {
        "Daemon": f"ebphd {daemon.version}, PID {daemon.pid}",
        "Monitoring": "on" if profiles.monitoring else "off",
        "Scope": daemon.scope,
        "Calls seen": profiles.calls,
        "Processes": profiles.processes,
        "Threads": profiles.threads,
        "Profiles": profiles.profiles,
        "Lost events": profiles.lost_events,
        "Response": response.response,
        "Exec refusal": response.exec_refusal,
        "Held processes": response.held,
        **{label: count for label, count in if_any.items() if count},
    }


def _status(others: Sequence[_Rows], arguments: Arguments) -> None:
    try:
        with common.client_for(arguments) as client:
            status = client.status()
    except NotRunning:
        answer(arguments, {"running": False, "monitoring": False})
        raise
    if arguments.json:
        common.print_json(status)
        return
    rows = {label: value for each in (_host_rows, *others) for label, value in each(status).items()}
    answer(arguments, status, *aligned(rows))
    common.warn([*trouble.warnings(status), *typed(status, JailsStatus).jail_warnings])


def add_commands(add: AddCommand, status_rows: Sequence[_Rows]) -> None:
    add("status", functools.partial(_status, status_rows), "show what the daemon is doing")
    lifecycle.add_daemon_flags(add("start", lifecycle.start, "start the daemon"))
    add(
        "stop", lifecycle.stop, "save, stop the daemon, and remove all it put in the kernel"
    ).add_argument("--nosave", action="store_true", help="drop what a dead daemon left unsaved")
    lifecycle.add_daemon_flags(add("restart", lifecycle.restart, "restart it, with the same flags"))
