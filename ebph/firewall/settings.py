"""The settings of the firewall section."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from ebph._addresses import parse_span
from ebph.config.kinds import (
    BadNode,
    Kind,
    Setting,
    count,
    fields_of,
    list_of,
    one_of,
    one_or_more,
    rule_nodes,
    scalar,
    short_text,
)
from ebph.firewall import rules
from ebph.firewall.interfaces import MODES, is_pattern
from ebph.firewall.rules import Rule
from ebph.kernel.loader.layout import const

_MOST_RULE_VALUES = 500_000
_LONGEST_NAME = 200


def _parse_interface(text: str) -> str:
    longest = 64 if is_pattern(text) else 15
    if not text.isprintable() or len(text.encode()) > longest or re.search(r"[\s/:,]", text):
        raise ValueError(f"{text!r} is not an interface's name; write several as [eth0, eth1]")
    return text


def _parse_exact_interface(text: str) -> str:
    if is_pattern(text):
        raise ValueError(f"{text!r} is a pattern; a rule takes exact names")
    return _parse_interface(text)


def parse_path(text: str) -> Path:
    if not text.startswith("/") or "\0" in text:
        raise ValueError(f"{text!r} is not a full path; ebpH reads files, and does not fetch them")
    text.encode()
    return Path(text)


def _parse_flag(text: str) -> str:
    if text.lower() not in rules.FLAGS:
        raise ValueError(f"{text!r} is none of {', '.join(rules.FLAGS)}; write several as a list")
    return text.lower()


_RULE_FIELDS: dict[str, Callable[[yaml.Node], Any]] = {
    "action": one_of(*rules.ACTIONS).parse,
    "name": short_text(_LONGEST_NAME).parse,
    "interface": one_or_more(_parse_exact_interface),
    "src": one_or_more(parse_span),
    "dst": one_or_more(parse_span),
    "proto": one_or_more(rules.parse_protocol),
    "sport": one_or_more(rules.parse_ports),
    "dport": one_or_more(rules.parse_ports),
    "flags": one_or_more(_parse_flag),
    "no_flags": one_or_more(_parse_flag),
    "icmp_type": one_or_more(rules.parse_icmp_type),
    "rate": scalar(rules.parse_rate),
    "burst": count(1, 10_000_000).parse,
}


def _parse_rule(node: yaml.Node) -> Rule:
    fields = fields_of(node, _RULE_FIELDS)
    if "action" not in fields:
        raise BadNode(node, "a rule needs an `action`: pass, drop or limit")
    try:
        return Rule(**fields)
    except ValueError as error:
        raise BadNode(node, str(error)) from error


def _parse_rules(node: yaml.Node) -> tuple[Rule, ...]:
    nodes = rule_nodes(node)
    if len(nodes) > const.MAX_PACKET_RULES:
        raise BadNode(node, f"over {const.MAX_PACKET_RULES} rules; one rule can list many values")
    # Counted first, since with aliases a short file can hold very many.
    values = (
        value for each in nodes if isinstance(each, yaml.MappingNode) for _, value in each.value
    )
    if sum(len(v.value) for v in values if isinstance(v, yaml.SequenceNode)) > _MOST_RULE_VALUES:
        raise BadNode(node, f"over {_MOST_RULE_VALUES} values in all; move addresses to a list")
    return tuple(map(_parse_rule, nodes))


_ADDRESSES = list_of(parse_span)
_FILES = list_of(parse_path)
FIREWALL_SETTINGS = {
    "firewall.interfaces": Setting(
        list_of(_parse_interface), "[]", "Names or patterns. With none, the firewall is off."
    ),
    "firewall.mode": Setting(
        one_of(*MODES), "auto", "`native`, `generic`, or `auto`: native where the driver has it."
    ),
    "firewall.policy": Setting(
        one_of("pass", "drop"), "pass", "`pass` or `drop`, for a packet that no rule matches."
    ),
    "firewall.allow": Setting(_ADDRESSES, "[]", "Sources that skip every other check."),
    "firewall.allow_files": Setting(_FILES, "[]", "Files of such sources."),
    "firewall.block": Setting(_ADDRESSES, "[]", "Sources whose packets are dropped."),
    "firewall.block_files": Setting(_FILES, "[]", "Files of such sources."),
    "firewall.never_ban": Setting(
        _ADDRESSES, "[]", "Sources that are filtered as usual, but never banned automatically."
    ),
    "firewall.rules": Setting(
        Kind(_parse_rules, lambda parsed: [rule.show() for rule in parsed]),
        "[]",
        "Rules on packets. The first match wins.",
    ),
}
