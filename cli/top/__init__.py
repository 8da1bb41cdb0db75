"""ebph-top: a live view of profiles, alerts and bans, with keys that act on them."""

import argparse
import sys

from ebph._errors import BadInput
from ebph._text import printable
from ebph._times import SECOND, read_duration

from .. import common
from . import terminal
from .app import App
from .feed import Feed

_KEYS = """Keys: Tab moves between lists, / filters, Enter or e explains, p shows the pairs,
a accepts, n normalizes, t tolerizes, u unblocks, and q goes back or quits."""
_SIZE_IN_A_PIPE = (100, 40)


def _show(arguments: common.Arguments) -> None:
    interval = read_duration(arguments.interval) / SECOND
    if not 0.1 <= interval <= 3600:
        raise BadInput("--interval must be from 100ms to 1h")
    feed = Feed(common.paths_of(arguments).root, interval)
    feed.refresh()
    if arguments.json:
        common.print_json(feed.snapshot.as_json())
    elif sys.stdin.isatty() and sys.stdout.isatty():
        feed.start()
        terminal.run(App(feed))
    else:
        for line in App(feed).lines(*_SIZE_IN_A_PIPE)[:-1]:
            if text := "".join(piece for piece, _ in line).rstrip():
                print(printable(text))


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebph-top", "Watch incidents, profiles and bans, and act on them. In a pipe it prints once."
    )
    parser.epilog = _KEYS
    parser.add_argument(
        "--interval", metavar="DURATION", default="1s", help="between updates (default: 1s)"
    )
    return parser


def main() -> None:
    common.run(build_parser(), _show)
