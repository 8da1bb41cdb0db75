"""bpfbench: counts and times system calls, and compares two saved runs."""

import argparse
import sys
from pathlib import Path

from msgspec import to_builtins

from ebph._errors import BadInput, Failure, explain_os_error
from ebph._times import SECOND, read_duration
from ebph.client import Client, Error, NotRunning
from ebph.timing import runs
from ebph.timing.measurement import Measurement

from . import common
from .common import Arguments
from .lifecycle import parse_pid, require_root
from .tables import print_table

_DESCRIPTION = """Count and time system calls: those of a command, of a process, or with neither of
the whole host. Children are included."""
_SHORTEST_INTERVAL = 0.1


def _microseconds(nanoseconds: float | None, sign: str = "") -> str | None:
    return None if nanoseconds is None else f"{nanoseconds / 1000:{sign}.3f}"


def _warn_of_gaps(run: runs.Run, name: str = "this run") -> None:
    if run.lost:
        common.warn([f"{name} missed {run.lost} calls, for lack of room or through preemption"])
    if not run.complete:
        common.warn([f"{name} is a checkpoint of a run that had not ended"])


def _compare(arguments: Arguments) -> None:
    if arguments.command or arguments.save:
        raise BadInput("--compare only reads two saved runs; it takes no command and no --save")
    both = [runs.load(Path(name)) for name in arguments.compare]
    rows = runs.compare(*both)
    for run, name in zip(both, arguments.compare, strict=True):
        _warn_of_gaps(run, name)
    if arguments.json:
        common.print_json(to_builtins(rows))
        return

    def cells(row: runs.Comparison) -> list[object]:
        means = map(_microseconds, (row.base_ns, row.ebph_ns))
        percent = None if row.percent is None else f"{row.percent:+.1f}"
        count = min(row.base_count, row.ebph_count)
        return [row.call, count, *means, _microseconds(row.difference_ns, "+"), percent]

    headers = ["CALL", "COUNT", "BASE US", "WITH EBPH US", "DIFFERENCE", "PERCENT"]
    print_table(headers, list(map(cells, rows)), numeric=headers[1:])


def _show(run: runs.Run) -> None:
    rows = [
        [
            row.call,
            row.count,
            _microseconds(row.mean_ns),
            f"{row.total_ns / SECOND:.3f}",
        ]
        for row in run.calls
    ]
    headers = ["CALL", "COUNT", "MEAN US", "TOTAL S"]
    print_table(headers, rows, numeric=headers[1:])
    print(f"{sum(row.count for row in run.calls)} calls in {run.seconds:.1f} s")


def _reattach_ebphd(arguments: Arguments) -> bool:
    try:
        with Client(common.paths_of(arguments).root, timeout=10) as client:
            return bool(client.call("reattach")["monitoring"])
    except NotRunning:
        return False
    except Error as error:
        common.warn([f"the times leave out what ebphd adds: {error}"])
        return False


def _measure(arguments: Arguments) -> None:
    if arguments.pid and arguments.command:
        raise BadInput("give --pid or a command, not both")
    seconds = read_duration(arguments.duration) / SECOND
    interval = read_duration(arguments.checkpoint or "10m") / SECOND
    if not seconds or interval < _SHORTEST_INTERVAL:
        raise BadInput("--duration must be over 0, and --checkpoint at least 100ms")
    if arguments.checkpoint and not arguments.save:
        raise BadInput("--checkpoint needs --save, to say where")
    require_root()
    measurement = Measurement(
        common.paths_of(arguments).cache,
        arguments.pid,
        arguments.command,
        lambda: _reattach_ebphd(arguments),
    )

    def save(run: runs.Run) -> bool:
        try:
            if arguments.save:
                runs.save(run, Path(arguments.save))
        except OSError as error:
            common.warn([f"cannot save {explain_os_error(error)}"])
            return False
        return True

    def checkpoint() -> None:
        save(measurement.snapshot())

    if arguments.save:  # better to find out now than in a week
        runs.check_writable(Path(arguments.save))
    if sys.stderr.isatty() and not arguments.command:
        print("Counting; Ctrl-C ends it", file=sys.stderr)
    run = measurement.run(
        seconds, interval, checkpoint, sys.stderr.fileno() if arguments.json else None
    )
    saved = save(run)
    if arguments.json:
        common.print_json(to_builtins(run))
    else:
        _show(run)
    _warn_of_gaps(run)
    if not saved:
        raise Failure("the run is not saved")
    if run.exit_status:
        raise Failure(f"the command ended with status {run.exit_status}")


def _act(arguments: Arguments) -> None:
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    (_compare if arguments.compare else _measure)(arguments)


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser("bpfbench", _DESCRIPTION)
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--pid", metavar="N", type=parse_pid, help="a process that is running")
    subject.add_argument(
        "--compare", nargs=2, metavar=("BASE", "WITH_EBPH"), help="compare two saved runs"
    )
    parser.add_argument(
        "--duration",
        default="forever",
        help="such as 30s or 7d (default: until it ends, or Ctrl-C)",
    )
    parser.add_argument("--save", metavar="FILE", help="write the run here")
    parser.add_argument("--checkpoint", metavar="DURATION", help="save this often (default: 10m)")
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="run this")
    return parser


def main() -> None:
    common.run(build_parser(), _act)
