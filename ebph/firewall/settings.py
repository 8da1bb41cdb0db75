"""The settings of the firewall."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

import yaml

from ebph._addresses import Span, parse_span
from ebph.config.kinds import Kind, about, list_of, parse_path, record, show_records
from ebph.config.nodes import BadNode, items_of
from ebph.config.schema import Section
from ebph.firewall.rules import Rule, parse_interface
from ebph.kernel.loader.layout import const

_MOST_RULE_VALUES = 500_000
_RULE = record(Rule, "a rule needs an `action`: pass, drop or limit")
_Addresses = Annotated[tuple[Span, ...], list_of(parse_span)]
_Files = Annotated[tuple[Path, ...], list_of(parse_path), about("Files of such sources.")]


def _parse_rules(node: yaml.Node) -> tuple[Rule, ...]:
    nodes = items_of(node)
    if len(nodes) > const.MAX_PACKET_RULES:
        raise BadNode(node, f"over {const.MAX_PACKET_RULES} rules; one rule can list many values")
    # They are counted first, since with aliases a short file can hold very many.
    values = (
        value for each in nodes if isinstance(each, yaml.MappingNode) for _, value in each.value
    )
    if sum(len(v.value) for v in values if isinstance(v, yaml.SequenceNode)) > _MOST_RULE_VALUES:
        raise BadNode(node, f"over {_MOST_RULE_VALUES} values in all; move addresses to a list")
    rules = tuple(map(_RULE.parse, nodes))
    if len({name for rule in rules for name in rule.out_interface}) > const.MAX_OUT_INTERFACES:
        raise BadNode(node, f"over {const.MAX_OUT_INTERFACES} different out_interfaces")
    return rules


class FirewallSettings(Section, frozen=True):
    """The `firewall` section of the settings: interfaces, lists, rules and the policy."""

    prefix: ClassVar[str] = "firewall."
    interfaces: Annotated[
        tuple[str, ...],
        list_of(parse_interface),
        about("Names or patterns. With none, the firewall is off."),
    ] = ()
    mode: Annotated[
        Literal["auto", "native", "generic"],
        about("`native`, `generic`, or `auto`: native where the driver has it."),
    ] = "auto"
    policy: Annotated[
        Literal["pass", "drop"], about("`pass` or `drop`, for a packet that no rule matches.")
    ] = "pass"
    allow: Annotated[_Addresses, about("Sources that skip every other check.")] = ()
    allow_files: _Files = ()
    block: Annotated[_Addresses, about("Sources whose packets are dropped.")] = ()
    block_files: _Files = ()
    never_ban: Annotated[
        _Addresses, about("Sources that are filtered as usual, but never banned automatically.")
    ] = ()
    rules: Annotated[
        tuple[Rule, ...],
        Kind(_parse_rules, show_records),
        about("Rules on packets. The first match wins."),
    ] = ()
