"""ebph-replay."""

import argparse
import contextlib
import io
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ebph._errors import BadInput, explain_os_error

from . import common, replay_log
from .common import Arguments
from .lifecycle import require_root
from .progress import with_progress
from .tables import print_table

if TYPE_CHECKING:
    from ebph.firewall.replay import Verdict

_HIGHEST_SCORE = 1024


@contextlib.contextmanager
def _opened(name: str) -> Iterator[io.BufferedReader]:
    try:
        file = cast(io.BufferedReader, sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    with file:
        yield file


def _read_config(arguments: Arguments) -> dict[str, Any]:
    from ebph.config import schema

    given = arguments.config is not None
    path = Path(arguments.config) if given else common.paths_of(arguments).config
    return schema.load(path, required=given)


def _syscalls(arguments: Arguments) -> None:
    from ebph.profiles.replay import TraceReplay
    from ebph.profiles.traces import read_traces

    if arguments.train == arguments.test == "-":
        raise BadInput("only one of --train and --test can be standard input")
    config, cache = _read_config(arguments), common.paths_of(arguments).cache
    with _opened(arguments.train) as training, _opened(arguments.test) as test:
        require_root()
        replay = TraceReplay(cache, config["profiles.ignore_calls"], config["profiles.high_score"])
        with contextlib.closing(replay):
            if not replay.train(
                with_progress(read_traces(training, arguments.train), training, "traces")
            ):
                raise BadInput(f"{arguments.train} holds no call to train on")
            judged = map(
                replay.judge, with_progress(read_traces(test, arguments.test), test, "traces")
            )
            if arguments.json:
                for judgement in judged:
                    print(json.dumps(judgement._asdict()))
                return
            rows = [
                [each.score, each.lfc, "high" if each.alarm else None, each.name] for each in judged
            ]
    print_table(["SCORE", "LFC", "ALARM", "NAME"], rows, numeric=("SCORE", "LFC"))
    threshold = (
        "" if replay.high_score > _HIGHEST_SCORE else f", at a score of {replay.high_score} or more"
    )
    print(f"{sum(bool(row[2]) for row in rows)} of {len(rows)} traces alarm{threshold}")


def _packets(arguments: Arguments) -> None:
    from ebph.firewall.captures import read_capture
    from ebph.firewall.replay import PacketReplay
    from ebph.firewall.ruleset import Settings

    paths, settings = common.paths_of(arguments), Settings.from_config(_read_config(arguments))
    with _opened(arguments.file) as file:
        require_root()
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # some counts are for each CPU
        replay = PacketReplay(settings, arguments.host, arguments.interface, paths.cache)
        common.warn(replay.warnings)
        totals: Counter[Verdict] = Counter()
        try:
            packets = with_progress(read_capture(file, arguments.file), file, "packets")
            for number, packet in enumerate(packets, 1):
                verdict = replay.judge(packet)
                totals[verdict._replace(sids=())] += 1
                if arguments.json:
                    optional = {"rule": verdict.rule, "sids": verdict.sids}
                    fields = {"n": number, "verdict": verdict.verdict, "reason": verdict.reason}
                    print(json.dumps(fields | {k: v for k, v in optional.items() if v}))
            common.warn(replay.losses())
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
        for (verdict, reason, rule, _), count in sorted(
            totals.items(), key=lambda item: (item[0].verdict, -item[1])
        )
    ]
    headers = ["VERDICT", "REASON", "RULE", "PACKETS", "SHARE"]
    print_table(headers, rows, numeric=headers[2:])
    dropped = sum(count for verdict, count in totals.items() if verdict.verdict != "pass")
    print(f"{dropped} of {totals.total()} packets would be dropped")


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebph-replay", "Run recorded input through ebpH's own code. Changes nothing."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, handler: Callable[[Arguments], None], does: str) -> Any:
        command = common.add_command(commands, name, handler, does)
        command.add_argument("--config", metavar="FILE", help="default: the daemon's")
        return command

    syscalls = add("syscalls", _syscalls, "train a profile on some traces, and judge others by it")
    for name in ("--train", "--test"):
        syscalls.add_argument(
            name,
            metavar="FILE",
            required=True,
            help="NAME<tab>CALL CALL... lines, or from strace -f",
        )
    packets = add("packets", _packets, "show what the firewall would do with a capture's packets")
    packets.add_argument("file", metavar="FILE", help="pcap or pcapng, or - for standard input")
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
    replay_log.add_flags(
        common.add_command(
            commands, "log", replay_log.replay, "show what a filter matches in a log"
        )
    )
    return parser


def main() -> None:
    common.run(build_parser(), lambda arguments: arguments.handler(arguments))
