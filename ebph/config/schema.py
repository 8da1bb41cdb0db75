"""Reading the YAML configuration into the features' typed settings, and `get` and `set` by key."""

import json
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec
import yaml

from ebph._errors import BadInput, explain_os_error
from ebph.config.kinds import Kind, kind_of
from ebph.config.nodes import BadNode, compose, entries_of, nearest, text_of

# Every setting's value by its dotted key. Only this module looks inside; see `Schema.build`.
Config = Mapping[str, object]
_LARGEST_FILE = 8 << 20


class Section(msgspec.Struct, frozen=True):
    """The base of a typed group of settings, whose keys start with `prefix`.

    A field may itself be a Section.
    """

    prefix: ClassVar[str] = ""


_S = TypeVar("_S", bound=Section)


class Setting(NamedTuple):
    """One key of the configuration."""

    kind: Kind[Any]
    default: object
    help: str
    owner: type[Section]


def _is_section(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def _declared(section: type[Section], owner: type[Section]) -> Iterator[tuple[str, Setting]]:
    defaults = section()
    for field in msgspec.structs.fields(section):
        if _is_section(field.type):
            yield from _declared(field.type, owner)
            continue
        notes = (note for note in typing.get_args(field.type) if isinstance(note, msgspec.Meta))
        help, default = next(notes).description or "", getattr(defaults, field.name)
        yield section.prefix + field.name, Setting(kind_of(field.type), default, help, owner)


class Schema:
    """The keys that the given sections declare, by which a configuration is read and shown.

    Several sections may read one key, and the last one owns it.
    """

    def __init__(self, sections: Iterable[type[Section]]) -> None:
        self.settings: dict[str, Setting] = {}
        for section in sections:
            for key, setting in _declared(section, section):
                self.settings.pop(key, None)
                self.settings[key] = setting
        self._sections = {key.rpartition(".")[0] for key in self.settings} - {""}

    def defaults(self) -> dict[str, object]:
        return {key: setting.default for key, setting in self.settings.items()}

    def build(self, config: Config, section: type[_S]) -> _S:
        """Returns one section's values as its typed record."""
        values = {
            field.name: self.build(config, field.type)
            if _is_section(field.type)
            else config[section.prefix + field.name]
            for field in msgspec.structs.fields(section)
        }
        return section(**values)

    def owned_by(self, section: type[Section], config: Config) -> Config:
        return {key: config[key] for key, each in self.settings.items() if each.owner is section}

    def load(self, path: Path, required: bool = False) -> Config:
        try:
            with path.open("rb") as file:
                content = file.read(_LARGEST_FILE + 1)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not required:
                return self.defaults()
            raise BadInput(f"cannot read {explain_os_error(error)}") from error
        if len(content) > _LARGEST_FILE:
            raise BadInput(f"{path} is over {_LARGEST_FILE >> 20} MiB")
        return self.parse(content, str(path))

    def parse(self, content: bytes, name: str) -> Config:
        values: dict[str, object] = {}
        try:
            for key, node in self._leaves(compose(content), ""):
                if key in values:
                    raise BadNode(node, f"{key} is set twice")
                values[key] = self._parse_value(key, node)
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
        return self.defaults() | values

    def _leaves(self, node: yaml.Node, prefix: str) -> Iterator[tuple[str, yaml.Node]]:
        for key_node, value in entries_of(node):
            key = prefix + text_of(key_node)
            if key in self.settings:
                yield key, value
            elif key in self._sections:
                yield from self._leaves(value, f"{key}.")
            else:
                raise BadNode(key_node, self._unknown(key))

    def _unknown(self, key: str) -> str:
        # A key that is spelled right but sits in the wrong section is the likelier slip.
        by_leaf = {name.rpartition(".")[2]: name for name in self.settings}
        choices = [*self.settings, *self._sections]
        suggestion = by_leaf.get(key.rpartition(".")[2]) or nearest(key, choices)
        return f"unknown key {key!r}; did you mean {suggestion!r}?"

    def _parse_value(self, key: str, node: yaml.Node) -> object:
        try:
            return self.settings[key].kind.parse(node)
        except BadNode as error:
            error.args = (f"{key}: {error}",)
            raise

    def _table_of(self, key: str) -> str | None:
        """Returns the setting with named entries that the key reaches into, if there is one."""
        table, dot, _ = key.partition(".")
        setting = self.settings.get(table)
        return table if dot and setting and setting.kind.has_entries else None

    def with_value(self, config: Config, key: str, value: object) -> Config:
        """Returns the configuration with one change. `value` is YAML text, or what JSON holds."""
        if table := self._table_of(key):
            return self.with_value(config, table, _with_entry(self.show(config, table), key, value))
        if key in self._sections:
            raise BadInput(f"{key} is a section; name a key in it")
        if key not in self.settings:
            raise BadInput(self._unknown(key))
        try:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            return {**config, key: self._parse_value(key, compose(text))}
        except BadNode as error:
            raise BadInput(str(error)) from error
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            raise BadInput(f"{key}: {value!r} is not valid YAML") from error

    def show(self, config: Config, key: str | None = None) -> Any:
        """Returns one value as JSON holds it; or a section's values, or all, by dotted keys."""
        if key is None or key in self._sections:
            names = (name for name in config if key is None or name.startswith(f"{key}."))
            return {name: self.show(config, name) for name in names}
        if key in self.settings:
            return self.settings[key].kind.show(config[key])
        if not (table := self._table_of(key)):
            raise BadInput(self._unknown(key))
        value = self.show(config, table)
        for name in key.split(".", 2)[1:]:
            if name not in value:
                raise BadInput(
                    f"{key} is not set; see ebph-admin {table} --json for what is in force"
                )
            value = value[name]
        return value


def _with_entry(entries: dict[str, Any], key: str, value: object) -> dict[str, object]:
    name, _, field = key.partition(".")[2].partition(".")
    typed = value
    try:
        if isinstance(value, str):  # This constructor leaves every value as it was typed.
            node = compose(value)
            typed = yaml.BaseLoader("").construct_document(node) if value.strip() else None
    except BadNode as error:
        raise BadInput(f"{key}: {error}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{key}: {value!r} is not valid YAML") from error
    return entries | {name: entries.get(name, {}) | {field: typed} if field else typed}
