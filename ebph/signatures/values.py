"""The values of a rule's header fields, each read as the ranges that it accepts."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from ebph._addresses import Span, parse_span
from ebph.signatures.model import Ranges, Unusable

HIGHEST_PORT = 65535
# Addresses are put on one line, with IPv6 after IPv4.
_FIRST_IPV6 = 1 << 32
_HIGHEST_ADDRESS = _FIRST_IPV6 + (1 << 128) - 1
_DEEPEST = 20
_SERVERS = ("HTTP", "SMTP", "SQL", "DNS", "TELNET", "SSH", "FTP", "SIP", "DC")
_DEFAULTS = {
    "HOME_NET": "any",
    "EXTERNAL_NET": "any",
    **{f"{name}_SERVERS": "$HOME_NET" for name in _SERVERS},
    "HTTP_PORTS": "80",
    "SHELLCODE_PORTS": "!80",
    "ORACLE_PORTS": "1521",
    "SSH_PORTS": "22",
    "FTP_PORTS": "21",
    "SIP_PORTS": "5060:5061",
    "FILE_DATA_PORTS": "[$HTTP_PORTS,110,143]",
    "DNP3_PORTS": "20000",
    "MODBUS_PORTS": "502",
}
_FLAGS = {"F": 1, "S": 2, "R": 4, "P": 8, "A": 16, "U": 32, "E": 64, "C": 128, "2": 64, "1": 128}
_TOKEN = re.compile(r"[\[\],!]|[^\[\],!\s]+")


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(last, result[-1][1]))
        elif first <= last:
            result.append((first, last))
    return tuple(result)


def _outside(ranges: Iterable[tuple[int, int]], highest: int) -> Ranges:
    edges = [-1, *(edge for each in merged(ranges) for edge in each), highest + 1]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return tuple((low + 1, high - 1) for low, high in gaps if high - low > 1)


def shared(one: Ranges, other: Ranges, highest: int) -> Ranges:
    return _outside(_outside(one, highest) + _outside(other, highest), highest)


def _address(text: str) -> tuple[int, int]:
    span = parse_span(text)
    start = _FIRST_IPV6 if span.version == 6 else 0
    return start + span.first, start + span.last


def _ports(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([0-9]{0,5})(:?)([0-9]{0,5})", text):
        first = int(match[1] or 0)
        last = int(match[3] or HIGHEST_PORT) if match[2] else first
        if (match[2] or not match[3]) and text != ":" and first <= last <= HIGHEST_PORT:
            return first, last
    raise ValueError(f"{text[:60]!r} is not a port or a range such as 1024:2000")


class _Lists:
    """Reads `any`, a value, `$NAME`, `!X` and `[X,Y,!Z]`."""

    def __init__(
        self, variables: Mapping[str, str], parse: Callable[[str], tuple[int, int]], highest: int
    ) -> None:
        self._variables, self._parse, self._highest = variables, parse, highest
        self._known: dict[str, tuple[bool, Ranges]] = {}
        self.read = cache(self._read)

    def _read(self, text: str) -> Ranges:
        is_negated, ranges = self._whole(text, 0)
        return _outside(ranges, self._highest) if is_negated else ranges

    def _whole(self, text: str, depth: int) -> tuple[bool, Ranges]:
        """Returns whether the text is negated, and its ranges.

        A variable stays negated, so that in a list it excludes as its text would.
        """
        if text not in self._known:
            tokens = ["", *reversed(_TOKEN.findall(text))]
            item = self._item(tokens, depth)
            if tokens[-1]:
                raise ValueError(f"{text[:60]!r} has several values; write them as [a,b]")
            self._known[text] = item
        return self._known[text]

    def _item(self, tokens: list[str], depth: int) -> tuple[bool, Ranges]:
        if depth > _DEEPEST:
            raise ValueError("a variable refers to itself, or lists are nested too deeply")
        token = tokens.pop()
        if token == "!":
            is_negated, ranges = self._item(tokens, depth + 1)
            return not is_negated, ranges
        if token == "[":
            return self._list(tokens, depth + 1)
        if token.startswith("$"):
            if token[1:] not in self._variables:
                raise Unusable(f"{token[:60]} is not in signatures.variables", token[:60])
            return self._whole(self._variables[token[1:]], depth + 1)
        if token in ("", ",", "]"):
            raise ValueError("a list lacks a value")
        return False, ((0, self._highest) if token.lower() == "any" else self._parse(token),)

    def _list(self, tokens: list[str], depth: int) -> tuple[bool, Ranges]:
        items = [self._item(tokens, depth)]
        while (token := tokens.pop()) == ",":
            items.append(self._item(tokens, depth))
        if token != "]":
            raise ValueError("a list lacks a comma or its ]")
        excluded = [each for is_negated, ranges in items if is_negated for each in ranges]
        if all(is_negated for is_negated, _ in items):
            return True, merged(excluded)
        included = [each for is_negated, ranges in items if not is_negated for each in ranges]
        return False, _outside([*_outside(included, self._highest), *excluded], self._highest)


class Variables:
    """The rules' variables, such as $HOME_NET, by which addresses and ports are read.

    Those of the configuration stand, whatever a file defines.
    """

    def __init__(self, configured: Mapping[str, str]) -> None:
        self._configured = configured
        self._values = _DEFAULTS | dict(configured)
        self._forget()

    def _forget(self) -> None:
        self._addresses = _Lists(self._values, _address, _HIGHEST_ADDRESS)
        self._ports = _Lists(self._values, _ports, HIGHEST_PORT)
        self.addresses = cache(self._read_addresses)

    def define(self, name: str, value: str) -> None:
        self._values[name] = self._configured.get(name, value)
        self._forget()

    def _read_addresses(self, text: str) -> tuple[Span, ...]:
        ranges = _restricting(text, self._addresses.read(text), _HIGHEST_ADDRESS)
        families = ((4, 0, _FIRST_IPV6 - 1), (6, _FIRST_IPV6, _HIGHEST_ADDRESS))
        return tuple(
            Span(version, max(first, start) - start, min(last, end) - start)
            for first, last in ranges
            for version, start, end in families
            if first <= end and start <= last
        )

    def ports(self, text: str) -> Ranges:
        return _restricting(text, self._ports.read(text), HIGHEST_PORT)


def _restricting(text: str, ranges: Ranges, highest: int) -> Ranges:
    if not ranges:
        raise ValueError(
            f"{text[:60]} matches nothing; if it negates HOME_NET, which is any, set that"
        )
    return () if ranges == ((0, highest),) else ranges


def comparison(text: str, highest: int) -> Ranges:
    """Returns the ranges that a comparison accepts, such as `5`, `>5`, `!5`, `3-5` or `3<>5`."""
    pattern = r"([0-9]{1,9})?\s*+(<=>|<>|<=|>=|!=|[<>=!-])?\s*+([0-9]{1,9})?"
    match = re.fullmatch(pattern, text)
    if not match or not (match[1] or match[3]):
        raise ValueError(f"{text[:60]!r} is not a number or a comparison")
    left, sign, right = match[1], match[2], int(match[3] or highest)
    low = int(left or 0)
    if sign == "-" or (sign == "<=>" and left and match[3]):
        ranges = [(low, right)]
    elif sign == "<>" and left and match[3]:
        ranges = [(low + 1, right - 1)]
    elif not sign and not match[3]:
        ranges = [(low, low)]
    elif sign and not left and sign not in ("<>", "<=>"):
        less, same, more = (0, right - 1), (right, right), (right + 1, highest)
        ranges = [less] * (sign[0] in "<!") + [more] * (sign[0] in ">!")
        ranges += [same] * (sign in ("=", "<=", ">="))
    else:
        raise ValueError(f"{text[:60]!r} is not a number or a comparison")
    return merged((first, min(last, highest)) for first, last in ranges)


@cache
def tcp_flags(text: str) -> Ranges:
    """Returns the values of the flags byte that a test such as `S`, `SF+` or `!R` accepts.

    In `S,CE`, the flags after the comma are ignored.
    """
    pattern = r"([!*+]?)([FSRPAUEC12]+|0)([!*+]?)(?:,([FSRPAUEC12]+|0))?"
    match = re.fullmatch(pattern, "".join(text.upper().split()))
    if not match or (match[1] and match[3]):
        raise ValueError(f"{text[:60]!r} is not a set of flags such as S, SF+ or S,CE")
    named, ignored = (sum({_FLAGS.get(flag, 0) for flag in match[n] or ""}) for n in (2, 4))
    tests: dict[str, Callable[[int], bool]] = {
        "": lambda flags: flags == named,
        "+": lambda flags: flags & named == named,
        "*": lambda flags: flags & named != 0,
        "!": lambda flags: flags & named == 0 if named else flags != 0,
    }
    accepts = tests[match[1] or match[3]]
    return merged((flags, flags) for flags in range(256) if accepts(flags & ~ignored))
