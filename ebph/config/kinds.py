"""The kinds of value that a setting can have, each read from its YAML node."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from ebph._times import FOREVER, SECOND, format_duration, parse_duration
from ebph.kernel.loader.layout import const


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
        problem = (
            "expected a single value, not a list or a mapping; one that ends in : needs quotes"
        )
        raise BadNode(node, problem)
    if not node.value.strip():
        raise BadNode(node, "the value is missing")
    return str(node.value).strip()


def entries_of(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    if is_null(node):
        return []
    if not isinstance(node, yaml.MappingNode):
        raise BadNode(node, "expected `key: value` pairs")
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if (name := text_of(key)) in lines:
            raise BadNode(key, f"{name!r} is already set on line {lines[name]}")
        lines[name] = key.start_mark.line + 1
    return list(node.value)


def is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def scalar(parse: Callable[[str], Any]) -> Callable[[yaml.Node], Any]:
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


def count(least: int, most: int, may_be_never: bool = False) -> Kind:
    def parse(text: str) -> int:
        if may_be_never and text.lower() == "never":
            return int(const.NEVER)
        if not re.fullmatch(r"[0-9](_?[0-9]){0,18}", text) or not least <= int(text) <= most:
            other = ", or never" if may_be_never else ""
            raise ValueError(f"{text!r} is not a whole number from {least} to {most}{other}")
        return int(text)

    return Kind(scalar(parse), lambda value: "never" if value == const.NEVER else value)


def duration(least: int = 0, may_be_forever: bool = True) -> Kind:
    def parse(text: str) -> int:
        duration = parse_duration(text)
        if duration < least:
            raise ValueError(f"{text!r} is too short; the least is {format_duration(least)}")
        if duration == FOREVER and not may_be_forever:
            raise ValueError("this cannot be forever")
        return duration

    return Kind(scalar(parse), format_duration)


def one_or_more(parse: Callable[[str], Any]) -> Callable[[yaml.Node], tuple[Any, ...]]:
    def parse_node(node: yaml.Node) -> tuple[Any, ...]:
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not nodes:
            raise BadNode(node, "the list is empty")
        return tuple(map(scalar(parse), nodes))

    return parse_node


def short_text(longest: int) -> Kind:
    def parse(text: str) -> str:
        if len(text.encode()) > longest:
            raise ValueError(f"this text may have {longest} bytes at most")
        return text

    return Kind(scalar(parse))


def one_of(*words: str) -> Kind:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"{text!r} is none of {', '.join(words)}")
        return text.lower()

    return Kind(scalar(parse))


def list_of(parse: Callable[[str], Any], show: Callable[[Any], Any] = str) -> Kind:
    """A single value will do for a list of one. Repeats are dropped."""

    def parse_node(node: yaml.Node) -> tuple[Any, ...]:
        if is_null(node) or node.value == []:
            return ()
        return tuple(dict.fromkeys(one_or_more(parse)(node)))

    return Kind(parse_node, lambda items: list(map(show, items)))


def fields_of(node: yaml.Node, parsers: Mapping[str, Callable[[yaml.Node], Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in entries_of(node):
        if (name := text_of(key)) not in parsers:
            if is_null(value):
                raise BadNode(key, f"{name!r} has no key; write several values as [a, b]")
            raise BadNode(key, f"unknown key {name!r}; did you mean {nearest(name, parsers)!r}?")
        fields[name] = parsers[name](value)
    return fields


def rule_nodes(node: yaml.Node) -> list[yaml.Node]:
    if is_null(node):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise BadNode(node, "expected a list of rules, each starting with `-`")
    return list(node.value)


def _parse_ban_time(node: yaml.Node) -> Any:
    return 0 if text_of(node).lower() == "never" else duration(least=SECOND).parse(node)


SWITCH = Kind(scalar(_parse_switch))
BAN_TIME = Kind(_parse_ban_time, lambda time: format_duration(time) if time else "never")
