"""ebph-admin reload, confirm, get and set."""

import json

from ebph.daemon.results import Reloaded

from .. import common, trouble, wording
from ..common import AddCommand, Arguments, answer, call, typed
from . import signatures


def _reload(arguments: Arguments) -> None:
    raw = call(arguments, "confirm_within")
    result = typed(raw, Reloaded)
    source = f"Reloaded {result.file}" if result.file else "No file, so back to the defaults"
    answer(arguments, raw, f"{source}; changed: {', '.join(result.changed) or 'nothing'}")
    if not arguments.json:
        signatures.print_summary(arguments)
    common.warn(result.warnings)
    if result.confirm_by and not arguments.json:
        when = wording.time_until(result.confirm_by)
        print(f"This rolls back {when}. To keep it, log in afresh and run: ebph-admin confirm")


def _confirm(arguments: Arguments) -> None:
    answer(arguments, call(arguments), "The settings stay")


def _as_yaml(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _get(arguments: Arguments) -> None:
    value = call(arguments, "key")
    if isinstance(value, dict) and value:
        answer(arguments, value, *(f"{key}: {_as_yaml(each)}" for key, each in value.items()))
    else:
        answer(arguments, value, _as_yaml(value))


def _set(arguments: Arguments) -> None:
    value = call(arguments, "key", "value")
    answer(arguments, value, f"{arguments.key}: {_as_yaml(value)} (until a reload or restart)")
    if arguments.key.startswith(("firewall.", "signatures.")):
        trouble.warn(arguments)


def add_commands(add: AddCommand) -> None:
    add("reload", _reload, "reread the configuration and the files that it names").add_argument(
        "--confirm-within", metavar="DURATION", help="roll back unless confirmed in this time"
    )
    add("confirm", _confirm, "keep the settings that reload --confirm-within put on trial")
    add("get", _get, "show settings").add_argument("key", metavar="KEY", nargs="?", help="dotted")
    setter = add("set", _set, "change a setting until the next reload or restart")
    setter.add_argument("key", metavar="KEY", help="dotted, as in profiles.normal_wait")
    setter.add_argument("value", metavar="VALUE", help="as in the YAML")
