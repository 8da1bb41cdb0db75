"""The warnings that a command adds when the host is not protected as the settings say."""

import contextlib

from ebph.client import Error
from ebph.daemon.results import DaemonStatus, LogsStatus
from ebph.firewall.results import FirewallStatus
from ebph.fleet.results import FleetStatus

from . import common
from .common import Arguments, Status, typed
from .wording import time_until


def warnings(status: Status) -> list[str]:
    daemon, found = typed(status, DaemonStatus), typed(status, FirewallStatus).firewall.warnings
    if daemon.confirm_by:
        when = time_until(daemon.confirm_by)
        found.append(f"the settings roll back {when}; run ebph-admin confirm")
    if daemon.rolled_back:
        found.append(
            "the settings in the file were never confirmed, so the earlier ones are in force"
        )
    fleet = typed(status, FleetStatus).fleet
    found += fleet.warnings if fleet else []
    return [*found, *typed(status, LogsStatus).host_warnings]


def warn(arguments: Arguments) -> None:
    with contextlib.suppress(Error), common.client_for(arguments) as client:
        common.warn(warnings(client.status()))
