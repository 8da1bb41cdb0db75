"""Every setting, in one table that drives validation, `get`, `set` and the reference page."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import yaml

from ebph._times import FOREVER, SECOND, format_duration, parse_duration
from ebph.kernel.layout import const
from ebph.profiles.policy import MODES, Rule


class BadNode(Exception):
    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(problem)
        self.line = node.start_mark.line + 1


@dataclass(frozen=True)
class Kind:
    parse: Callable[[yaml.Node], Any]
    show: Callable[[Any], Any] = lambda value: value


@dataclass(frozen=True)
class Setting:
    kind: Kind
    default: str
    help: str


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def text_of(node: yaml.Node) -> str:
    """The text as typed: YAML's own guesses would read 010 as 8 and 1:30 as 90."""
    if not isinstance(node, yaml.ScalarNode):
        raise BadNode(node, "expected a single value, not a list or a mapping")
    if not node.value.strip():
        raise BadNode(node, "the value is missing")
    return str(node.value).strip()


def entries_of(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    if _is_null(node):
        return []
    if not isinstance(node, yaml.MappingNode):
        raise BadNode(node, "expected `key: value` pairs")
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if (name := text_of(key)) in lines:
            raise BadNode(key, f"{name!r} is already set on line {lines[name]}")
        lines[name] = key.start_mark.line + 1
    return list(node.value)


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _scalar(parse: Callable[[str], Any]) -> Callable[[yaml.Node], Any]:
    def parse_node(node: yaml.Node) -> Any:
        try:
            return parse(text_of(node))
        except ValueError as error:
            raise BadNode(node, str(error)) from error

    return parse_node


def _parse_switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on")


def _count(least: int, most: int, may_be_never: bool = False) -> Kind:
    def parse(text: str) -> int:
        if may_be_never and text.lower() == "never":
            return int(const.NEVER)
        if not re.fullmatch(r"[0-9](_?[0-9]){0,18}", text) or not least <= int(text) <= most:
            other = ", or never" if may_be_never else ""
            raise ValueError(f"{text!r} is not a whole number from {least} to {most}{other}")
        return int(text)

    return Kind(_scalar(parse), lambda value: "never" if value == const.NEVER else value)


def _duration(least: int = 0, may_be_forever: bool = True) -> Kind:
    def parse(text: str) -> int:
        duration = parse_duration(text)
        if duration < least:
            raise ValueError(f"{text!r} is too short; the least is {format_duration(least)}")
        if duration == FOREVER and not may_be_forever:
            raise ValueError("this cannot be forever")
        return duration

    return Kind(_scalar(parse), format_duration)


def _parse_factor(text: str) -> int | float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,4})?", text):
        raise ValueError(f"{text!r} is not a number such as 0, 0.5 or 2")
    return float(text) if "." in text else int(text)


def _parse_mode(text: str) -> str:
    if text not in MODES:
        raise ValueError(f"{text!r} is not a mode; use ignore, report or respond")
    return text


def _parse_exe(text: str) -> str:
    if not text.startswith(("/", "*")) or "\0" in text:
        raise ValueError(f"{text!r} is not a full path or a pattern for one, such as /usr/bin/*")
    text.encode()
    return text


def _parse_unit(text: str) -> str:
    if not re.fullmatch(r"[\w:.@\\-]{1,240}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a unit's exact name; to cover several, name their slice")
    return text if text.endswith((".service", ".scope", ".slice")) else f"{text}.service"


def _one_or_more(parse: Callable[[str], str]) -> Callable[[yaml.Node], tuple[str, ...]]:
    def parse_node(node: yaml.Node) -> tuple[str, ...]:
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not nodes:
            raise BadNode(node, "the list is empty")
        return tuple(map(_scalar(parse), nodes))

    return parse_node


_SWITCH = Kind(_scalar(_parse_switch))
_RULE_FIELDS: dict[str, Callable[[yaml.Node], Any]] = {
    "exe": _one_or_more(_parse_exe),
    "unit": _one_or_more(_parse_unit),
    "mode": _scalar(_parse_mode),
    "own_profiles": _SWITCH.parse,
}


