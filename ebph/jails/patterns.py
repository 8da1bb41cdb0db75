"""A filter's patterns as PCRE2 takes them, and the texts that a match cannot do without."""

import re
import warnings
from collections.abc import Iterator, Sequence
from re import _parser as syntax  # type: ignore[attr-defined]
from typing import Any

_GROUPS = r"[0-9a-fA-F]{1,4}(?::[0-9a-fA-F]{1,4})"
_IPV4 = r"(?:::f{4,6}:)?(?P<ip4>[0-9]{1,3}(?:\.[0-9]{1,3}){3})"
_IPV6 = rf"(?P<ip6>{_GROUPS}{{7}}|(?:{_GROUPS}{{0,6}})?::(?:{_GROUPS}{{0,6}})?)"
_ADDRESS = rf"\[?(?:{_IPV4}|{_IPV6})\]?"
_NAME = r"(?P<dns>[\w.^-]*\w)"
_LENGTH = r"(?P<cidr>[0-9]+)"
_TAGS = {
    "IP4": _IPV4,
    "IP6": _IPV6,
    "ADDR": _ADDRESS,
    "DNS": _NAME,
    "CIDR": _LENGTH,
    "SUBNET": rf"\[?(?:{_IPV4}|{_IPV6})(?:/{_LENGTH})?\]?",
}
_TAGS |= {f"F-{name}/": pattern for name, pattern in _TAGS.items()}
_TAGS |= {
    "HOST": f"(?:{_ADDRESS}|{_NAME})",
    "F-ID/": r"(?P<fid>\S+)",
    "F-PORT/": r"(?P<fport>\w+)",
    "SKIPLINES": r"\n(?P<skiplines>(?:.*\n)*?)",
}
_NAMES_A_HOST = re.compile(r"\(\?P<(?:alt_)?(?:ip[46]|dns|host|mlfid)")
_PYTHONISM = re.compile(
    r"\\u[0-9a-fA-F]{4}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{,\d+\}|\(\?[a-zL]+[:)]"
)
_HINT = 4  # bytes
_END: Any = (None, None)


def expand(pattern: str) -> str:
    """Replaces fail2ban's tags, such as <HOST>, with regular expressions."""

    def replace(tag: re.Match[str]) -> str:
        if tag[1] in _TAGS:
            return _TAGS[tag[1]]
        if not (named := re.fullmatch(r"(/?)F-([A-Z0-9_-]+)", tag[1])):
            return tag[0]
        return ")" if named[1] else f"(?P<{named[2].lower().replace('-', '_')}>"

    return re.sub(r"<(/?[\w-]+/?)>", replace, pattern)


def for_fields(patterns: Sequence[str]) -> str:
    """Returns one pattern for the fields' whole values, each of which is followed by a newline."""
    # Python allows flags only at the very start.
    scoped = (re.sub(r"(?s)^\(\?([a-z]+)\)(.*)", r"(?\1:\2)", each) for each in patterns)
    return r"\A" + "".join(rf"(?m:{each})\n" for each in scoped) + r"\Z"


def names_a_host(*patterns: str) -> bool:
    """Returns whether a pattern names a host, directly or by an earlier line of its connection."""
    return any(_NAMES_A_HOST.search(expand(pattern)) for pattern in patterns)


def for_pcre2(pattern: str) -> str:
    """Rewrites the few things that Python spells differently."""

    def replace(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("["):
            return re.sub(r"\\u([0-9a-fA-F]{4})|\\.", _code_point, text)
        if text.startswith("{"):
            return "{0" + text[1:]
        if text.startswith("("):
            return re.sub("[auL]", "", text).replace("(?)", "")
        return r"\z" if text == r"\Z" else re.sub(r"\\u(.{4})", _code_point, text)

    return _PYTHONISM.sub(replace, pattern)


def _code_point(escape: re.Match[str]) -> str:
    return f"\\x{{{escape[1]}}}" if escape[1] else escape[0]


def hints(pattern: str) -> bytes:
    """Returns the prefilter's hints: both ends of some texts, of which every match holds one."""
    # Python refuses a name that is used twice, and the names do not matter here.
    seen: set[str] = set()

    def once(group: re.Match[str]) -> str:
        is_repeat = group[1] in seen
        seen.add(group[1])
        return "(" if is_repeat else group[0]

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # where Python is unsure, PCRE2 may differ
            texts = _required(syntax.parse(re.sub(r"\(\?P<(\w+)>", once, pattern)))
    except (re.error, Warning, RecursionError, OverflowError):
        return b""
    return b"".join(text[:_HINT] + text[-_HINT:] for text in texts)


def _required(items: Any) -> list[bytes]:
    """Returns the most telling texts of which every match holds one; empty if there are none."""
    return max(_choices(items), key=lambda texts: min(map(len, texts)), default=[])


def _choices(items: Any) -> Iterator[list[bytes]]:
    run = b""
    for kind, argument in [*items, _END]:
        if kind is syntax.LITERAL and argument < 128:
            run += bytes([argument])
            continue
        if len(run) >= _HINT:
            yield [run]
        run = b""
        if kind is syntax.SUBPATTERN or (
            kind in (syntax.MAX_REPEAT, syntax.MIN_REPEAT) and argument[0]
        ):
            yield from _choices(argument[-1])
        elif kind is syntax.BRANCH and all(branches := list(map(_required, argument[1]))):
            yield [text for branch in branches for text in branch]
