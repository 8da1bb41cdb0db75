"""ebph-admin's firewall commands."""

from ebph._errors import Failure
from ebph.firewall.results import (
    AddedEntries,
    AddressExplanation,
    Attachment,
    CountedRule,
    Entry,
    FirewallStatus,
    RemovedEntries,
)

from .. import common
from ..common import AddCommand, Arguments, Status, answer, call, typed
from ..tables import print_table
from ..wording import time_until
from . import fleet

_ADDRESS_HELP = "an address, ADDR/LEN or FIRST-LAST"
_DONE = {"block": "Blocked", "allow": "Allowed", "unblock": "Unblocked", "disallow": "Disallowed"}
_VERDICTS = {
    "allow": "is allowed: its packets skip every other check",
    "block": "is blocked: its packets are dropped",
    "gray": "is on the gray list: what it sends unasked is dropped",
    "none": "is neither blocked nor allowed",
}


def _by_reason(counts: dict[str, int]) -> str:
    reasons = ", ".join(f"{reason} {count}" for reason, count in counts.items() if count)
    return f"{sum(counts.values())} ({reasons})" if reasons else "0"


def _mode(interface: Attachment) -> str:
    return f"{interface.mode or 'not attached'}{', multi-buffer' * interface.multi_buffer}"


def status_rows(status: Status) -> dict[str, object]:
    firewall = typed(status, FirewallStatus).firewall
    if not firewall.interfaces:
        return {"Firewall": "off"}
    losses = {
        "Lost flows": firewall.lost_flows,
        "Lost fragments": firewall.lost_fragments,
        "Sources not listed": firewall.lost_offenders,
        "Victims not told apart": firewall.lost_victims,
    }
    return {
        "Firewall": ", ".join(f"{each.name} ({_mode(each)})" for each in firewall.interfaces),
        "Policy": firewall.policy,
        "Rules": firewall.rules,
        "List entries": "{allow} allowed, {block} blocked".format(**firewall.entries),
        "Passed": _by_reason(firewall.passed),
        "Dropped": _by_reason(firewall.dropped),
        **{label: count for label, count in losses.items() if count},
    }


def _add(arguments: Arguments) -> None:
    only_to_block = (
        ("force", "automatic", "fleet", "credentials") if arguments.command == "block" else ()
    )
    raw = call(arguments, "addresses", "duration", "reason", *only_to_block)
    result = typed(raw, AddedEntries)
    lines = (
        f"{_DONE[arguments.command]} {entry.address}"
        + " on every host" * bool(only_to_block and arguments.fleet)
        + (f"; that ends {time_until(entry.expires)}" if entry.expires else "")
        for entry in result.entries
    )
    answer(arguments, raw, *lines)
    common.warn(result.warnings)


def _remove(arguments: Arguments) -> None:
    flags = ["force"] if arguments.command == "disallow" else ["fleet", "credentials"]
    raw = call(arguments, "addresses", *flags)
    result = typed(raw, RemovedEntries)
    done = _DONE[arguments.command]
    shown = [entry.address for entry in result.entries]
    if "fleet" in flags and arguments.fleet:
        shown = [f"{address} on every host" for address in arguments.addresses]
    answer(arguments, raw, *(f"{done} {address}" for address in dict.fromkeys(shown)))
    common.warn(result.warnings)
    if missing := result.missing:
        adder = arguments.command.removeprefix("un").removeprefix("dis")
        raise Failure(f"ebph-admin {adder} has no entry for {', '.join(missing[:10])}")


def _print_entries(entries: list[Entry]) -> None:
    def cells(entry: Entry) -> list[object]:
        place = entry.file and f"{entry.file}:{entry.line}".removesuffix(":None")
        return [
            entry.list,
            entry.address or f"{entry.entries} entries",
            time_until(entry.expires) if entry.expires else "never",
            place or (f"fleet: {entry.origin}" if entry.origin else entry.source),
            f"{entry.reason} ({entry.ports})" if entry.ports else entry.reason,
        ]

    print_table(["LIST", "ADDRESS", "EXPIRES", "SOURCE", "REASON"], list(map(cells, entries)))


def _lists(arguments: Arguments) -> None:
    entries = call(arguments)
    answer(arguments, entries)
    if not arguments.json:
        _print_entries(typed(entries, list[Entry]))


def _rule_text(rule: dict[str, object]) -> str:
    def words(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    return " ".join(words(v) if key == "action" else f"{key}={words(v)}" for key, v in rule.items())


def _rules(arguments: Arguments) -> None:
    rules = call(arguments)
    answer(arguments, rules)
    if not arguments.json:
        rows = [
            [r.number, r.matched, r.dropped, _rule_text(r.rule)]
            for r in typed(rules, list[CountedRule])
        ]
        print_table(["N", "MATCHED", "DROPPED", "RULE"], rows, numeric=("N", "MATCHED", "DROPPED"))


def _why(arguments: Arguments) -> None:
    raw = call(arguments, "address")
    result = typed(raw, AddressExplanation)
    ports = [entry.ports or "" for entry in result.entries]
    only = f" on {' and '.join(ports)}" if result.verdict == "block" and all(ports) else ""
    answer(arguments, raw, f"{result.address} {_VERDICTS[result.verdict]}{only}")
    if arguments.json:
        return
    if result.entries:
        _print_entries(result.entries)
    lines = [f"  {line}" for entry in result.entries for line in entry.lines]
    if result.spared:
        lines.append(f"That does not block it, so as to spare {result.spared}.")
    if result.never_banned:
        lines.append(f"It is never banned automatically, being {result.never_banned}.")
    if result.verdict == "none":
        lines += [f"Rule {r.number} may match: {_rule_text(r.rule)}" for r in result.rules]
        lines += [f"So may {result.more_rules} more."] if result.more_rules else []
        lines.append(f"What no rule matches follows the policy: {result.policy}.")
        if result.signatures_drop:
            lines.append("A signature may drop what passes; see ebph-admin logs --type signature.")
    answer(arguments, raw, *lines)
    if not result.filtering:
        common.warn(["no interface is filtered; see ebph-admin status"])


def add_commands(add: AddCommand) -> None:
    commands = {
        "block": add("block", _add, "drop the packets from these sources"),
        "unblock": add("unblock", _remove, "take back a block or a ban"),
        "allow": add("allow", _add, "let the packets from these sources skip every check"),
        "disallow": add("disallow", _remove, "take back an allow"),
    }
    for name, command in commands.items():
        command.add_argument("addresses", metavar="ADDR", nargs="+", help=_ADDRESS_HELP)
        if name in ("block", "allow"):
            command.add_argument(
                "--for", dest="duration", metavar="DURATION", help="such as 10m; default: forever"
            )
            command.add_argument("--reason", metavar="TEXT", help="shown by lists and why")
        if name in ("block", "unblock"):
            fleet.add_flags(command)
        if name in ("block", "disallow"):
            command.add_argument(
                "--force", action="store_true", help="even if that cuts off your SSH session"
            )
    commands["block"].add_argument(
        "--automatic",
        action="store_true",
        help="for scripts: refuse this host, its gateways, its resolvers and never_ban",
    )
    add("lists", _lists, "show the allow and block lists")
    add("rules", _rules, "show the packet rules and their counters")
    add("why", _why, "say what happens to packets from an address").add_argument(
        "address", metavar="ADDR"
    )
