"""fail2ban's date patterns as regular expressions, with the groups that libebph/jails reads."""

import re
from collections.abc import Iterator, Sequence

_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_OFFSET = r"[+-][01][0-9](?::?[0-9]{2})?"


def _any_of(names: str, length: int | None = None) -> str:
    return f"(?i:{'|'.join(name[:length] for name in names.split())})"


_DIRECTIVES = {
    "%": "%",
    "Y": "(?P<_year>[0-9]{4})",
    "ExY": "(?P<_year>20[0-9]{2})",
    "y": "(?P<_year>[0-9]{2})",
    "m": "(?P<_month>1[0-2]|0?[1-9])",
    "Exm": "(?P<_month>1[0-2]|0[1-9])",
    "b": f"(?P<_month>{_any_of(_MONTHS, 3)})",
    "B": f"(?P<_month>{_any_of(_MONTHS)})",
    "d": "(?P<_day>3[01]|[12][0-9]|[0 ]?[1-9])",
    "Exd": "(?P<_day>3[01]|[12][0-9]|0[1-9])",
    "a": _any_of(_DAYS, 3),
    "A": _any_of(_DAYS),
    "H": "(?P<_hour>2[0-3]|[01]?[0-9])",
    "ExH": "(?P<_hour>2[0-3]|[01][0-9])",
    "k": " ?(?P<_hour>2[0-3]|[01]?[0-9])",
    "I": "(?P<_hour>1[0-2]|0?[1-9])",
    "l": " ?(?P<_hour>1[0-2]|0?[1-9])",
    "p": "(?P<_half>(?i:[ap]m))",
    "M": "(?P<_minute>[0-5]?[0-9])",
    "ExM": "(?P<_minute>[0-5][0-9])",
    "S": "(?P<_second>6[01]|[0-5]?[0-9])",
    "ExS": "(?P<_second>6[01]|[0-5][0-9])",
    "f": "[0-9]{1,9}",
    "z": f"(?P<_zone>Z|UTC|GMT|{_OFFSET})",
    "Z": "(?P<_zone>[A-Z]{3,5}|Z)",
    "Exz": f"(?P<_zone>[A-Z]{{0,5}}{_OFFSET}|[A-Z]{{3,5}}|Z)",
}
_DIRECTIVES |= {f"Ex{name}": _DIRECTIVES[name] for name in "yklZ"}
_SECONDS = r"(?P<_epoch>[0-9]{10,11})\b(?:\.[0-9]{3,6})?"
_FINER = r"(?P<_epoch>[0-9]{10,11}(?:[0-9]{3}){0,2})(?:\.[0-9]{1,6})?"
_TAI = "@(?P<_tai>[0-9a-f]{16})[0-9a-f]{8}"
_TIME = r"%k:%M:%S(?:[.,]%f)?"
# Of two that fit at the same place, the first wins.
_USUAL = [
    rf"(?:(?:%a|%Z|%z) ){{0,2}}%b %d(?:,? %ExY {_TIME}(?: %p)?| {_TIME}(?: %ExY(?![:.-]\w))?)",
    rf"%ExY(?:-%m-|/%m/|\.%m\.)%d[T ]{_TIME}(?:\s*%z)?",
    rf"%d[-/]%b[-/]%ExY[ :]?{_TIME}(?: %z)?",
    rf"%d[-/]%m[-/](?:%ExY|%y) {_TIME}",
    rf"%m[-/]%d[-/](?:%ExY|%y)[ :]{_TIME}",
    "<%m/%d/%y@%H:%M:%S>",
    f"%b-%d-%y {_TIME}",
    r"%ExY%Exm%Exd(?:T| +)%ExH%ExM%ExS(?:[.,]%f)?(?:\s*%z)?",
    f"%y%Exm%Exd {_TIME}",
    _TAI,
]
# Too easily mistaken for something else, further into a line.
_USUAL_AT_THE_START = [_SECONDS, "%H:%M:%S"]
_LINE_START = r"^\W{0,2}"
_WORD_EDGE = r"(?:(?<!\w)|(?!\w))"
_STANDARD_ZONES = "UTC=0 GMT=0 Z=0 WET=0 WEST=1 BST=1 CET=1 CEST=2 EET=2 EEST=3 MSK=3 JST=9 AEST=10"
_AMERICAN_ZONES = "EST=-5 EDT=-4 CST=-6 CDT=-5 MST=-7 MDT=-6 PST=-8 PDT=-7"
ZONES = dict(each.split("=") for each in f"{_STANDARD_ZONES} {_AMERICAN_ZONES}".split())


