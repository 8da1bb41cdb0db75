"""ebph-admin logs, which shows past and new events.

It reads the files, so it needs no daemon, and only the group ebph.
"""

import argparse
import difflib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice, takewhile

from msgspec import to_builtins

from ebph._errors import BadInput, Failure
from ebph._paths import Paths
from ebph._text import decode, printable
from ebph._times import SECOND, parse_duration
from ebph.events.formats import formatted
from ebph.events.reader import EventReader
from ebph.events.types import SEVERITIES, LoggedEvent, is_severe_enough

from .. import common, digest, event_format, wording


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


def add_commands(add: common.AddCommand) -> None:
    parser = add("logs", _show, "show events")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("-f", "--follow", action="store_true", help="wait for more")
    form.add_argument(
        "--digest", action="store_true", help="one line for each high behaviour, and each service"
    )
    parser.add_argument("--since", metavar="WHEN", type=_moment, help="a duration ago, or a time")
    parser.add_argument("--until", metavar="WHEN", type=_moment, help="likewise")
    parser.add_argument("--type", action="append", help="only these, such as anomaly or ban")
    parser.add_argument("--severity", choices=SEVERITIES, help="only alerts of at least this")
    parser.add_argument(
        "--exe", metavar="PATH", type=common.program, help="only events of this program"
    )
    parser.add_argument("--key", metavar="K", help="only events of this profile")
    parser.add_argument("--unit", metavar="NAME", help="only events in this systemd unit")
    event_format.add_flag(parser, "JSON, which this implies")


def _filter(arguments: common.Arguments) -> Callable[[LoggedEvent], bool]:
    spellings = []
    if arguments.exe:
        real = os.path.realpath(arguments.exe)
        spellings = [arguments.exe, real, f"{real}/{os.path.basename(arguments.exe)}"]  # an applet
    exes = [decode(os.fsencode(exe)) for exe in spellings]
    units = [arguments.unit, f"{arguments.unit}.service"]

    def is_wanted(event: LoggedEvent) -> bool:
        is_timed = arguments.since or arguments.until
        moment = wording.parse_time(event["time"]).timestamp() if is_timed else 0
        return not (
            (arguments.since and moment < arguments.since)
            or (arguments.until and moment > arguments.until)
            or (
                arguments.severity
                and not is_severe_enough(event, arguments.severity, arguments.type)
            )
            or (exes and event.get("exe") not in exes and event.get("parent_exe") not in exes)
            or (arguments.key and event.get("key") != arguments.key)
            or (arguments.unit and event.get("unit") not in units)
            or (arguments.type and event["type"] not in arguments.type)
        )

    return is_wanted


def _warn_of_unknown(names: list[str]) -> None:
    from ebph.daemon.features import EVENTS  # It imports every feature, which is slow.
    from ebph.events.schema import name_of

    types = list(map(name_of, EVENTS))
    for name in set(names) - set(types):
        likely = difflib.get_close_matches(name, types, n=1, cutoff=0)[0]
        common.warn([f"no event has the type {name}; did you mean {likely}?"])


def _after_older_alerts(paths: Paths, events: Iterable[LoggedEvent]) -> Iterator[LoggedEvent]:
    """Yields the events, and before them the high alerts that their log no longer reaches."""
    rest = iter(events)
    for first in islice(rest, 1):
        kept = EventReader(paths.high_alerts, from_start=True).read()
        yield from takewhile(lambda each: each["time"] < first["time"], kept)  # noqa: B023
        yield first
    yield from rest


def _show(arguments: common.Arguments) -> None:
    path = common.paths_of(arguments).events
    try:
        reader = EventReader(path, from_start=True)
    except PermissionError as error:
        raise common.unreadable_events(path) from error
    if not arguments.follow and not path.exists():
        raise Failure(f"{path} does not exist; has ebphd run, without --nolog?")
    if arguments.type:
        _warn_of_unknown(arguments.type)
    every = filter(None, reader.follow()) if arguments.follow else reader.read()
    events = filter(_filter(arguments), _after_older_alerts(common.paths_of(arguments), every))
    if arguments.digest and arguments.format:
        raise BadInput("a digest has only ebpH's own format")
    if arguments.digest and arguments.json:
        for each in to_builtins(digest.digest(events)):
            common.print_json(each)
    elif arguments.json or arguments.format:
        format = event_format.chosen(arguments)
        for event in events:
            common.print_json(formatted(event, format))
    elif arguments.digest:
        digest.print_digest(digest.digest(events, is_brief=True))
    else:
        for event in events:
            print(printable(_as_text(event)), flush=arguments.follow)


def _as_text(event: LoggedEvent) -> str:
    fields = ("count", "lfc", "score") if event["type"] == "anomaly" else ()
    notes = [event.get("severity"), *(f"{field} {event.get(field)}" for field in fields)]
    if peer := event.get("peer"):
        notes.append(f"peer {peer['address'] if peer['certain'] else 'uncertain'}")
    summary = f"[{', '.join(map(str, notes))}] " if notes[0] else ""
    start = f"{wording.local_time(event['time'])} {event.get('id', '-')}"
    return f"{start} {summary}{event.get('message', event['type'])}"
