"""The settings of the signatures section."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from ebph._addresses import parse_span
from ebph.config.kinds import (
    BAN_TIME,
    SWITCH,
    BadNode,
    Kind,
    Setting,
    count,
    entries_of,
    fields_of,
    list_of,
    one_of,
    one_or_more,
    rule_nodes,
    scalar,
    short_text,
    text_of,
)
from ebph.firewall import rules
from ebph.firewall.settings import parse_path
from ebph.kernel.loader.layout import const
from ebph.signatures.model import Module, Unusable
from ebph.signatures.syntax import HIGHEST_SID, LONGEST_MESSAGE
from ebph.signatures.values import Variables


def _as_written(node: yaml.Node) -> str:
    """A rule's [a,b] is a list to YAML, unless it is in quotes."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    for item in items:
        if not item.tag.startswith("tag:"):
            raise BadNode(item, "put a value that starts with ! in quotes")
    return text_of(node) if items == [node] else f"[{','.join(map(text_of, items))}]"


def _check_variable(variables: Variables, name: str) -> None:
    """It may refer to a variable that only a rule file defines."""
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


def _parse_module_file(text: str) -> Path:
    if not text.endswith((".c", ".py")):
        raise ValueError(
            f"{text!r} ends neither in .c, for the kernel, nor in .py, for the workers"
        )
    return parse_path(text)


def _parse_digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError(f"{text[:80]!r} is not the 64 digits that sha256sum prints")
    return text.lower()


_MODULE_FIELDS: dict[str, Callable[[yaml.Node], Any]] = {
    "sid": count(1, HIGHEST_SID).parse,
    "file": scalar(_parse_module_file),
    "sha256": scalar(_parse_digest),
    "msg": short_text(LONGEST_MESSAGE).parse,
    "dst": one_or_more(parse_span),
    "proto": one_or_more(rules.parse_protocol),
    "dport": one_or_more(rules.parse_ports),
}
_SELECTING = ("dst", "proto", "dport")


def _selection(module: Module) -> rules.Rule:
    return rules.Rule("pass", **{name: getattr(module, name) for name in _SELECTING})


def _parse_modules(node: yaml.Node) -> tuple[Module, ...]:
    modules: dict[int, Module] = {}
    for each in rule_nodes(node):
        fields = fields_of(each, _MODULE_FIELDS)
        if missing := [name for name in ("sid", "file", "sha256") if name not in fields]:
            raise BadNode(each, f"a module needs `{missing[0]}`")
        if fields["sid"] in modules:
            raise BadNode(each, f"two modules have the sid {fields['sid']}")
        if len(modules) == const.MAX_MODULES:
            raise BadNode(each, f"over {const.MAX_MODULES} modules")
        modules[fields["sid"]] = Module(**fields)
        try:
            _selection(modules[fields["sid"]])
        except ValueError as error:
            raise BadNode(each, str(error)) from error
    return tuple(modules.values())


def _show_module(module: Module) -> dict[str, Any]:
    shown = {"sid": module.sid, "file": str(module.file), "sha256": module.sha256}
    selection = {name: v for name, v in _selection(module).show().items() if name in _SELECTING}
    return shown | ({"msg": module.msg} if module.msg else {}) | selection


def _parse_scans(node: yaml.Node) -> Any:
    is_off = text_of(node).lower() == "false"  # YAML libraries write one for the other
    return "off" if is_off else one_of("off", "alert", "drop").parse(node)


SIGNATURE_SETTINGS = {
    "signatures.files": Setting(list_of(parse_path), "[]", "Files of Snort or Suricata rules."),
    "signatures.scans": Setting(
        Kind(_parse_scans), "off", "`off`, `alert` or `drop`, for null, Xmas and SYN-FIN scans."
    ),
    "signatures.variables": Setting(
        Kind(_parse_variables, dict), "{}", "The rules' variables, such as `HOME_NET`."
    ),
    "signatures.modules": Setting(
        Kind(_parse_modules, lambda modules: list(map(_show_module, modules))),
        "[]",
        "Your own functions, in C for the kernel or in Python for the workers.",
    ),
    "signatures.workers": Setting(
        count(1, const.MAX_WORKERS), "1", "Processes that run `pcre` and Python modules."
    ),
    "signatures.ban_time": Setting(BAN_TIME, "never", "How long a worker's ban lasts."),
    "signatures.dry_run": Setting(SWITCH, "false", "Report drops and bans, but make none."),
}
