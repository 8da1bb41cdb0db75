"""ebph-notify: follows the events and tells a person."""

import argparse
import functools
import html
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator

from ratelimit import RateLimitException, limits

from ebph._errors import BadInput, Failure
from ebph._text import printable
from ebph._times import SECOND, parse_duration
from ebph.events.reader import EventReader
from ebph.events.types import SEVERITIES, LoggedEvent, is_severe_enough

from . import common, event_format
from .webhook import Webhook

_COMMAND_SECONDS = 30
_LONGEST_MESSAGE = 500
_MOST_RETRIES = 10
Channel = Callable[[LoggedEvent, str, str], None]  # takes the event, a title and a message


class Notifier:
    """Sends events to the channels at a limited rate, and counts those that it holds back."""

    def __init__(self, channels: list[Channel], calls: int, period: float, echo: bool) -> None:
        self._channels = channels
        self._echo = echo
        self._held_back = 0
        self._latest: LoggedEvent | None = None
        self._send = limits(calls=calls, period=period)(self._deliver)

    def offer(self, event: LoggedEvent | None) -> None:
        """Sends the event if the limit allows, and otherwise holds it back.

        None only gives the latest event that was held back another chance.
        """
        if event:
            self._held_back += self._latest is not None
            self._latest = event
        if self._latest:
            try:
                self._send(self._latest, self._held_back)
            except RateLimitException:
                return
            self._latest, self._held_back = None, 0

    def _deliver(self, event: LoggedEvent, held_back: int) -> None:
        kind = f"incident {event['incident']}" if "title" in event else event["type"]
        title = printable(f"ebpH: {kind.replace('_', ' ')} ({event.get('severity')})")[:100]
        body = printable(str(event.get("title") or event.get("message", "")))
        if len(body) > _LONGEST_MESSAGE:
            body = body[:_LONGEST_MESSAGE].rpartition(" ")[0] + " ..."
        if held_back:
            body += f" ({held_back} more held back; see ebph-admin incidents)"
        event |= {"held_back": held_back}
        if self._echo:
            common.print_json(event)
        for channel in self._channels:
            try:
                channel(event, title, body)
            except (Failure, OSError, subprocess.SubprocessError) as error:
                print(printable(f"ebph-notify: {error}"), file=sys.stderr)


def _one_for_each_incident(events: Iterable[LoggedEvent | None]) -> Iterator[LoggedEvent | None]:
    """Yields each alert that opens or raises an incident, with its title, and None for the rest."""
    titles: dict[str, str] = {}
    for event in events:
        if event and event["type"] == "incident":
            titles[event.get("alert", "")] = event.get("title", "")
        elif event and event.get("id") in titles:
            yield event | {"title": titles.pop(event["id"])}
        else:
            # An older daemon's alerts are in no incident.
            yield None if event and "incident" in event else event


def _run(command: list[str], event: LoggedEvent, title: str, body: str) -> None:
    content = json.dumps(event).encode() + b"\n"
    subprocess.run([*command, title, body], input=content, timeout=_COMMAND_SECONDS, check=True)


def _on_desktop(event: LoggedEvent, title: str, body: str) -> None:
    urgency = "critical" if event.get("severity") == "high" else "normal"
    # notify-send expands backslash escapes, and the desktop reads the body as markup.
    text = html.escape(body, quote=False).replace("\\", "\\\\")
    _run(["notify-send", "--app-name=ebpH", f"--urgency={urgency}", "--"], event, title, text)


def _period(text: str) -> float:
    try:
        return parse_duration(text) / SECOND
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _channels(arguments: common.Arguments) -> list[Channel]:
    channels: list[Channel] = []
    if arguments.command is not None:
        try:
            command = shlex.split(arguments.command)
        except ValueError as error:
            raise BadInput(f"--command: {error}") from error
        if not (command and shutil.which(command[0])):
            raise BadInput(f"--command: cannot run {arguments.command!r}")
        channels.append(functools.partial(_run, command))
    url = os.environ.get("EBPH_WEBHOOK") or None if arguments.webhook is None else arguments.webhook
    if url is not None:
        if not 0 < arguments.timeout <= 3600 or not 0 <= arguments.retries <= _MOST_RETRIES:
            raise BadInput(f"--timeout must be from 1ms to 1h, and --retries 0 to {_MOST_RETRIES}")
        format = event_format.chosen(arguments)
        channels.append(Webhook(url, arguments.timeout, arguments.retries, format).post)
    if not channels and not shutil.which("notify-send"):
        raise Failure(
            "notify-send is missing; install libnotify-bin, or give --command or --webhook"
        )
    return channels or [_on_desktop]


def _watch(arguments: common.Arguments) -> None:
    if arguments.limit < 1:
        raise BadInput("--limit must be at least 1")
    path = common.paths_of(arguments).events
    notifier = Notifier(_channels(arguments), arguments.limit, arguments.period, arguments.json)
    try:
        reader = EventReader(path, from_start=False)
        print(printable(f"ebph-notify: following {path}"), file=sys.stderr, flush=True)
        for event in _one_for_each_incident(reader.follow()):
            notifier.offer(event if event and is_severe_enough(event, arguments.severity) else None)
    except PermissionError as error:
        raise common.unreadable_events(path) from error


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser("ebph-notify", "Notify about each of ebpH's incidents as it opens.")
    parser.add_argument(
        "--command",
        help="run this instead of notify-send, with no shell. It gets a title and a message as"
        " two more arguments, and the incident's first alert as JSON on standard input",
    )
    parser.add_argument(
        "--webhook", metavar="URL", help="post that alert as JSON instead (default: $EBPH_WEBHOOK)"
    )
    event_format.add_flag(parser, "what the webhook gets")
    parser.add_argument("--timeout", type=_period, default="10s", help="of one post (default: 10s)")
    parser.add_argument("--retries", type=int, default=3, help="of a post that failed (default: 3)")
    parser.add_argument(
        "--severity", choices=SEVERITIES, default="high", help="at least (default: high)"
    )
    parser.add_argument("--limit", type=int, default=5, help="notifications a period (default: 5)")
    parser.add_argument("--period", type=_period, default="1m", help="a duration (default: 1m)")
    return parser


def main() -> None:
    common.run(build_parser(), _watch)
