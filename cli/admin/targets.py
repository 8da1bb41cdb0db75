"""The flags that name a profile or a service."""

import argparse

from .. import common

NAMES = ("pid", "key", "exe", "unit")
NAMES_WITH_SERVICE = (*NAMES, "service")


def add_flags(
    parser: argparse.ArgumentParser, required: bool = True, service: bool = False
) -> None:
    target = parser.add_mutually_exclusive_group(required=required)
    target.add_argument("--pid", metavar="N", type=int, help="the profile of this process")
    target.add_argument("--key", metavar="K", help="the profile with this key, from ebph-ps -p")
    target.add_argument(
        "--exe",
        metavar="PATH",
        type=common.program,
        help="the profiles of this program on the host",
    )
    target.add_argument("--unit", metavar="NAME", help="the profiles in use in this systemd unit")
    if service:
        does = "this service's footprint and all its programs, from ebph-ps -s"
        target.add_argument("--service", metavar="NAME", help=does)
