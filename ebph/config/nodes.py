"""YAML as nodes, which keep each value as it was typed and know its line."""

import contextlib
import difflib
import sys
from collections.abc import Iterable
from itertools import chain

import yaml

_SIZE_OF_NODE = 8
_LARGEST_EXPANSION = 8 << 20


class BadNode(Exception):
    """A problem with the value on a known line."""

    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(problem)
        self.line = node.start_mark.line + 1


def _compose_quickly(content: bytes | str) -> yaml.Node | None:
    """Uses libyaml's parser, for thousands of rules, but not its composer, which deep nesting
    crashes. Returns None on an error, which the Python parser words better."""
    with contextlib.suppress(AttributeError, yaml.YAMLError):  # PyYAML can be built without it
        parser, composer = yaml.CSafeLoader(content), yaml.SafeLoader("")
        for method in ("check_event", "peek_event", "get_event"):
            setattr(composer, method, getattr(parser, method))
        return composer.get_single_node()
    return None


def _expanded_size(node: yaml.Node, known: dict[int, int]) -> int:
    """Returns roughly how many bytes the node would take with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return _SIZE_OF_NODE + len(node.value)
    if id(node) not in known:
        known[id(node)] = sys.maxsize  # for one that holds itself
        inner = (
            chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        )
        known[id(node)] = _SIZE_OF_NODE + sum(_expanded_size(each, known) for each in inner)
    return known[id(node)]


def compose(content: bytes | str) -> yaml.Node:
    try:
        node = _compose_quickly(content) or yaml.compose(content, yaml.SafeLoader)
        if node and _expanded_size(node, {}) > _LARGEST_EXPANSION + len(content) * _SIZE_OF_NODE:
            raise BadNode(node, "its anchors repeat too much; write the values out")
    except RecursionError:
        raise yaml.YAMLError("it is nested too deeply") from None
    start = yaml.Mark("", 0, 0, 0, None, 0)
    return node or yaml.ScalarNode("tag:yaml.org,2002:null", "", start, start)


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def text_of(node: yaml.Node) -> str:
    """Returns the text as typed. YAML's own guesses would read 010 as 8 and 1:30 as 90."""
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


def items_of(node: yaml.Node) -> list[yaml.Node]:
    if is_null(node):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise BadNode(node, "expected a list of rules, each starting with `-`")
    return list(node.value)
