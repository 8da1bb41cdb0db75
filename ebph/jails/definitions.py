"""What a filter and a jail are, wherever they were defined."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ebph._times import FOREVER, SECOND
from ebph.bans.keys import Range
from ebph.bans.sharing import PacketScope

MOST_JAILS = 64
MOST_RETRIES = 60_000
MANY_UNDATED_LINES = 50
_AT_THE_START = ("{^LN-BEG}",)


@dataclass(frozen=True)
class Filter:
    """The patterns that find failures in a log.

    They are in Python's syntax, with fail2ban's tags.
    """

    failures: tuple[str, ...]
    ignores: tuple[str, ...] = ()
    prefix: str | None = None
    dates: tuple[str, ...] = ()  # empty for the usual forms, anywhere in the line
    joined_lines: int = 1
    journal_match: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # of a JSON record, each as `outer.inner` or as `one|other`
    field_failures: tuple[tuple[str, ...], ...] = ()  # each with a pattern for each of `fields`
    is_for_one_program: bool = True  # It then needs a JSON record's sender before the message.

    @classmethod
    def of_regexes(cls, patterns: Iterable[str]) -> "Filter":
        return cls(tuple(patterns), dates=_AT_THE_START, is_for_one_program=False)

    @classmethod
    def of_fields(cls, patterns: Mapping[str, str]) -> "Filter":
        failures = (tuple(patterns.values()),)
        return cls((), dates=_AT_THE_START, fields=tuple(patterns), field_failures=failures)

    def lacks_dates(self, dated_lines: int, undated_lines: int) -> bool:
        """Returns whether it has met many lines and no date, although it expects dates."""
        expects_none = any(each.upper().strip("{}") == "NONE" for each in self.dates)
        return undated_lines >= MANY_UNDATED_LINES and not dated_lines and not expects_none

    def describe_pattern(self, number: int) -> str:
        """Returns the pattern that a failure has this number of, counted from 0."""
        if number < len(self.failures):
            return self.failures[number]
        patterns = self.field_failures[number - len(self.failures)]
        return ", ".join(map("=".join, zip(self.fields, patterns, strict=True)))


class Growth(NamedTuple):
    """How a jail's bans grow longer for an address that has been banned before."""

    factors: tuple[float, ...] = (1,)  # by the number of earlier bans; the last goes on
    longest: int = FOREVER
    jitter: int = 0
    across_jails: bool = False


class LogFile(NamedTuple):
    """A path or glob of log files, and whether to skip the lines that they already hold."""

    pattern: str
    skips_backlog: bool = False


@dataclass(frozen=True)
class Jail:
    """One jail's definition: what it reads, what counts as a failure, and how it bans."""

    name: str
    filter: Filter | None = None  # None if it only takes addresses
    files: tuple[LogFile, ...] = ()
    journal: tuple[str, ...] | None = None  # journalctl's arguments
    syslog: bool = False
    channel: str | None = None
    reads_bans: bool = False
    maxretry: int = 5
    findtime: int = 600 * SECOND
    bantime: int = 600 * SECOND
    growth: Growth | None = None
    ignore: tuple[Range, ...] = ()
    ignore_files: tuple[str, ...] = ()
    protocols: tuple[int, ...] = ()  # like `ports`, empty for all
    ports: tuple[Range, ...] = ()
    ipv6_prefix: int = 64
    zone: int | None = None  # in seconds east of UTC
    resolves_names: bool = False
    dry_run: bool = False

    def ban_length(self, earlier_bans: int) -> int:
        if not self.growth or not earlier_bans or self.bantime == FOREVER:
            return self.bantime
        factors, longest, jitter, _ = self.growth
        grown = int(min(self.bantime * factors[min(earlier_bans, len(factors) - 1)], longest))
        return min(grown + random.randint(0, jitter), FOREVER)

    @property
    def scope(self) -> PacketScope:
        return PacketScope(self.protocols, self.ports)

    def describe_ports(self) -> str | None:
        return self.scope.describe()
