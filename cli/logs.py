"""ebph-admin logs. It reads the files, so it needs no daemon, and only the group ebph."""

import argparse
import os
import time
from datetime import datetime

from ebph._errors import Failure
from ebph._eventlog import Event, EventReader
from ebph._text import decode, printable
from ebph._times import SECOND, parse_duration

from . import common


def _moment(text: str) -> float:
    try:
        return time.time() - parse_duration(text) / SECOND
    except ValueError:
        try:
            return datetime.fromisoformat(text).timestamp()
        except (ValueError, OverflowError):
            problem = (
                f"{text!r} is neither a duration such as 2h nor a time such as 2026-03-01T14:00"
            )
            raise argparse.ArgumentTypeError(problem) from None


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="wait for more")
    parser.add_argument("--since", metavar="WHEN", type=_moment, help="a duration ago, or a time")
    parser.add_argument("--severity", choices=["low", "high"], help="only alerts of at least this")
    parser.add_argument(
        "--exe", metavar="PATH", type=common.program, help="only events of this program"
    )


def is_severe_enough(event: Event, least: str) -> bool:
    return event.get("severity") in ("high", least)


def _time_of(event: Event) -> datetime:
    try:
        return datetime.fromisoformat(event["time"]).astimezone()
    except (ValueError, OverflowError):
        return datetime.fromtimestamp(0).astimezone()


def show(arguments: common.Arguments) -> None:
    path = common.paths_of(arguments).events
    spellings = [arguments.exe, os.path.realpath(arguments.exe)] if arguments.exe else []
    exes = [decode(os.fsencode(exe)) for exe in spellings]
    try:
        reader = EventReader(path, from_start=True)
    except PermissionError as error:
        raise common.unreadable_events(path) from error
    if not arguments.follow and not path.exists():
        raise Failure(f"{path} does not exist; has ebphd run, without --nolog?")
    for event in reader.follow() if arguments.follow else reader.read():
        if (
            event is None
            or (arguments.since and _time_of(event).timestamp() < arguments.since)
            or (arguments.severity and not is_severe_enough(event, arguments.severity))
            or (exes and event.get("exe") not in exes and event.get("parent_exe") not in exes)
        ):
            continue
        if arguments.json:
            common.print_json(event)
        else:
            print(printable(_as_text(event)), flush=arguments.follow)


def _as_text(event: Event) -> str:
    fields = ("count", "lfc", "score") if event["type"] == "anomaly" else ()
    notes = [event.get("severity"), *(f"{field} {event.get(field)}" for field in fields)]
    summary = f"[{', '.join(map(str, notes))}] " if notes[0] else ""
    return f"{_time_of(event):%Y-%m-%d %H:%M:%S} {summary}{event.get('message', event['type'])}"
