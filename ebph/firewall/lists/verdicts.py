"""Telling from a list's own words whether it allows an address or blocks it."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

from ebph._addresses import Span, parse_span

LONGEST_NOTE = 200
# An exception is left out of whatever the rest of its list does.
Verdict = Literal["allow", "block", "exception"] | None
_WORDS: dict[Verdict, str] = {
    "allow": """allow allowed allowlist allowlisted accept accepted permit permitted pass return ok
        dunno bypass exempt whitelist whitelisted trust trusted ignore set_real_ip_from""",
    "block": """deny denied denylist block blocked blocklist blacklist blacklisted drop reject
        discard ban banned blackhole unreachable prohibit""",
    "exception": "nomatch except exception exceptions exclude excluded deleted",
}
_BY_WORD = {word: verdict for verdict, words in _WORDS.items() for word in words.split()}
# A feed may have these in any column, as a password or a state.
ORDINARY_WORDS = frozenset(("ok", "pass", "return", "ignore", "trust", "bypass", "deleted"))
_NEVER_BLOCKED = re.compile(r"\b(?:never|not|no|dont|un) ?(?:ban|block|drop)|\bexempt")
# `block` alone is as often a block of addresses.
_NAMES: dict[Verdict, str] = {
    "exception": r"\b(?:except|exclu|deleted|removed)",
    "block": r"(?:black|block|deny) ?list|\b(?:bad|ban|banned|blocked|deny|drop)\b"
    r"|\bnot (?:allow|trust)",
    "allow": r"(?:white|allow) ?list|\b(?:allow|trust|permit|ignore|(?:white|ok|good|safe)\b)"
    r"|\bmynetworks\b",
}


class Listed(NamedTuple):
    """An entry, with what its list does about it, if it says."""

    span: Span
    verdict: Verdict = None
    note: str = ""


# The text that a document gave, and the entry that it is, or what is wrong with it.
Finding = tuple[str, Listed | ValueError]


def finding(text: str, verdict: Verdict, note: str = "") -> Finding:
    try:
        note = note[:LONGEST_NOTE].encode(errors="replace").decode()
        return text, Listed(parse_span(text), verdict, note)
    except ValueError as error:
        return text, error


@lru_cache(maxsize=256)
def verdict_of_word(word: str) -> Verdict:
    plain = unicodedata.normalize("NFKC", word[:99]).strip(" \t\"';.!")
    # A feed may list an open relay, which Postfix's RELAY is not.
    return (
        "allow" if plain == "RELAY" or plain.startswith("permit_") else _BY_WORD.get(plain.lower())
    )


@lru_cache(maxsize=256)
def verdict_of_name(name: str) -> Verdict:
    """Returns what the name of a set, a section or a key says of the entries under it."""
    words = re.sub(r"[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower()
    if _NEVER_BLOCKED.search(words):
        return "allow"
    return next((verdict for verdict, form in _NAMES.items() if re.search(form, words)), None)


def opposite(verdict: Verdict) -> Verdict:
    return "allow" if verdict == "block" else "block" if verdict == "allow" else None
