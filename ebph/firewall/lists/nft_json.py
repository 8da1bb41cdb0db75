"""Entries in what `nft --json list` writes."""

from collections.abc import Iterator
from typing import Any

from ebph.firewall.lists.verdicts import (
    Finding,
    Verdict,
    finding,
    opposite,
    verdict_of_name,
    verdict_of_word,
)

_NARROWER = "this rule depends on more than its source address, so it is left out"
_NO_CONDITIONS = {"counter", "log"}


def _verdict_of(statement: object) -> Verdict:
    return verdict_of_word(next(iter(statement), "")) if isinstance(statement, dict) else None


def _entries(element: object, verdict: Verdict, note: str = "") -> Iterator[Finding]:
    match element:
        case {"elem": {"val": value} as details}:
            yield from _entries(value, verdict, str(details.get("comment", "")))
        case {"set": list(elements)}:
            for each in elements:
                yield from _entries(each, verdict)
        case [key, statement]:  # of a map
            yield from _entries(key, _verdict_of(statement) or verdict)
        case {"prefix": {"addr": address, "len": length}}:
            yield from _entries(f"{address}/{length}", verdict, note)
        case {"range": [first, last]}:
            yield from _entries(f"{first}-{last}", verdict, note)
        case str(text):
            yield finding(text, verdict, note)
        case _:
            yield "", ValueError("this element is more than an address, so it is left out")


def _verdicts_of_sets(rules: list[list[Any]]) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    for statements in rules:
        verdict = _verdict_of(statements[-1])
        for statement in statements:
            match statement:
                case {"match": {"right": str(name), "op": op}} if verdict:
                    if verdicts.get(name) != "allow":
                        verdicts[name] = opposite(verdict) if op == "!=" else verdict
    return verdicts


def _in_rule(statements: list[Any]) -> Iterator[Finding]:
    for statement in statements:
        match statement:
            case {"match": {"right": str(name)}} if name.startswith("@"):
                continue
            case {"match": {"left": {"payload": {"protocol": "ip" | "ip6", "field": "saddr"}}}}:
                verdict, condition = _verdict_of(statements[-1]), statement["match"]
                if verdict and len(statements) == 2 and condition.get("op") == "==":
                    yield from _entries(condition.get("right"), verdict)
                else:
                    yield "", ValueError(_NARROWER)


def findings_in_ruleset(objects: list[object]) -> Iterator[Finding]:
    """Yields the elements of the sets of addresses, and the sources that rules name."""
    rules, sets = [], []
    for each in objects:
        match each:
            case {"rule": {"expr": list(statements)}}:
                stated = (s for s in statements if isinstance(s, dict))
                rules.append([s for s in stated if _NO_CONDITIONS.isdisjoint(s)])
            case {"set": {"name": str(), "elem": list()} as found}:
                sets.append(found)
            case {"map": {"name": str(), "elem": list(), "map": "verdict"} as found}:
                sets.append(found)
    verdicts = _verdicts_of_sets(list(filter(None, rules)))
    for found in sets:
        if "_addr" in str(found.get("type")):
            verdict = verdicts.get(f"@{found['name']}") or verdict_of_name(found["name"])
            yield from _entries({"set": found["elem"]}, verdict)
    for statements in rules:
        yield from _in_rule(statements)
