"""The format in which a command passes events on: its flag's, or else `log.format`."""

import argparse
import contextlib
from typing import cast

from ebph._errors import Failure
from ebph._options import Options
from ebph.client import Client, Error
from ebph.events.settings import FORMATS, EventFormat

from . import common

_PATIENCE = 2  # seconds


def add_flag(parser: argparse.ArgumentParser, of_what: str) -> None:
    parser.add_argument("--format", choices=FORMATS, help=f"of {of_what} (default: log.format)")


def chosen(arguments: common.Arguments) -> EventFormat:
    """Only root can ask the daemon. For anyone else, and with no daemon, the file counts."""
    if arguments.format:
        return cast(EventFormat, arguments.format)
    paths = common.paths_of(arguments)
    with contextlib.suppress(Error), Client(paths.root, timeout=_PATIENCE) as client:
        return cast(EventFormat, client.get("log.format"))
    from ebph.daemon.features import read_config  # It imports every feature, which is slow.

    try:
        return cast(EventFormat, read_config(Options(paths))["log.format"])
    except Failure as error:
        common.warn([f"{error}; without --format, events are in ebpH's own"])
        return "ebph"
