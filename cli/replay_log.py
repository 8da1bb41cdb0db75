"""ebph-replay log."""

import argparse
import bz2
import contextlib
import gzip
import lzma
import sys
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from ebph._errors import BadInput, explain_os_error
from ebph._text import printable

from . import common
from .common import Arguments
from .wording import counted

if TYPE_CHECKING:
    from ebph.jails.definitions import Filter
    from ebph.jails.replay import Match

_SKIPPED = {"long_lines": "were over 64 KiB", "slow_lines": "took the patterns too long"}


def _unpacked(file: IO[bytes], start: bytes) -> IO[bytes]:
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    return bz2.BZ2File(file) if start.startswith(b"BZh") and start[4:6] == b"1A" else file


def _filter(arguments: Arguments) -> "Filter":
    from ebph.jails.definitions import Filter
    from ebph.jails.filters import find_filter

    if arguments.regex:
        return Filter(tuple(arguments.regex), dates=("{^LN-BEG}",))
    folder = None if arguments.fail2ban_dir is None else Path(arguments.fail2ban_dir)
    if folder and not (folder / "filter.d").is_dir():
        raise BadInput(f"--fail2ban-dir: {folder} has no folder filter.d")
    return find_filter(arguments.filter, folder)


def replay(arguments: Arguments) -> None:
    from ebph import _privileges
    from ebph.jails.replay import LogReplay

    filter = _filter(arguments)
    run, names = LogReplay(filter), Counter[str]()

    def with_addresses(matches: Iterable["Match"]) -> Iterable["Match"]:
        for match in matches:
            if match.address:
                yield match
            elif len(names) < 1000:
                names[match.name or ""] += 1

    with contextlib.ExitStack() as cleanup:
        try:
            name = 0 if arguments.file == "-" else arguments.file
            file = cleanup.enter_context(open(name, "rb"))
        except OSError as error:
            raise BadInput(f"cannot read {explain_os_error(error)}") from error
        if (start := file.peek(6))[:2] in (b"\xff\xfe", b"\xfe\xff"):
            raise BadInput(f"{arguments.file} is in UTF-16; convert it with iconv")
        _privileges.drop()
        matches = with_addresses(run.matches(_unpacked(file, start)))
        try:
            _print_json(matches) if arguments.json else _print_text(matches, filter)
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise BadInput(f"{arguments.file} is damaged: {error}") from error
    totals = run.totals()
    if not arguments.json:
        print(
            f"in {counted(totals['lines'], 'line')}, of which {totals['ignored_lines']:,} ignored"
        )
    skipped = (f"{totals[name]} lines {why}" for name, why in _SKIPPED.items() if totals[name])
    common.warn(f"{each}, and were skipped" for each in skipped)
    if names:
        common.warn([f"failures that name a host, such as {next(iter(names))}, do not count"])


def _print_json(matches: Iterable["Match"]) -> None:
    """By hand, since json.dumps would take longer than the matching."""
    form = '{{"line": {0}, "addr": "{1}", "count": {3}, "pattern": {4}}}\n'.format
    sys.stdout.writelines(form(*match) for match in matches)


def _print_text(matches: Iterable["Match"], filter: "Filter") -> None:
    by_pattern = Counter[int]()
    print(f"{'LINE':>8} {'COUNT':>5} {'PATTERN':>7} ADDRESS")
    for match in matches:
        by_pattern[match.pattern] += match.failures
        print(f"{match.line:8} {match.failures:5} {match.pattern:7} {match.address}")
    print()
    for number, failures in sorted(by_pattern.items()):
        print(printable(f"pattern {number}: {failures:,} by {filter.failures[number - 1]}"))
    print(counted(by_pattern.total(), "failure"), end=" ")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a log, perhaps packed, or - for standard input"
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--filter", metavar="NAME", help="such as sshd or 'sshd[mode=aggressive]'")
    what.add_argument("--regex", action="append", help="a pattern with <ADDR>; may be repeated")
    parser.add_argument("--fail2ban-dir", metavar="DIR", help="take the filter from here")