def _parse_rule(node: yaml.Node) -> Rule:
    fields = {}
    for key, value in entries_of(node):
        if (name := text_of(key)) not in _RULE_FIELDS:
            raise BadNode(
                key, f"unknown key {name!r}; did you mean {nearest(name, _RULE_FIELDS)!r}?"
            )
        fields[name] = _RULE_FIELDS[name](value)
    rule = Rule(**fields)
    if not rule.exe and not rule.unit:
        raise BadNode(node, 'a rule needs `exe` or `unit`; for every program, write exe: "*"')
    if rule.own_profiles and (rule.exe or not rule.unit):
        raise BadNode(node, "own_profiles applies to a whole unit: give `unit` and no `exe`")
    return rule


def _parse_rules(node: yaml.Node) -> tuple[Rule, ...]:
    if _is_null(node):
        return ()
    if not isinstance(node, yaml.SequenceNode):
        raise BadNode(node, "expected a list of rules, each starting with `-`")
    if len(node.value) > const.MAX_RULES:
        raise BadNode(node, f"over {const.MAX_RULES} rules; one rule can list many exe or unit")
    rules = tuple(map(_parse_rule, node.value))
    if sum(len(rule.unit) for rule in rules) > const.MAX_UNITS:
        raise BadNode(node, f"over {const.MAX_UNITS} units; name their slice instead")
    return rules


def _show_rule(rule: Rule) -> dict[str, Any]:
    lists = {"exe": rule.exe, "unit": rule.unit}
    named = {
        key: items[0] if len(items) == 1 else list(items) for key, items in lists.items() if items
    }
    return named | {"mode": rule.mode, "own_profiles": rule.own_profiles}


_BILLION = 10**9
SETTINGS = {
    "profiles.enabled": Setting(_SWITCH, "true", "Learn and check system calls."),
    "profiles.normal_wait": Setting(
        _duration(), "7d", "How long a profile stays frozen before it turns normal."
    ),
    "profiles.min_stable_calls": Setting(
        _count(1, 1000 * _BILLION),
        "500",
        "Calls without a new pair that a profile needs to freeze.",
    ),
    "profiles.anomaly_limit": Setting(
        _count(0, _BILLION, may_be_never=True),
        "30",
        "More scattered anomalies than this within `normal_wait` start a probation.",
    ),
    "profiles.tolerize_limit": Setting(
        _count(0, _BILLION, may_be_never=True), "12", "A burst with a higher LFC is never learned."
    ),
    "profiles.upgrade_probation": Setting(
        _duration(), "1d", "Stands in for `normal_wait` after a vouched upgrade."
    ),
    "profiles.high_score": Setting(
        _count(1, _BILLION, may_be_never=True), "32", "The score from which an anomaly is `high`."
    ),
    "profiles.max_profiles": Setting(
        _count(10, 15000), "12000", "Past this many, the least established profiles are evicted."
    ),
    "profiles.save_interval": Setting(
        _duration(least=SECOND // 10), "10m", "How often changed profiles are saved."
    ),
    "profiles.log_new_sequences": Setting(_SWITCH, "false", "Log what training profiles learn."),
    "response.delay_factor": Setting(
        Kind(_scalar(_parse_factor)),
        "0",
        "Each call is delayed by this times 2^LFC times 10 ms. 0 only reports.",
    ),
    "response.max_delay": Setting(
        _duration(may_be_forever=False), "60s", "The longest delay of one call."
    ),
    "response.max_hold": Setting(_duration(), "10m", "The most delay in one burst."),
    "response.deny_exec_lfc": Setting(
        _count(1, const.FRAME, may_be_never=True), "never", "Refuse exec at this LFC or above."
    ),
    "response.dry_run": Setting(_SWITCH, "false", "Report delays and refusals, but make none."),
    "programs": Setting(
        Kind(_parse_rules, lambda rules: [_show_rule(rule) for rule in rules]),
        "[]",
        "Rules by executable or unit. The first match wins.",
    ),
    "log.max_megabytes": Setting(_count(1, 100_000), "16", "The size at which a log is rotated."),
    "log.keep": Setting(_count(1, 1000), "5", "How many rotated files of each log are kept."),
}
