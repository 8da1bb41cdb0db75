"""Reading the YAML configuration into validated values."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ebph._errors import BadInput, explain_os_error
from ebph.config.kinds import BadNode, entries_of, nearest, text_of
from ebph.profiles.settings import SETTINGS

Config = dict[str, Any]
_LARGEST_FILE = 8 << 20
_SECTIONS = {key.rpartition(".")[0] for key in SETTINGS} - {""}


def _compose_quickly(content: bytes | str) -> yaml.Node | None:
    """With libyaml's parser, for thousands of rules, but not its composer, which deep nesting
    crashes. An error is left to the Python parser, which words it better."""
    with contextlib.suppress(AttributeError, yaml.YAMLError):  # PyYAML can be built without it
        parser, composer = yaml.CSafeLoader(content), yaml.SafeLoader("")
        for method in ("check_event", "peek_event", "get_event"):
            setattr(composer, method, getattr(parser, method))
        return composer.get_single_node()
    return None


def _compose(content: bytes | str) -> yaml.Node:
    try:
        node = _compose_quickly(content) or yaml.compose(content, yaml.SafeLoader)
    except RecursionError:
        raise yaml.YAMLError("it is nested too deeply") from None
    start = yaml.Mark("", 0, 0, 0, None, 0)
    return node or yaml.ScalarNode("tag:yaml.org,2002:null", "", start, start)


def defaults() -> Config:
    return {key: setting.kind.parse(_compose(setting.default)) for key, setting in SETTINGS.items()}


def load(path: Path, required: bool = False) -> Config:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not required:
            return defaults()
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    if len(content) > _LARGEST_FILE:
        raise BadInput(f"{path} is over {_LARGEST_FILE >> 20} MiB")
    return parse(content, str(path))


def parse(content: bytes, name: str) -> Config:
    values: Config = {}
    try:
        for key, node in _leaves(_compose(content), ""):
            if key in values:
                raise BadNode(node, f"{key} is set twice")
            values[key] = _parse_value(key, node)
    except BadNode as error:
        raise BadInput(f"{name}:{error.line}: {error}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces" if "\\t" in str(error.problem) else ""
        if not hint and re.search(rb"::|\*", b"".join(content.splitlines()[line - 1 : line])):
            hint = "; put IPv6 addresses and patterns in quotes"
        raise BadInput(f"{name}:{line}: not valid YAML: {error.problem}{hint}") from error
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise BadInput(f"{name}:{line}: not text in UTF-8: {error.reason}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInput(f"{name}: not valid YAML: {error}") from error
    return defaults() | values


def _leaves(node: yaml.Node, prefix: str) -> Iterator[tuple[str, yaml.Node]]:
    for key_node, value in entries_of(node):
        key = prefix + text_of(key_node)
        if key in SETTINGS:
            yield key, value
        elif key in _SECTIONS:
            yield from _leaves(value, f"{key}.")
        else:
            raise BadNode(key_node, _unknown(key))


def _unknown(key: str) -> str:
    # A key that is spelled right but sits in the wrong section is the likelier slip.
    by_leaf = {name.rpartition(".")[2]: name for name in SETTINGS}
    suggestion = by_leaf.get(key.rpartition(".")[2]) or nearest(key, [*SETTINGS, *_SECTIONS])
    return f"unknown key {key!r}; did you mean {suggestion!r}?"


def _parse_value(key: str, node: yaml.Node) -> Any:
    try:
        return SETTINGS[key].kind.parse(node)
    except BadNode as error:
        error.args = (f"{key}: {error}",)
        raise


def with_value(config: Config, key: str, value: Any) -> Config:
    """`value` is YAML text, or what JSON can hold."""
    if key.startswith("jails."):
        return with_value(config, "jails", _jails_with(show(config, "jails"), key, value))
    if key not in SETTINGS:
        raise BadInput(
            f"{key} is a section; name a key in it" if key in _SECTIONS else _unknown(key)
        )
    try:
        node = _compose(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        return config | {key: _parse_value(key, node)}
    except BadNode as error:
        raise BadInput(str(error)) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInput(f"{key}: {value!r} is not valid YAML") from error


def _jails_with(jails: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    name, _, field = key.removeprefix("jails.").partition(".")
    try:  # this loader leaves every value as typed
        typed = yaml.load(value, yaml.BaseLoader) if isinstance(value, str) else value
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{key}: {value!r} is not valid YAML") from error
    return jails | {name: jails.get(name, {}) | {field: typed} if field else typed}


def show(config: Config, key: str | None = None) -> Any:
    """One value, or the values under a section, or all, by their dotted keys."""
    shown = {name: SETTINGS[name].kind.show(value) for name, value in config.items()}
    if key is None:
        return shown
    if key in _SECTIONS:
        return {name: value for name, value in shown.items() if name.startswith(f"{key}.")}
    for name, fields in shown["jails"].items():
        shown |= {f"jails.{name}": fields} | {f"jails.{name}.{k}": v for k, v in fields.items()}
    if key.startswith("jails.") and key not in shown:
        raise BadInput(f"{key} is not set; see ebph-admin jails --json for what is in force")
    if key not in shown:
        raise BadInput(_unknown(key))
    return shown[key]
