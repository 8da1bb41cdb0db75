"""The settings of jails."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

import yaml
from msgspec import Meta, Struct

from ebph._addresses import Span, parse_span
from ebph._times import SECOND
from ebph.config.kinds import SWITCH, Kind, about, duration, list_of, record, scalar, show_record
from ebph.config.nodes import BadNode, entries_of, is_null
from ebph.config.schema import Section
from ebph.jails import dates, fail2ban_values
from ebph.jails.definitions import MOST_RETRIES

_T = TypeVar("_T")
_NAME = r"[A-Za-z0-9][\w@-]{0,62}"
_SOURCES = ("file", "journal", "syslog", "reports", "bans")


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


def _switch_or(kind: Kind[_T]) -> Kind[_T | bool]:
    def parse(node: yaml.Node) -> _T | bool:
        try:
            return SWITCH.parse(node)
        except BadNode:
            return kind.parse(node)

    return Kind(parse, lambda value: value if isinstance(value, bool) else kind.show(value))


def _optional(parse: Callable[[str], _T]) -> Kind[_T | None]:
    return Kind(
        lambda node: None if is_null(node) or node.value == "none" else scalar(parse).parse(node),
        lambda value: "none" if value is None else str(value),
    )


def _patterns(node: yaml.Node) -> tuple[str, ...]:
    """Reads one or more patterns, and keeps the spaces at their ends, which count."""
    nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return tuple(each.value.strip("\n") for each in nodes if scalar(_as_typed(str)).parse(each))


def _fields(node: yaml.Node) -> Mapping[str, str]:
    text = scalar(_as_typed(str))
    if not (fields := {text.parse(name): text.parse(value) for name, value in entries_of(node)}):
        raise BadNode(node, "give a pattern for each field, such as request.remote_ip: <ADDR>")
    return fields


_FULL_PATH = _matching("/[^\0]*", "a full path")
_JOURNAL_MATCH = _matching(r"\+|[A-Z0-9_]+=[^\0]*", "FIELD=value or +")
_FACTOR = _matching(r"[1-9][0-9]{0,2}(\.[0-9]{1,3})?", "1 to 999")
_Texts = tuple[str, ...] | None
_Time = Annotated[int | None, duration(least=SECOND // 10)]


class JailSettings(Struct, frozen=True, omit_defaults=True):
    """One jail as the configuration gives it. A field that is not given is None."""

    filter: Annotated[str | None, scalar(_as_typed(str))] = None
    regex: Annotated[_Texts, Kind(_patterns, list)] = None
    fields: Annotated[Mapping[str, str] | None, Kind(_fields, dict)] = None
    ignoreregex: Annotated[_Texts, Kind(_patterns, list)] = None
    datepattern: Annotated[_Texts, list_of(_as_typed(lambda t: dates.date_regexes([t])))] = None
    timezone: Annotated[str | None, scalar(_as_typed(dates.parse_zone))] = None
    file: Annotated[_Texts, list_of(_FULL_PATH)] = None
    journal: Annotated[_Texts | bool, _switch_or(list_of(_JOURNAL_MATCH))] = None
    journal_dir: Annotated[str | None, scalar(_FULL_PATH)] = None
    syslog: bool | None = None
    reports: Annotated[
        str | bool | None, _switch_or(scalar(_matching(_NAME, "a channel's name")))
    ] = None
    bans: bool | None = None
    maxretry: Annotated[int, Meta(ge=1, le=MOST_RETRIES)] | None = None
    findtime: _Time = None
    bantime: _Time = None
    bantime_factor: Annotated[str | None, scalar(_FACTOR, float)] = None
    max_bantime: _Time = None
    ignore: Annotated[tuple[Span, ...] | None, list_of(parse_span)] = None
    ports: Annotated[_Texts, list_of(_as_typed(fail2ban_values.ports))] = None
    protocol: Annotated[_Texts, list_of(_as_typed(fail2ban_values.protocols))] = None
    ipv6_prefix: Annotated[int, Meta(ge=32, le=128)] | None = None
    dry_run: bool | None = None
    enabled: bool | None = None

    def __post_init__(self) -> None:
        if self.enabled is not False and not self.sources:
            hint = "to change one of fail2ban's, edit its jail.local"
            raise ValueError(f"a jail needs a source: {', '.join(_SOURCES)}; {hint}")
        ways = [name for name in ("filter", "regex", "fields") if getattr(self, name) is not None]
        if self.sources - {"reports", "bans"} and not (self.filter or self.regex or self.fields):
            raise ValueError("a jail that reads a log needs a `filter` or a `regex`, or `fields`")
        if len(ways) > 1:
            raise ValueError(f"give `{ways[0]}` or `{ways[1]}`, not both")

    @property
    def sources(self) -> set[str]:
        return {name for name in _SOURCES if getattr(self, name)}


def _parse_jails(node: yaml.Node) -> Mapping[str, JailSettings]:
    name = scalar(_matching(_NAME, "a name of letters, digits, - and _"))
    return {name.parse(key): record(JailSettings).parse(value) for key, value in entries_of(node)}


def _show_jails(jails: Mapping[str, JailSettings]) -> object:
    return {name: show_record(jail) for name, jail in jails.items()}


class ReportSettings(Section, frozen=True):
    """The `reports` section of the settings: who may use the reporting API."""

    prefix: ClassVar[str] = "reports."
    group: Annotated[
        str | None,
        _optional(_matching(r"[\w.$@-]{1,64}", "a group's name or number")),
        about("Who besides root may report to jails, read reports, and send syslog datagrams."),
    ] = None


class JailsConfig(Section, frozen=True):
    """The jails, and the keys beside them that bear on all."""

    jails: Annotated[
        Mapping[str, JailSettings],
        Kind(_parse_jails, _show_jails, has_entries=True),
        about("Jails by name, which ban from logs."),
    ] = {}
    fail2ban_dir: Annotated[
        Path | None,
        _optional(lambda text: Path(_FULL_PATH(text))),
        about("A fail2ban configuration whose enabled jails to run, and whose filters to use."),
    ] = None
    fail2ban_dry_run: Annotated[bool, about("Its jails only report.")] = False
    resolve_log_names: Annotated[bool, about("Look up the host names that logs hold.")] = False
    reports: ReportSettings = ReportSettings()
