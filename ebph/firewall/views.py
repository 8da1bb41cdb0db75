"""The lists and rules as the API shows them, and what they make of one address."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ebph._addresses import Span
from ebph._text import decode
from ebph._times import rfc3339
from ebph.config.kinds import show_record
from ebph.firewall.entries import ListEntry
from ebph.firewall.results import AddressExplanation, Entry, NumberedRule
from ebph.firewall.ruleset import Ruleset

_MOST_LINES_OF_A_FILE = 20
_MOST_RULES = 20
_time = lru_cache(16)(rfc3339)  # The entries of one command have the same times.


def describe(entry: ListEntry) -> Entry:
    return Entry(
        entry.list,
        str(entry.prefix),
        "automatic" if entry.automatic else "command",
        reason=entry.reason,
        added=_time(entry.added),
        expires=None if entry.expires is None else _time(entry.expires),
    )


def _configured(ruleset: Ruleset) -> Iterator[tuple[str, tuple[Span, ...], tuple[Path, ...]]]:
    settings = ruleset.settings
    yield "allow", settings.allow, settings.allow_files
    yield "block", settings.block, settings.block_files


def configured_entries(ruleset: Ruleset) -> Iterator[Entry]:
    """Yields an entry for each address in the settings, and one for each file."""
    for name, spans, paths in _configured(ruleset):
        yield from (
            Entry(name, str(span), "configuration", reason=f"firewall.{name}") for span in spans
        )
        for path in paths:
            size = ruleset.file_sizes.get(path, 0)
            reason = f"firewall.{name}_files"
            yield Entry(name, None, "file", reason=reason, file=decode(bytes(path)), entries=size)


def configured_sizes(ruleset: Ruleset) -> dict[str, int]:
    return {
        name: len(spans) + sum(ruleset.file_sizes.get(path, 0) for path in paths)
        for name, spans, paths in _configured(ruleset)
    }


def origin(row: Entry) -> str:
    if row.source == "file":
        return f"{row.address} is on line {row.line} of {row.file}"
    if row.source == "configuration":
        return f"{row.address} is in {row.reason}, in the configuration"
    if row.origin:
        return f"{row.address} is blocked by {row.origin}, for the fleet"
    return f"{row.address} is an entry of its own"


def covering_entries(ruleset: Ruleset, target: Span) -> Iterator[Entry]:
    for name, spans, paths in _configured(ruleset):
        for span in spans:
            if span.covers(target):
                yield Entry(name, str(span), "configuration", reason=f"firewall.{name}")
        for path in paths:
            entries = ruleset.files[path].entries(purpose=name) if path in ruleset.files else ()
            lines = (e for e in entries if e[1] <= target.first <= e[2] and e[0] == target.version)
            for version, first, last, line, note in islice(lines, _MOST_LINES_OF_A_FILE):
                where, file = str(Span(version, first, last)), decode(bytes(path))
                yield Entry(name, where, "file", reason=note or None, file=file, line=line)


def explain(ruleset: Ruleset, address: Span, added: Iterable[Entry]) -> AddressExplanation:
    rows = [*added, *covering_entries(ruleset, address)]
    lists = {row.list for row in rows}
    blocked = ruleset.blocks(address) or any(row.list == "block" and row.added for row in rows)
    verdict = "allow" if "allow" in lists else "block" if blocked else "none"
    verdict = "gray" if verdict == "none" and "gray" in lists else verdict
    spared = (kind for span, kind in ruleset.spared.items() if span.covers(address))
    rules = [
        NumberedRule(number=number, rule=show_record(rule))
        for number, rule in enumerate(ruleset.settings.rules, 1)
        if not rule.src or any(span.covers(address) for span in rule.src)
    ]
    return AddressExplanation(
        address=str(address),
        verdict=verdict,
        entries=rows,
        spared=next(spared, None) if verdict == "none" and rows else None,
        rules=rules[:_MOST_RULES],
        more_rules=len(rules[_MOST_RULES:]),
        policy=ruleset.settings.policy,
    )
