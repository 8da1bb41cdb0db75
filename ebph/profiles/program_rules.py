"""The `programs` setting: rules by executable, unit, service, container or user."""

import os
import pwd
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

import yaml
from msgspec import Struct

from ebph.config.kinds import Kind, about, one_or_more, record, scalar, show_records
from ebph.config.nodes import BadNode, items_of
from ebph.kernel.loader.layout import const

MODES = ("respond", "report", "ignore")
_LONGEST_NAME = 1000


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


def _parse_name(text: str) -> str:
    if not 0 < len(text.encode()) <= _LONGEST_NAME:
        raise ValueError(f"a name or pattern has 1 to {_LONGEST_NAME} bytes")
    return text


def uid_of(user: str) -> int:
    if re.fullmatch("[0-9]{1,10}", user) and int(user) < 2**32 - 1:
        return int(user)
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise ValueError(f"this host has no user {user!r}; give a name or a number") from None


def _parse_user(text: str) -> str:
    uid_of(text)
    return text


class ProgramRule(Struct, frozen=True):
    """What ebpH does about the programs that match every field that the rule has."""

    exe: Annotated[tuple[str, ...], one_or_more(_parse_exe)] = ()
    unit: Annotated[tuple[str, ...], one_or_more(_parse_unit)] = ()
    mode: Annotated[str, scalar(_parse_mode)] = "respond"
    own_profiles: bool = False
    container: Annotated[tuple[str, ...], one_or_more(_parse_name)] = ()
    user: Annotated[tuple[str, ...], one_or_more(_parse_user)] = ()
    service: Annotated[tuple[str, ...], one_or_more(_parse_name)] = ()

    def __post_init__(self) -> None:
        if not self.exe and not self.unit and not self.has_conditions:
            raise ValueError(
                "a rule needs `exe` or `unit`, or else `service`, `container` or `user`; for every"
                ' program, write exe: "*"'
            )
        if self.own_profiles and (self.exe or self.has_conditions or not self.unit):
            raise ValueError("own_profiles applies to a whole unit: give `unit` and no `exe`")

    @property
    def has_conditions(self) -> bool:
        """Returns whether it depends on more than a process's program and unit."""
        return bool(self.container or self.user or self.service)

    def takes_service(self, name: str, container: str | None) -> bool:
        names = (name, name.removesuffix(".service"), os.path.basename(name))
        return _any_matches(self.service, names) and _any_matches(
            self.container, [container] if container else []
        )


def _any_matches(patterns: Sequence[str], names: Sequence[str]) -> bool:
    return not patterns or any(
        each == name or fnmatchcase(name, each) for each in patterns for name in names
    )


def service_rules(rules: Sequence[ProgramRule], name: str, container: str | None) -> int:
    """Returns a bit for each rule that names this service, or its container."""
    return sum(
        1 << n
        for n, rule in enumerate(rules)
        if (rule.service or rule.container) and rule.takes_service(name, container)
    )


def service_mode(rules: Sequence[ProgramRule], name: str, container: str | None) -> str:
    """Returns the mode of the first rule that is about the whole service."""
    whole = (
        rule
        for rule in rules
        if not rule.exe and not rule.user and (not rule.unit or name in rule.unit)
    )
    return next((rule.mode for rule in whole if rule.takes_service(name, container)), "respond")


def _parse_rules(node: yaml.Node) -> tuple[ProgramRule, ...]:
    if len(nodes := items_of(node)) > const.MAX_RULES:
        raise BadNode(node, f"over {const.MAX_RULES} rules; one rule can list many exe or unit")
    rules = tuple(map(record(ProgramRule).parse, nodes))
    if sum(len(rule.unit) for rule in rules) > const.MAX_UNITS:
        raise BadNode(node, f"over {const.MAX_UNITS} units; name their slice instead")
    if sum(len(rule.user) for rule in rules) > const.MAX_RULE_USERS:
        raise BadNode(node, f"over {const.MAX_RULE_USERS} users")
    return rules


Programs = Annotated[
    tuple[ProgramRule, ...],
    Kind(_parse_rules, show_records),
    about("Rules by executable, unit, service, container or user. The first match wins."),
]
