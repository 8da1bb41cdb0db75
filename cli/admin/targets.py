"""The flags that name a profile."""

import argparse

from .. import common

NAMES = ("pid", "key", "exe", "unit")


def add_flags(parser: argparse.ArgumentParser, required: bool = True) -> None:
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
