"""Every setting, in one table that drives validation, `get`, `set` and the reference page."""

import contextlib
import ipaddress
import re
from collections.abc import Callable
from typing import Any

import yaml

from ebph._times import SECOND
from ebph.config.kinds import (
    BAN_TIME,
    SWITCH,
    BadNode,
    Kind,
    Setting,
    count,
    duration,
    fields_of,
    list_of,
    nearest,
    one_of,
    one_or_more,
    rule_nodes,
    scalar,
    text_of,
)
from ebph.daemon.metrics_server import Endpoint
from ebph.firewall.settings import FIREWALL_SETTINGS
from ebph.floods.settings import FLOOD_SETTINGS
from ebph.jails.settings import JAIL_SETTINGS
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.layout import const
from ebph.profiles.policy import MODES, ProgramRule
from ebph.profiles.severity import AUTO
from ebph.signatures.settings import SIGNATURE_SETTINGS


def _parse_factor(text: str) -> int | float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,4})?", text):
        raise ValueError(f"{text!r} is not a number such as 0, 0.5 or 2")
    return float(text) if "." in text else int(text)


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


_RULE_FIELDS: dict[str, Callable[[yaml.Node], Any]] = {
    "exe": one_or_more(_parse_exe),
    "unit": one_or_more(_parse_unit),
    "mode": scalar(_parse_mode),
    "own_profiles": SWITCH.parse,
}


def _parse_rule(node: yaml.Node) -> ProgramRule:
    rule = ProgramRule(**fields_of(node, _RULE_FIELDS))
    if not rule.exe and not rule.unit:
        raise BadNode(node, 'a rule needs `exe` or `unit`; for every program, write exe: "*"')
    if rule.own_profiles and (rule.exe or not rule.unit):
        raise BadNode(node, "own_profiles applies to a whole unit: give `unit` and no `exe`")
    return rule


def _parse_rules(node: yaml.Node) -> tuple[ProgramRule, ...]:
    if len(nodes := rule_nodes(node)) > const.MAX_RULES:
        raise BadNode(node, f"over {const.MAX_RULES} rules; one rule can list many exe or unit")
    rules = tuple(map(_parse_rule, nodes))
    if sum(len(rule.unit) for rule in rules) > const.MAX_UNITS:
        raise BadNode(node, f"over {const.MAX_UNITS} units; name their slice instead")
    return rules


def _show_rule(rule: ProgramRule) -> dict[str, Any]:
    lists = {"exe": rule.exe, "unit": rule.unit}
    named = {
        key: items[0] if len(items) == 1 else list(items) for key, items in lists.items() if items
    }
    return named | {"mode": rule.mode, "own_profiles": rule.own_profiles}


def _parse_call(text: str) -> int:
    if text.lower() not in call_names():
        raise ValueError(f"{text!r} is not a call; did you mean {nearest(text, call_names())!r}?")
    return call_names().index(text.lower())


def _parse_high_score(node: yaml.Node) -> Any:
    return AUTO if text_of(node).lower() == "auto" else _SCORE.parse(node)


def _parse_endpoint(text: str) -> Endpoint | None:
    if text.lower() in ("off", "false"):  # YAML libraries write one for the other
        return None
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text)
    with contextlib.suppress(ValueError):
        if match and 0 < int(match[3]) < 65536:
            host = (match[1] or match[2]).replace("localhost", "127.0.0.1")
            return Endpoint(str(ipaddress.ip_address(host)), int(match[3]))
    raise ValueError(f'{text!r} is not an address and port, such as 127.0.0.1:9435 or "[::1]:9435"')


_BILLION = 10**9
_SCORE = count(1, _BILLION, may_be_never=True)
SETTINGS = {
    "profiles.enabled": Setting(SWITCH, "true", "Learn and check system calls."),
    "profiles.normal_wait": Setting(
        duration(), "7d", "How long a profile stays frozen before it turns normal."
    ),
    "profiles.min_stable_calls": Setting(
        count(1, 1000 * _BILLION),
        "500",
        "Calls without a new pair that a profile needs to freeze.",
    ),
    "profiles.anomaly_limit": Setting(
        count(0, _BILLION, may_be_never=True),
        "30",
        "More scattered anomalies than this within `normal_wait` start a probation.",
    ),
    "profiles.tolerize_limit": Setting(
        count(0, _BILLION, may_be_never=True), "12", "A burst with a higher LFC is never learned."
    ),
    "profiles.upgrade_probation": Setting(
        duration(), "1d", "Stands in for `normal_wait` after a vouched upgrade."
    ),
    "profiles.high_score": Setting(
        Kind(_parse_high_score, lambda score: "auto" if score == AUTO else _SCORE.show(score)),
        "auto",
        "The score from which an anomaly is `high`. `auto` calibrates it for each profile.",
    ),
    "profiles.ignore_calls": Setting(
        list_of(_parse_call, lambda call: call_names()[call]),
        "[futex]",
        "Calls that a new or reset profile leaves out, since their timing is not the program's.",
    ),
    "profiles.max_profiles": Setting(
        count(10, 15000), "12000", "Past this many, the least established profiles are evicted."
    ),
    "profiles.save_interval": Setting(
        duration(least=SECOND // 10), "10m", "How often changed profiles are saved."
    ),
    "profiles.log_new_sequences": Setting(SWITCH, "false", "Log what training profiles learn."),
    "response.delay_factor": Setting(
        Kind(scalar(_parse_factor)),
        "0",
        "Each call is delayed by this times 2^LFC times 10 ms. 0 only reports.",
    ),
    "response.max_delay": Setting(
        duration(may_be_forever=False), "1m", "The longest delay of one call."
    ),
    "response.max_hold": Setting(duration(), "10m", "The most delay in one burst."),
    "response.deny_exec_lfc": Setting(
        count(1, const.FRAME, may_be_never=True), "never", "Refuse exec at this LFC or above."
    ),
    "response.ban_peer": Setting(
        BAN_TIME,
        "never",
        "How long to ban the peer behind a high anomaly.",
    ),
    "response.max_peer_bans": Setting(
        count(1, 10_000), "5", "How many peers of one program may be banned at a time."
    ),
    "response.dry_run": Setting(
        SWITCH, "false", "Report delays, refusals and bans, but make none."
    ),
    "programs": Setting(
        Kind(_parse_rules, lambda rules: [_show_rule(rule) for rule in rules]),
        "[]",
        "Rules by executable or unit. The first match wins.",
    ),
    **FIREWALL_SETTINGS,
    **FLOOD_SETTINGS,
    **SIGNATURE_SETTINGS,
    **JAIL_SETTINGS,
    "log.max_megabytes": Setting(count(1, 100_000), "16", "The size at which a log is rotated."),
    "log.keep": Setting(count(1, 1000), "5", "How many rotated files of each log are kept."),
    "log.command_lines": Setting(
        SWITCH, "true", "Put command lines in alerts. They may hold secrets."
    ),
    "log.forward": Setting(
        one_of("none", "journald", "syslog"), "none", "Also send events to `journald` or `syslog`."
    ),
    "metrics.listen": Setting(
        Kind(scalar(_parse_endpoint), lambda endpoint: str(endpoint or "off")),
        "off",
        "The address and port on which to serve Prometheus metrics.",
    ),
}
