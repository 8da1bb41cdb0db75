"""Durations and times as users write them. Durations are held in nanoseconds."""

import re
from datetime import UTC, datetime
from fractions import Fraction

from ebph._errors import BadInput

SECOND = 10**9
MINUTE = 60 * SECOND
DAY = 86400 * SECOND
FOREVER = 2**62 - 1
_UNITS = {"d": DAY, "h": 60 * MINUTE, "m": MINUTE, "s": SECOND, "ms": 10**6}
_LONGEST = 36500 * _UNITS["d"]
_PART = r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(ms|[smhd]) ?"


def parse_duration(text: str) -> int:
    spelled = text.strip()
    if spelled.lower() == "forever":
        return FOREVER
    if spelled == "0":
        return 0
    if not re.fullmatch(f"(?:{_PART})+", spelled):
        raise ValueError(f"{text!r} is not a duration; write 500ms, 30s, 10m, 2h, 7d or forever")
    total = sum(Fraction(number) * _UNITS[unit] for number, unit in re.findall(_PART, spelled))
    if total > _LONGEST:
        raise ValueError(f"{text!r} is over 100 years; write forever")
    return round(total / _UNITS["ms"]) * _UNITS["ms"]


def read_duration(text: str) -> int:
    """Parses a duration from a request, where a bad one is bad input."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadInput(str(error)) from error


def format_duration(nanoseconds: int) -> str:
    if nanoseconds >= FOREVER:
        return "forever"
    milliseconds = nanoseconds // _UNITS["ms"] * _UNITS["ms"]
    if not milliseconds:
        return "0s"
    unit, size = next(item for item in _UNITS.items() if milliseconds % item[1] == 0)
    return f"{milliseconds // size}{unit}"


def rfc3339(timestamp: float, precision: str = "milliseconds") -> str:
    moment = datetime.fromtimestamp(timestamp, UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
