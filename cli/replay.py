"""ebph-replay."""

import contextlib
import io
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ebph._errors import BadInput, explain_os_error

from . import common
from .common import Arguments
from .lifecycle import require_root
from .progress import with_progress
from .tables import print_table

if TYPE_CHECKING:
    from ebph.firewall.replay import Verdict


@contextlib.contextmanager
def _opened(name: str) -> Iterator[io.BufferedReader]:
    try:
        file = cast(io.BufferedReader, sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    with file:
        yield file


def _packets(arguments: Arguments) -> None:
    from ebph.daemon import config
    from ebph.firewall.captures import read_capture
    from ebph.firewall.replay import Replay
    from ebph.firewall.ruleset import Settings

    paths = common.paths_of(arguments)
    given = arguments.config is not None
    settings = Settings.from_config(
        config.load(Path(arguments.config) if given else paths.config, required=given)
    )
    with _opened(arguments.file) as file:
        require_root()
        replay = Replay(settings, arguments.host, arguments.interface, paths.cache)
        common.warn(replay.warnings)
        totals: Counter[Verdict] = Counter()
        try:
            packets = with_progress(read_capture(file, arguments.file), file, "packets")
            for number, packet in enumerate(packets, 1):
                verdict = replay.judge(packet)
                totals[verdict] += 1
                if arguments.json:
                    rule = {"rule": verdict.rule} if verdict.rule else {}
                    fields = {"n": number, "verdict": verdict.verdict, "reason": verdict.reason}
                    print(json.dumps(fields | rule))
        finally:
            replay.close()
            if totals and not arguments.json:
                _summarise(totals)
    if not totals and not arguments.json:
        print("The capture holds no packet")
    elif arguments.host and not any(verdict.reason == "outgoing" for verdict in totals):
        common.warn(["no packet comes from a --host address"] * (settings.policy == "drop"))


def _summarise(totals: "Counter[Verdict]") -> None:
    rows = [
        [verdict, reason, rule, count, f"{count / totals.total():.1%}"]
        for (verdict, reason, rule), count in sorted(
            totals.items(), key=lambda item: (item[0].verdict, -item[1])
        )
    ]
    headers = ["VERDICT", "REASON", "RULE", "PACKETS", "SHARE"]
    print_table(headers, rows, numeric=headers[2:])
    dropped = sum(count for verdict, count in totals.items() if verdict.verdict == "drop")
    print(f"{dropped} of {totals.total()} packets would be dropped")


def main() -> None:
    parser = common.new_parser(
        "ebph-replay", "Run recorded input through ebpH's kernel programs. Changes nothing."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    does = "show what the firewall would do with the packets of a capture"
    packets = commands.add_parser("packets", help=does, description=f"{does.capitalize()}.")
    common.add_standard_flags(packets)
    packets.set_defaults(handler=_packets)
    packets.add_argument("file", metavar="FILE", help="pcap or pcapng, or - for standard input")
    packets.add_argument("--config", metavar="FILE", help="default: the daemon's")
    packets.add_argument(
        "--host",
        metavar="ADDR",
        action="append",
        default=[],
        help="packets from here are the host's own; ADDR/LEN also gives its network",
    )
    packets.add_argument(
        "--interface",
        metavar="NAME",
        help="where the packets arrive, for rules that name one (default: the first configured)",
    )
    common.run(parser, lambda arguments: arguments.handler(arguments))