def parse_zone(text: str) -> int:
    """Returns the seconds east of UTC of a zone such as `UTC`, `CET`, `+0200` or `UTC-05:30`."""
    found = re.fullmatch(r"([A-Z]*)(?:([+-])([01]?[0-9]):?([0-5][0-9])?)?", text.upper())
    if not text or not found or (found[1] and found[1] not in ZONES):
        raise ValueError(f"{text!r} is not a time zone such as UTC, CET or +0200")
    offset = 3600 * int(found[3] or 0) + 60 * int(found[4] or 0)
    return 3600 * int(ZONES.get(found[1], 0)) + (-offset if found[2] == "-" else offset)


def _directives(pattern: str) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[1] not in _DIRECTIVES:
            raise ValueError(f"the date pattern {pattern!r} has {found[0]}, which is not supported")
        return _DIRECTIVES[found[1]]

    return re.sub(r"%((?:Ex)?.)", replace, pattern)


USUAL_DATE = _directives(f"(?:{'|'.join(_USUAL)})")
ISO_DATE = _directives(r"%ExY-%Exm-%Exd[T _]%ExH:%ExM:%ExS(?:[.,]%f)?%z?")


def _usual(forms: Sequence[str]) -> str:
    return f"(?:{'|'.join(forms)})"


def _epoch_alone(digits: str) -> Iterator[str]:
    yield rf"^\[?(?P<_cut>{digits})"
    yield rf"\baudit\((?P<_cut>{digits}):[0-9]+\)"


def _spelled_out(pattern: str) -> Iterator[str]:
    """Yields a date pattern's regexes, with the group `_cut` around what is taken out of a line."""
    start = _LINE_START if pattern.upper().startswith("{^LN-BEG}") else ""
    pattern = pattern[len("{^LN-BEG}") :] if start else pattern
    keyword = pattern.upper().lstrip("^")
    if keyword in ("EPOCH", "LEPOCH", "TAI64N"):
        digits = {"EPOCH": _SECONDS, "LEPOCH": _FINER, "TAI64N": _TAI}[keyword]
        if keyword != "TAI64N" and not start and not pattern.startswith("^"):
            yield from _epoch_alone(digits)
        else:
            yield f"{_LINE_START if start or pattern[0] == '^' else ''}(?P<_cut>{digits})"
        return
    is_unbounded = pattern.startswith("{UNB}")
    pattern = pattern.removeprefix("{UNB}") or "{DATE}"
    opens_freely = is_unbounded or start or re.match(r"\(*(\?:)?(\^|\*\*)", pattern)
    ends_freely = is_unbounded or re.search(r"(\*\*\)*|\$\)?|\\s)$", pattern)
    pattern = re.sub(r"^(\(*)\*\*|(?<!\\)\*\*(\)*)$", r"\1\2", pattern)
    pattern, groups = re.subn(r"(?<!\\)(?<!\(\?)\((?!\?)", "(?P<_cut>", pattern, count=1)
    if not groups:
        pattern = f"(?P<_cut>{pattern})"
    usual = _usual([*_USUAL, *_USUAL_AT_THE_START])
    for token, form in (("DATE", usual), ("EPOCH", _SECONDS), ("LEPOCH", _FINER)):
        pattern = re.sub(rf"\{{{token}\}}", form.replace("\\", "\\\\"), pattern, flags=re.I)
    yield f"{start if opens_freely else _WORD_EDGE}{pattern}{'' if ends_freely else _WORD_EDGE}"


def date_regexes(patterns: Sequence[str]) -> list[str]:
    """Returns the regexes for these date patterns, which are to be tried in order."""
    regexes: list[str] = []
    for pattern in patterns or ["{DEFAULT}"]:
        if pattern.upper() in ("{DEFAULT}", "DEFAULT"):
            regexes += _spelled_out("{^LN-BEG}")
            regexes += [*_spelled_out(_usual(_USUAL)), *_epoch_alone(_SECONDS)]
        elif pattern.upper() not in ("{NONE}", "NONE"):
            regexes += _spelled_out(pattern)
    return list(map(_directives, regexes))
