"""ebph-replay: runs recorded input through ebpH's own code.

Each subcommand's module is imported only when it runs, since each needs a different feature.
"""

import argparse

from .. import common
from ..common import Arguments, Handler


def _syscalls(arguments: Arguments) -> None:
    from .syscalls import replay_traces

    replay_traces(arguments)


def _packets(arguments: Arguments) -> None:
    from .packets import replay_packets

    replay_packets(arguments)


def _log(arguments: Arguments) -> None:
    from .log import replay_log

    replay_log(arguments)


def _add_log_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a log, perhaps packed, or - for standard input"
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--filter", metavar="NAME", help="such as sshd or 'sshd[mode=aggressive]'")
    what.add_argument("--regex", action="append", help="a pattern with <ADDR>; may be repeated")
    what.add_argument(
        "--field",
        action="append",
        metavar="NAME=PATTERN",
        help="what a field of a JSON log must be; repeat it, and put <ADDR> in one",
    )
    parser.add_argument("--fail2ban-dir", metavar="DIR", help="take the filter from here")


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebph-replay", "Run recorded input through ebpH's own code. Changes nothing."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, handler: Handler, does: str) -> argparse.ArgumentParser:
        command = common.add_command(commands, name, handler, does)
        command.add_argument("--config", metavar="FILE", help="default: the daemon's")
        return command

    syscalls = add(
        "syscalls",
        _syscalls,
        "train a profile on some traces, and judge others by it",
    )
    for name in ("--train", "--test"):
        syscalls.add_argument(
            name,
            metavar="FILE",
            required=True,
            nargs="+",
            action="extend",
            help="NAME<tab>CALL CALL... lines, or from strace -f or -ff; may be repeated",
        )
    packets = add(
        "packets",
        _packets,
        "show what the firewall would do with a capture's packets",
    )
    packets.add_argument("file", metavar="FILE", help="pcap or pcapng, or - for standard input")
    packets.add_argument(
        "--host",
        metavar="ADDR",
        action="append",
        default=[],
        help="packets from here are the host's own; ADDR/LEN also gives its network",
    )
    packets.add_argument(
        "--route",
        metavar="PREFIX=NAME",
        action="append",
        default=[],
        help="the host forwards these addresses to that interface; may be repeated",
    )
    packets.add_argument(
        "--interface",
        metavar="NAME",
        help="where the packets arrive, for rules that name one (default: the first configured)",
    )
    _add_log_flags(common.add_command(commands, "log", _log, "show what a filter matches in a log"))
    return parser


def main() -> None:
    common.run(build_parser(), lambda arguments: arguments.handler(arguments))
