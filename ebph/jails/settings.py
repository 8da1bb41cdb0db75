"""The jails' settings, and loading the jails that they and a fail2ban folder define."""

import grp
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from ebph._addresses import Span, parse_span
from ebph._errors import BadInput
from ebph._times import FOREVER, SECOND
from ebph.config.kinds import (
    SWITCH,
    BadNode,
    Kind,
    Setting,
    count,
    duration,
    entries_of,
    fields_of,
    is_null,
    list_of,
    scalar,
)
from ebph.jails import dates, fail2ban_values
from ebph.jails.definitions import MAPPED, MOST_JAILS, MOST_RETRIES, Filter, Growth, Jail, LogFile

Fields = dict[str, Any]
_NAME = r"[A-Za-z0-9][\w@-]{0,62}"
_SOURCES = ("file", "journal", "syslog", "reports", "bans")
_TCP_AND_UDP = (6, 17)
_MOST_GROWTH_STEPS = 64


def _as_typed(check: Callable[[str], object]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        text.encode()
        check(text)
        return text

    return parse


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {what}")

    return _as_typed(check)


def _switch_or(kind: Kind) -> Kind:
    def parse(node: yaml.Node) -> Any:
        try:
            return SWITCH.parse(node)
        except BadNode:
            return kind.parse(node)

    return Kind(parse, lambda value: value if isinstance(value, bool) else kind.show(value))


def _optional(parse: Callable[[str], Any]) -> Kind:
    return Kind(
        lambda node: None if is_null(node) or node.value == "none" else scalar(parse)(node),
        lambda value: "none" if value is None else str(value),
    )


def _patterns(node: yaml.Node) -> tuple[str, ...]:
    """With the spaces at their ends, which count."""
    nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return tuple(each.value.strip("\n") for each in nodes if scalar(_as_typed(str))(each))


_FULL_PATH = _matching("/[^\0]*", "a full path")
_TIME = duration(least=SECOND // 10)
_FIELDS = {
    "filter": Kind(scalar(_as_typed(str))),
    "regex": Kind(_patterns, list),
    "ignoreregex": Kind(_patterns, list),
    "datepattern": list_of(_as_typed(lambda text: dates.date_regexes([text]))),
    "timezone": Kind(scalar(_as_typed(dates.parse_zone))),
    "file": list_of(_FULL_PATH),
    "journal": _switch_or(list_of(_matching(r"\+|[A-Z0-9_]+=[^\0]*", "FIELD=value or +"))),
    "journal_dir": Kind(scalar(_FULL_PATH)),
    "syslog": SWITCH,
    "reports": _switch_or(Kind(scalar(_matching(_NAME, "a channel's name")))),
    "bans": SWITCH,
    "maxretry": count(1, MOST_RETRIES),
    "findtime": _TIME,
    "bantime": _TIME,
    "bantime_factor": Kind(scalar(_matching(r"[1-9][0-9]{0,2}(\.[0-9]{1,3})?", "1 to 999")), float),
    "max_bantime": _TIME,
    "ignore": list_of(parse_span),
    "ports": list_of(_as_typed(fail2ban_values.ports)),
    "protocol": list_of(_as_typed(fail2ban_values.protocols)),
    "ipv6_prefix": count(32, 128),
    "dry_run": SWITCH,
    "enabled": SWITCH,
}


def _parse_jail(node: yaml.Node) -> Fields:
    fields = fields_of(node, {name: kind.parse for name, kind in _FIELDS.items()})
    sources = {name for name in _SOURCES if fields.get(name)}
    if fields.get("enabled", True) and not sources:
        hint = "to change one of fail2ban's, edit its jail.local"
        raise BadNode(node, f"a jail needs a source: {', '.join(_SOURCES)}; {hint}")
    if sources - {"reports", "bans"} and not (fields.get("filter") or fields.get("regex")):
        raise BadNode(node, "a jail that reads a log needs a `filter` or a `regex`")
    if "filter" in fields and "regex" in fields:
        raise BadNode(node, "give `filter` or `regex`, not both")
    return fields


def _parse_jails(node: yaml.Node) -> dict[str, Fields]:
    name_of = scalar(_matching(_NAME, "a name of letters, digits, - and _"))
    return {name_of(name): _parse_jail(value) for name, value in entries_of(node)}


def _show_jails(jails: dict[str, Fields]) -> dict[str, Fields]:
    return {
        name: {key: _FIELDS[key].show(value) for key, value in fields.items()}
        for name, fields in jails.items()
    }


JAIL_SETTINGS = {
    "jails": Setting(Kind(_parse_jails, _show_jails), "{}", "Jails by name, which ban from logs."),
    "fail2ban_dir": Setting(
        _optional(lambda text: Path(_FULL_PATH(text))),
        "none",
        "A fail2ban configuration whose enabled jails to run, and whose filters to use.",
    ),
    "fail2ban_dry_run": Setting(SWITCH, "false", "Its jails only report."),
    "resolve_log_names": Setting(SWITCH, "false", "Look up the host names that logs hold."),
    "reports.group": Setting(
        _optional(_matching(r"[\w.$@-]{1,64}", "a group's name or number")),
        "none",
        "Who besides root may report to jails, read reports, and send syslog datagrams.",
    ),
}


@dataclass(frozen=True)
class JailPlan:
    jails: tuple[Jail, ...] = ()
    group: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    unsupported: tuple[str, ...] = ()
    unresolved: frozenset[str] = frozenset()


def as_range(span: Span) -> tuple[int, int]:
    offset = MAPPED if span.version == 4 else 0
    return span.first + offset, span.last + offset


def load_jails(config: Mapping[str, Any], running: JailPlan | None = None) -> JailPlan:
    """A fault in our own file is an error. One in fail2ban's never stops a start or a jail."""
    folder, own = config["fail2ban_dir"], config["jails"]
    if not folder and not own:
        return JailPlan()
    from ebph.jails import fail2ban_jails

    resolves, imported = config["resolve_log_names"], fail2ban_jails.Imported()
    try:
        imported = fail2ban_jails.import_jails(folder, resolves) if folder else imported
    except BadInput as error:
        if running:
            raise
        imported.failed["fail2ban_dir"] = str(error)
    jails, failed = [], {name: why for name, why in imported.failed.items() if name not in own}
    for jail in (each for each in imported.jails if each.name not in own):
        try:
            jails.append(_checked(jail))
        except BadInput as error:
            failed[jail.name] = str(error)
    for jail in (each for each in (running or JailPlan()).jails if each.name in failed):
        imported.unsupported.append(f"jail {jail.name}: it runs as before: {failed.pop(jail.name)}")
        jails.append(jail)
    jails = [replace(jail, dry_run=jail.dry_run or config["fail2ban_dry_run"]) for jail in jails]
    for name, fields in own.items():
        try:
            if fields.get("enabled", True):
                jails.append(
                    _checked(replace(_jail(name, fields, folder), resolves_names=resolves))
                )
        except BadInput as error:
            raise BadInput(f"jails: {name}: {error}") from error
    if len(jails) > MOST_JAILS:
        raise BadInput(f"over {MOST_JAILS} jails are enabled")
    notes = (n for n in imported.unsupported if not n.startswith(tuple(f"jail {o}:" for o in own)))
    group = _group_id(config["reports.group"])
    return JailPlan(tuple(jails), group, failed, tuple(notes), frozenset(imported.unresolved))


def _checked(jail: Jail) -> Jail:
    from ebph.jails.native import Scanner

    if jail.filter:
        Scanner(jail.filter)
    return jail


def _group_id(name: str | None) -> int:
    try:
        return int(name or 0) if not name or name.isdigit() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise BadInput(f"reports.group: there is no group {name}") from None


def _filter(fields: Fields, fail2ban: Path | None) -> Filter | None:
    from ebph.jails.filters import find_filter

    if "regex" in fields:
        filter = Filter(fields["regex"], dates=("{^LN-BEG}",))
    elif name := fields.get("filter") or ("recidive" if fields.get("bans") else None):
        only_journal = {each for each in _SOURCES if fields.get(each)} == {"journal"}
        filter = find_filter(name, fail2ban, only_journal)
    else:
        return None
    ignores = filter.ignores + fields.get("ignoreregex", ())
    return replace(filter, ignores=ignores, dates=fields.get("datepattern") or filter.dates)


def _journal(fields: Fields, filter: Filter | None) -> tuple[str, ...] | None:
    if not (match := fields.get("journal")):
        return None
    if match is True and not (match := filter and filter.journal_match):
        raise BadInput("its filter names no entries; write, say, journal: _SYSTEMD_UNIT=a.service")
    place = [f"--directory={fields['journal_dir']}"] if "journal_dir" in fields else []
    return (*place, "--", *match)


def _jail(name: str, fields: Fields, fail2ban: Path | None) -> Jail:
    filter, factor = _filter(fields, fail2ban), float(fields.get("bantime_factor", 1))
    ports = fail2ban_values.ports(",".join(fields.get("ports") or ["all"]))
    protocols = fail2ban_values.protocols(",".join(fields.get("protocol") or ["all"]))
    factors = tuple(factor**step for step in range(_MOST_GROWTH_STEPS))
    copied = {"maxretry", "findtime", "bantime", "ipv6_prefix", "dry_run", "syslog"} & fields.keys()
    return Jail(
        name,
        filter,
        files=tuple(map(LogFile, fields.get("file", ()))),
        journal=_journal(fields, filter),
        channel=name if fields.get("reports") is True else fields.get("reports") or None,
        reads_bans=fields.get("bans", False),
        growth=Growth(factors, fields.get("max_bantime", FOREVER)) if factor > 1 else None,
        ignore=tuple(map(as_range, fields.get("ignore", ()))),
        protocols=protocols or (_TCP_AND_UDP if ports else ()),
        ports=ports,
        zone=dates.parse_zone(fields["timezone"]) if "timezone" in fields else None,
        **{key: fields[key] for key in copied},
    )
