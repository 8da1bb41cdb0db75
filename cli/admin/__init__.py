"""ebph-admin, which controls the daemon.

Each feature has a module here, with its commands and its rows of the status.
"""

import argparse
import functools

from .. import common
from . import (
    capture,
    daemon,
    firewall,
    fleet,
    floods,
    footprints,
    host,
    jails,
    logs,
    profiles,
    settings,
    signatures,
    triage,
)

# In the order of the help and of the status.
_FEATURES = (triage, footprints, firewall, floods, signatures, jails, fleet)


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebph-admin", "Control the ebpH daemon, its profiles and its firewall."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    add = functools.partial(common.add_command, commands)
    daemon.add_commands(add, [feature.status_rows for feature in _FEATURES])
    profiles.add_switches(add)
    for module in (settings, profiles, *_FEATURES, capture, logs, host):
        module.add_commands(add)
    return parser


def main() -> None:
    common.run(build_parser(), lambda arguments: arguments.handler(arguments))
