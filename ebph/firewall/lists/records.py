"""Entries in JSON documents, and in the rows of tables that have a header."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from ebph._addresses import Span, parse_span
from ebph.firewall.lists.nft_json import findings_in_ruleset
from ebph.firewall.lists.verdicts import (
    Finding,
    Listed,
    Verdict,
    finding,
    opposite,
    verdict_of_name,
    verdict_of_word,
)

_ADDRESSES = """cidr ip address network prefix ipaddress ipaddr addr ipprefix ipv4prefix ipv6prefix
    ipv4 ipv6 subnet netblock range iprange srcip sourceip attackerip dstip""".split()  # noqa: SIM905
_MAYBE_ADDRESSES = ("value", "indicator", "ioc", "iocvalue", "host", "source", "src", "entry")
_FIRSTS = ("start", "startip", "ipstart", "first", "firstip", "ipfrom")
_LASTS = ("end", "endip", "ipend", "last", "lastip", "ipto")
_LENGTHS = ("prefix", "prefixlen", "prefixlength", "len", "length", "cidr", "mask", "netmask")
_ACTIONS = ("action", "verdict", "mode", "type", "policy", "list", "rule", "status", "access")
_IN_ANY_FIELD = ("allow", "allowed", "allowlist", "permit", "accept", "whitelist", "whitelisted")
_NOTES = ("sblid", "reason", "comment", "description", "scenario")
_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LIKE_AN_ADDRESS = re.compile(
    r"(?=.{1,99}$)(?:[\d./-]*\d\.\d+\.\d[\d./-]*|(?!\d\d:\d\d:\d\d$)[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:./]*)"
)


@lru_cache(maxsize=1024)
def plain_key(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.lower())


def names_address(key: str) -> bool:
    return plain_key(key) in (*_ADDRESSES, *_MAYBE_ADDRESSES, *_FIRSTS)


def changes_meaning(key: str) -> bool:
    """Returns whether a column with this name has a bearing on the address before it."""
    return plain_key(key) in (*_LASTS, *_LENGTHS, *_ACTIONS) or bool(verdict_of_name(key))


def _verdict_of(record: Mapping[str, object]) -> Verdict:
    for key, value in record.items():
        name = plain_key(key)
        text = "" if isinstance(value, list | dict) else str(value).strip().lower()
        # Elsewhere it only says that the download went well.
        if "ok" in (name, text) and name not in ("action", "verdict"):
            continue
        if text in _SWITCHES and (named := verdict_of_word(name.removeprefix("is"))):
            if _SWITCHES[text] or name in ("allow", "allowed", "block", "blocked", "deny"):
                return named if _SWITCHES[text] else opposite(named)
        elif (name in _ACTIONS or text in _IN_ANY_FIELD) and (verdict := verdict_of_word(text)):
            return verdict
    return None


def _address_of(fields: Mapping[str, object]) -> str | None:
    def first_of(keys: list[str] | tuple[str, ...], fits: Callable[[str], object]) -> str | None:
        values = (
            str(fields[key]).strip() for key in keys if isinstance(fields.get(key), str | int)
        )
        return next(filter(fits, values), None)

    is_like = _LIKE_AN_ADDRESS.fullmatch
    if (first := first_of(_FIRSTS, is_like)) and (last := first_of(_LASTS, is_like)):
        return f"{first}-{last}"
    address = first_of(_ADDRESSES, lambda text: text and not text.isdigit())
    address = address or first_of(_MAYBE_ADDRESSES, is_like)
    length = first_of(_LENGTHS, re.compile(r"/?\d{1,3}|255\.[\d.]+").fullmatch)
    if not (address and length):
        return address
    # Beside one host's address, a length only describes the network that it is in.
    host, network = as_span(address), as_span(prefix := f"{address}/{length.lstrip('/')}")
    return prefix if host and network and host.first == network.first else address


def _in_object(record: dict[str, object], verdict: Verdict) -> Iterator[Finding]:
    fields = {plain_key(key): value for key, value in record.items()}
    if fields.get("type") == "metadata":
        return
    if isinstance(objects := fields.get("nftables"), list):
        yield from findings_in_ruleset(objects)
        return
    if "sourceranges" in fields and isinstance(fields.get("allowed"), list):  # Google Cloud
        verdict = "allow"
    verdict = verdict if verdict == "exception" else _verdict_of(record) or verdict
    if address := _address_of(fields):
        note = next((str(fields[key]) for key in _NOTES if fields.get(key)), "")
        yield finding(address, verdict, note)
    elif isinstance(name := fields.get("name"), str):
        verdict = verdict_of_name(name) or verdict
    for key, value in record.items():
        if _LIKE_AN_ADDRESS.fullmatch(key) and not address:
            own = _verdict_of(value if isinstance(value, dict) else {"action": value})
            yield finding(key, own or verdict)
        elif isinstance(value, list | dict) and plain_key(key) not in ("meta", "metadata"):
            named = verdict_of_name(key)
            # What else an entry mentions, such as its victims, is not on the list.
            if named or not address:
                yield from findings_in(value, named or verdict, is_strict=False)


def findings_in(node: object, verdict: Verdict = None, is_strict: bool = True) -> Iterator[Finding]:
    """Yields every entry in a JSON value. Unless `is_strict`, other texts are passed over."""
    if isinstance(node, dict):
        yield from _in_object(node, verdict)
    elif isinstance(node, list):
        for item in node:
            yield from findings_in(item, verdict, is_strict)
    elif isinstance(node, str) and (is_strict or _LIKE_AN_ADDRESS.fullmatch(node)):
        yield finding(node, verdict)


def entries_of_record(record: object, complain: Callable[[str], None]) -> list[Listed]:
    """Returns the entries of a line of JSON, or of a row. Raises ValueError if it names none."""
    found = [each for _, each in findings_in(record)]
    if not found and not (isinstance(record, dict) and record.get("type") == "metadata"):
        raise ValueError(f"it has none of the fields {', '.join(_ADDRESSES[:5])}, or the like")
    if error := next((each for each in found if isinstance(each, ValueError)), None):
        complain(str(error))
    return [each for each in found if isinstance(each, Listed)]


def entries_of_row(
    header: list[str], cells: list[str], complain: Callable[[str], None]
) -> list[Listed]:
    """Of several addresses in a row, the first is listed, and the others only describe it."""
    record = dict(zip(header, cells, strict=False))
    addresses = [key for key in record if plain_key(key) in _ADDRESSES and as_span(record[key])]
    return entries_of_record(
        {key: record[key] for key in record if key not in addresses[1:]}, complain
    )


def as_span(text: str) -> Span | None:
    with contextlib.suppress(ValueError):
        return None if text.isalnum() else parse_span(text)
    return None
