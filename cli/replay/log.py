"""ebph-replay log: shows what a jail's filter matches in a log."""

import codecs
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from ebph import _privileges
from ebph._errors import BadInput
from ebph._files import Damaged, Unpacked, is_utf8, open_input
from ebph._text import printable
from ebph.jails.definitions import Filter
from ebph.jails.filters import find_filter
from ebph.jails.replay import LogReplay, Match

from .. import common
from ..common import Arguments
from ..wording import counted

_PIECE = 1 << 16  # Larger ones are each given fresh memory, which costs more than the matching.
_SKIPPED = {"long_lines": "were over 64 KiB", "slow_lines": "took the patterns too long"}


def _filter(arguments: Arguments) -> Filter:
    if arguments.field:
        if not all("=" in each for each in arguments.field):
            raise BadInput("--field takes NAME=PATTERN, such as 'request.remote_ip=<ADDR>'")
        return Filter.of_fields(dict(each.split("=", 1) for each in arguments.field))
    if arguments.regex:
        return Filter.of_regexes(arguments.regex)
    folder = None if arguments.fail2ban_dir is None else Path(arguments.fail2ban_dir)
    if folder and not (folder / "filter.d").is_dir():
        raise BadInput(f"--fail2ban-dir: {folder} has no folder filter.d")
    return find_filter(arguments.filter, folder)


def _check_form(name: str, start: bytes) -> None:
    """Refuses what a jail could not read either, and warns of what it would not match."""
    if not is_utf8(start):
        raise BadInput(f"{name} is in UTF-16; convert it with iconv")
    if b"\r" in start.rstrip() and b"\n" not in start.rstrip():
        raise BadInput(f"{name} has lines that end in CR alone; convert it with tr '\\r' '\\n'")
    if re.match(rb'\s*(?:\[\s*\{\s*"|\{\s*\n)', start.removeprefix(codecs.BOM_UTF8)):
        raise BadInput(f"{name} is a JSON document; write one record a line, as jq -c does")
    if re.search(rb"\xc2\xa0[^\r\n]", start):
        common.warn([f"{name} has no-break spaces, which a pattern does not take for spaces"])


def replay_log(arguments: Arguments) -> None:
    filter = _filter(arguments)
    run, names = LogReplay(filter), Counter[str]()

    def with_addresses(matches: Iterable[Match]) -> Iterable[Match]:
        for match in matches:
            if match.address:
                yield match
            elif len(names) < 1000:
                names[match.name or ""] += 1

    with open_input(arguments.file) as file:
        pieces = Unpacked(file).pieces(_PIECE)
        _privileges.drop()
        try:
            _check_form(arguments.file, start := next(pieces, b""))
            matches = with_addresses(run.matches(chain([start], pieces)))
            _print_json(matches) if arguments.json else _print_text(matches, filter)
        except Damaged as error:
            raise BadInput(f"{arguments.file} is damaged: {error}") from error
    totals = run.totals()
    if not arguments.json:
        print(
            f"in {counted(totals['lines'], 'line')}, of which {totals['ignored_lines']:,} ignored"
        )
    skipped = (f"{totals[name]} lines {why}" for name, why in _SKIPPED.items() if totals[name])
    common.warn(f"{each}, and were skipped" for each in skipped)
    if broken := totals["broken_records"]:
        common.warn([f"{counted(broken, 'line')} of JSON could not be parsed"])
    if filter.lacks_dates(totals["dated_lines"], totals["undated_lines"]):
        common.warn(["no line has a date that is understood, so a jail would count only new lines"])
    if names:
        common.warn([f"failures that name a host, such as {next(iter(names))}, do not count"])


def _print_json(matches: Iterable[Match]) -> None:
    """Prints JSON lines by hand, since json.dumps would take longer than the matching."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # PYTHONUNBUFFERED would cost a call a line.
        sys.stdout.reconfigure(write_through=False)
    sys.stdout.writelines(
        f'{{"line": {line}, "addr": "{address}", "count": {count}, "pattern": {pattern}}}\n'
        for line, address, _, count, pattern, _ in matches
    )


def _print_text(matches: Iterable[Match], filter: Filter) -> None:
    by_pattern = Counter[int]()
    print(f"{'LINE':>8} {'COUNT':>5} {'PATTERN':>7} ADDRESS")
    for match in matches:
        by_pattern[match.pattern] += match.failures
        print(f"{match.line:8} {match.failures:5} {match.pattern:7} {match.address}")
    print()
    for number, failures in sorted(by_pattern.items()):
        print(printable(f"pattern {number}: {failures:,} by {filter.describe_pattern(number - 1)}"))
    print(counted(by_pattern.total(), "failure"), end=" ")
