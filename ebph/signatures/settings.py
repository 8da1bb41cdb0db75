"""The settings of signatures."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import yaml

from ebph._times import SECOND
from ebph.config.kinds import (
    BAN_TIME,
    Kind,
    about,
    duration,
    list_of,
    one_of,
    parse_path,
    record,
    show_records,
)
from ebph.config.nodes import BadNode, entries_of, items_of, text_of
from ebph.config.schema import Section
from ebph.kernel.loader.layout import const
from ebph.signatures.model import Unusable
from ebph.signatures.modules import Module
from ebph.signatures.values import Variables

_Scans = Literal["off", "alert", "drop"]


def _as_written(node: yaml.Node) -> str:
    """Returns a variable's value as a rule has it. To YAML, [a,b] is a list unless it is quoted."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    for item in items:
        if not item.tag.startswith("tag:"):
            raise BadNode(item, "put a value that starts with ! in quotes")
    return text_of(node) if items == [node] else f"[{','.join(map(text_of, items))}]"


def _check_variable(variables: Variables, name: str) -> None:
    """Raises ValueError if the variable holds neither addresses nor ports.

    It may refer to a variable that only a rule file defines.
    """
    with contextlib.suppress(Unusable):
        try:
            variables.addresses(f"${name}")
        except ValueError:
            if not name.upper().endswith(("NET", "SERVERS")):
                with contextlib.suppress(ValueError):
                    variables.ports(f"${name}")
                    return
            if "PORT" in name.upper():
                variables.ports(f"${name}")
            raise


def _parse_variables(node: yaml.Node) -> tuple[tuple[str, str], ...]:
    nodes = {text_of(key).removeprefix("$"): value for key, value in entries_of(node)}
    texts = {name: _as_written(value) for name, value in nodes.items()}
    variables = Variables(texts)
    for name, value in nodes.items():
        try:
            if not re.fullmatch(r"\w{1,100}", name, re.ASCII):
                raise ValueError("this is not a name such as HOME_NET")
            _check_variable(variables, name)
        except ValueError as error:
            raise BadNode(value, f"{name[:100]}: {error}") from error
    return tuple(texts.items())


def _parse_modules(node: yaml.Node) -> tuple[Module, ...]:
    modules: dict[int, Module] = {}
    for each in items_of(node):
        module = record(Module, "a module needs `{}`").parse(each)
        if module.sid in modules:
            raise BadNode(each, f"two modules have the sid {module.sid}")
        if len(modules) == const.MAX_MODULES:
            raise BadNode(each, f"over {const.MAX_MODULES} modules")
        modules[module.sid] = module
    return tuple(modules.values())


def _parse_scans(node: yaml.Node) -> object:
    is_off = text_of(node).lower() == "false"  # YAML libraries write one for the other.
    return "off" if is_off else one_of(_Scans).parse(node)


class SignatureSettings(Section, frozen=True):
    """The `signatures` section of the settings: rule files, modules and workers."""

    prefix: ClassVar[str] = "signatures."
    files: Annotated[
        tuple[Path, ...], list_of(parse_path), about("Files of Snort or Suricata rules.")
    ] = ()
    scans: Annotated[
        _Scans,
        Kind(_parse_scans),
        about("`off`, `alert` or `drop`, for null, Xmas and SYN-FIN scans."),
    ] = "off"
    variables: Annotated[
        tuple[tuple[str, str], ...],
        Kind(_parse_variables, dict),
        about("The rules' variables, such as `HOME_NET`."),
    ] = ()
    modules: Annotated[
        tuple[Module, ...],
        Kind(_parse_modules, show_records),
        about("Your own functions, in C for the kernel or in Python for the workers."),
    ] = ()
    workers: Annotated[
        int, about("Processes that run `pcre` and Python modules.", ge=1, le=const.MAX_WORKERS)
    ] = 1
    ban_time: Annotated[int, BAN_TIME, about("How long a worker's ban lasts.")] = 0
    inline: Annotated[
        bool, about("Hold packets for `drop` rules with a `pcre`, and drop them.")
    ] = False
    inline_timeout: Annotated[
        int,
        duration(least=SECOND // 1000, may_be_forever=False),
        about("How long a packet waits for an inline verdict."),
    ] = SECOND // 10
    fail_closed: Annotated[bool, about("Drop a packet that gets no inline verdict.")] = False
    dry_run: Annotated[bool, about("Report drops and bans, but make none.")] = False

    @property
    def is_on(self) -> bool:
        return bool(self.files or self.modules or self.scans != "off")

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.files, *(module.file for module in self.modules))
