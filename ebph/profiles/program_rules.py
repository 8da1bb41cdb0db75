"""The `programs` setting: rules by executable or unit."""

import re
from typing import Annotated

import yaml
from msgspec import Struct

from ebph.config.kinds import Kind, about, one_or_more, record, scalar, show_records
from ebph.config.nodes import BadNode, items_of
from ebph.kernel.loader.layout import const

MODES = ("respond", "report", "ignore")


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


class ProgramRule(Struct, frozen=True):
    """What ebpH does about the programs that match both `exe` and `unit`."""

    exe: Annotated[tuple[str, ...], one_or_more(_parse_exe)] = ()
    unit: Annotated[tuple[str, ...], one_or_more(_parse_unit)] = ()
    mode: Annotated[str, scalar(_parse_mode)] = "respond"
    own_profiles: bool = False

    def __post_init__(self) -> None:
        if not self.exe and not self.unit:
            raise ValueError('a rule needs `exe` or `unit`; for every program, write exe: "*"')
        if self.own_profiles and (self.exe or not self.unit):
            raise ValueError("own_profiles applies to a whole unit: give `unit` and no `exe`")


def _parse_rules(node: yaml.Node) -> tuple[ProgramRule, ...]:
    if len(nodes := items_of(node)) > const.MAX_RULES:
        raise BadNode(node, f"over {const.MAX_RULES} rules; one rule can list many exe or unit")
    rules = tuple(map(record(ProgramRule).parse, nodes))
    if sum(len(rule.unit) for rule in rules) > const.MAX_UNITS:
        raise BadNode(node, f"over {const.MAX_UNITS} units; name their slice instead")
    return rules


Programs = Annotated[
    tuple[ProgramRule, ...],
    Kind(_parse_rules, show_records),
    about("Rules by executable or unit. The first match wins."),
]
