"""The kinds of value that a setting can have, and how a field's annotation chooses one.

A bool, a Literal and an int with bounds need nothing more than their type, which msgspec
checks. Any other field names its Kind, as in `Annotated[int, duration()]`.
"""

import re
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
import yaml

from ebph._times import FOREVER, SECOND, format_duration, parse_duration
from ebph.config.nodes import BadNode, entries_of, is_null, nearest, text_of

_T = TypeVar("_T")
_R = TypeVar("_R", bound=msgspec.Struct)
NEVER = FOREVER  # as a limit
_SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Kind(Generic[_T]):
    """How a value is read from its YAML node, and how `get` shows it so that it reads back."""

    parse: Callable[[yaml.Node], _T]
    show: Callable[[_T], object] = lambda value: value
    has_entries: bool = False  # `get` and `set` reach KEY.NAME and KEY.NAME.FIELD


def about(meaning: str, **constraints: Any) -> msgspec.Meta:
    """Returns a setting's line in the manual, with any constraints that msgspec is to check."""
    return msgspec.Meta(description=meaning, **constraints)


def scalar(parse: Callable[[str], _T], show: Callable[[_T], object] = lambda v: v) -> Kind[_T]:
    """Returns the kind of a single value. `parse` raises ValueError with what the user is told."""

    def parse_node(node: yaml.Node) -> _T:
        try:
            return parse(text_of(node))
        except ValueError as error:
            raise BadNode(node, str(error)) from error

    return Kind(parse_node, show)


def _checked(type: Any, read: Callable[[str], object], problem: str) -> Kind[Any]:
    def parse(text: str) -> Any:
        try:
            return msgspec.convert(read(text), type)
        except (msgspec.ValidationError, UnicodeError):
            raise ValueError(f"{text!r} is {problem}") from None

    return scalar(parse)


def _whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9](_?[0-9]){0,18}", text) else None


SWITCH: Kind[bool] = _checked(
    bool, lambda t: _SWITCH_WORDS.get(t.lower()), "neither true nor false"
)


def count(least: int, most: int, may_be_never: bool = False) -> Kind[int]:
    bounded = Annotated[int, msgspec.Meta(ge=least, le=most)]
    problem = f"not a whole number from {least} to {most}" + ", or never" * may_be_never
    kind = _checked(bounded, _whole_number, problem)
    return or_word(kind, "never", NEVER) if may_be_never else kind


def one_of(words: Any) -> Kind[Any]:
    """Returns the kind of a Literal's words, in any case."""
    return _checked(words, str.lower, f"none of {', '.join(typing.get_args(words))}")


def or_word(kind: Kind[_T], word: str, value: _T) -> Kind[_T]:
    """Returns a kind that also takes a word, such as `never`, which stands for `value`."""
    return Kind(
        lambda node: value if text_of(node).lower() == word else kind.parse(node),
        lambda each: word if each == value else kind.show(each),
    )


def duration(least: int = 0, may_be_forever: bool = True) -> Kind[int]:
    def parse(text: str) -> int:
        duration = parse_duration(text)
        if duration < least:
            raise ValueError(f"{text!r} is too short; the least is {format_duration(least)}")
        if duration == FOREVER and not may_be_forever:
            raise ValueError("this cannot be forever")
        return duration

    return scalar(parse, format_duration)


BAN_TIME = or_word(duration(least=SECOND), "never", 0)


def short_text(longest: int) -> Kind[str]:
    def parse(text: str) -> str:
        if len(text.encode()) > longest:
            raise ValueError(f"this text may have {longest} bytes at most")
        return text

    return scalar(parse)


def parse_path(text: str) -> Path:
    if not text.startswith("/") or "\0" in text:
        raise ValueError(f"{text!r} is not a full path; ebpH reads files, and does not fetch them")
    text.encode()
    return Path(text)


def one_or_more(
    parse: Callable[[str], _T], show: Callable[[_T], object] = lambda value: value
) -> Kind[tuple[_T, ...]]:
    """Returns the kind of a list that is not empty. A list of one is shown as a single value."""
    item = scalar(parse)

    def parse_node(node: yaml.Node) -> tuple[_T, ...]:
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not nodes:
            raise BadNode(node, "the list is empty")
        return tuple(map(item.parse, nodes))

    return Kind(parse_node, lambda all: show(all[0]) if len(all) == 1 else list(map(show, all)))


def list_of(parse: Callable[[str], _T], show: Callable[[_T], object] = str) -> Kind[tuple[_T, ...]]:
    """Returns the kind of a list without repeats. A single value will do for a list of one."""

    def parse_node(node: yaml.Node) -> tuple[_T, ...]:
        if is_null(node) or node.value == []:
            return ()
        return tuple(dict.fromkeys(one_or_more(parse).parse(node)))

    return Kind(parse_node, lambda items: list(map(show, items)))


def kind_of(annotation: Any) -> Kind[Any]:
    type, *notes = (
        typing.get_args(annotation) if typing.get_origin(annotation) is Annotated else [annotation]
    )
    if named := [note for note in notes if isinstance(note, Kind)]:
        return named[0]
    if typing.get_origin(type) in (typing.Union, types.UnionType):  # None stands for "not given"
        return kind_of(typing.get_args(type)[0])
    if typing.get_origin(type) is Literal:
        return one_of(type)
    if type is int:
        return count(notes[0].ge, notes[0].le)
    if type is bool:
        return SWITCH
    raise TypeError(f"{annotation} needs a Kind")


@cache
def _fields(type: type[msgspec.Struct]) -> Mapping[str, tuple[Kind[Any], object]]:
    return {each.name: (kind_of(each.type), each.default) for each in msgspec.structs.fields(type)}


def show_record(value: msgspec.Struct) -> dict[str, object]:
    """Returns a record as a user would write it: without empty lists, or with `omit_defaults`
    without any default."""
    is_brief = value.__struct_config__.omit_defaults
    return {
        name: kind.show(field)
        for name, (kind, default) in _fields(type(value)).items()
        if (field := getattr(value, name)) != default or not (is_brief or field == ())
    }


def record(type: type[_R], if_missing: str = "") -> Kind[_R]:
    """Returns the kind of a mapping with a Struct's fields, which its `__post_init__` may refuse.

    `if_missing` is the message for a required field that is not given, whose name fills any `{}`.
    """

    def parse(node: yaml.Node) -> _R:
        fields, given = _fields(type), {}
        for key, value in entries_of(node):
            if (name := text_of(key)) not in fields:
                if is_null(value):
                    raise BadNode(key, f"{name!r} has no key; write several values as [a, b]")
                raise BadNode(key, f"unknown key {name!r}; did you mean {nearest(name, fields)!r}?")
            given[name] = fields[name][0].parse(value)
        for name, (_, default) in fields.items():
            if default is msgspec.NODEFAULT and name not in given:
                raise BadNode(node, if_missing.format(name))
        try:
            return type(**given)
        except ValueError as error:
            raise BadNode(node, str(error)) from error

    return Kind(parse, show_record)


def show_records(values: tuple[msgspec.Struct, ...]) -> list[dict[str, object]]:
    return list(map(show_record, values))
