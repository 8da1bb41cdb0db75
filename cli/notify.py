"""ebph-notify: follows the events and tells a person."""

import argparse
import html
import json
import shlex
import shutil
import subprocess
import sys

from ratelimit import RateLimitException, limits

from ebph._errors import BadInput, Failure
from ebph._eventlog import Event, EventReader
from ebph._text import printable
from ebph._times import SECOND, parse_duration

from . import common
from .logs import is_severe_enough

_COMMAND_SECONDS = 30
_LONGEST_MESSAGE = 500


class Notifier:
    def __init__(self, command: list[str] | None, calls: int, period: float, echo: bool) -> None:
        self._command = command
        self._echo = echo
        self._held_back = 0
        self._latest: Event | None = None
        self._send = limits(calls=calls, period=period)(self._deliver)

    def offer(self, event: Event | None) -> None:
        """None only gives the latest event that was held back another chance."""
        if event:
            self._held_back += self._latest is not None
            self._latest = event
        if self._latest:
            try:
                self._send(self._latest, self._held_back)
            except RateLimitException:
                return
            self._latest, self._held_back = None, 0

    def _deliver(self, event: Event, held_back: int) -> None:
        title = printable(f"ebpH: {event['type'].replace('_', ' ')} ({event.get('severity')})")[
            :100
        ]
        body = printable(str(event.get("message", "")))
        if len(body) > _LONGEST_MESSAGE:
            body = body[:_LONGEST_MESSAGE].rpartition(" ")[0] + " ..."
        if held_back:
            body += f" ({held_back} more held back; see ebph-admin logs)"
        event |= {"held_back": held_back}
        if self._echo:
            common.print_json(event)
        if self._command:
            command = [*self._command, title, body]
        else:
            urgency = "critical" if event.get("severity") == "high" else "normal"
            # notify-send expands backslash escapes, and the desktop reads the body as markup.
            text = html.escape(body, quote=False).replace("\\", "\\\\")
            command = ["notify-send", "--app-name=ebpH", f"--urgency={urgency}", "--", title, text]
        try:
            subprocess.run(
                command,
                input=json.dumps(event).encode() + b"\n",
                timeout=_COMMAND_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            print(printable(f"ebph-notify: {error}"), file=sys.stderr)


def _period(text: str) -> float:
    try:
        return parse_duration(text) / SECOND
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _watch(arguments: common.Arguments) -> None:
    try:
        command = None if arguments.command is None else shlex.split(arguments.command)
    except ValueError as error:
        raise BadInput(f"--command: {error}") from error
    if arguments.limit < 1:
        raise BadInput("--limit must be at least 1")
    if command is None and not shutil.which("notify-send"):
        raise Failure("notify-send is missing; install libnotify-bin, or give --command")
    if command is not None and not (command and shutil.which(command[0])):
        raise BadInput(f"--command: cannot run {arguments.command!r}")
    path = common.paths_of(arguments).events
    notifier = Notifier(command, arguments.limit, arguments.period, arguments.json)
    try:
        reader = EventReader(path, from_start=False)
        print(printable(f"ebph-notify: following {path}"), file=sys.stderr, flush=True)
        for event in reader.follow():
            notifier.offer(event if event and is_severe_enough(event, arguments.severity) else None)
    except PermissionError as error:
        raise common.unreadable_events(path) from error


def main() -> None:
    parser = common.new_parser("ebph-notify", "Notify about ebpH's alerts as they come.")
    parser.add_argument(
        "--command",
        help="run this instead of notify-send, with no shell. It gets a title and a message as"
        " two more arguments, and the event as JSON on standard input",
    )
    parser.add_argument(
        "--severity", choices=["low", "high"], default="high", help="at least (default: high)"
    )
    parser.add_argument("--limit", type=int, default=5, help="notifications a period (default: 5)")
    parser.add_argument("--period", type=_period, default="1m", help="a duration (default: 1m)")
    common.run(parser, _watch)
