"""ebph-admin's commands for deciding on an alert."""

import json
import shutil
import sys
import textwrap

from ebph._errors import BadInput
from ebph._text import printable

from .. import common, explain
from ..common import Arguments, answer, call
from ..explain import describe_acceptance
from . import targets


def _explain(arguments: Arguments) -> None:
    if (arguments.id is None) == all(getattr(arguments, name) is None for name in targets.NAMES):
        raise BadInput("give either an event's id from ebph-admin logs, or a target such as --exe")
    explanation = call(arguments, "id", *targets.NAMES)
    lines = list(map(printable, explain.lines(explanation)))
    if sys.stdout.isatty():
        lines = [piece for line in lines for piece in _wrapped(line)]
    answer(arguments, explanation, *lines)


def _wrapped(line: str) -> list[str]:
    """Wraps a line to the terminal's width. A command stays whole, so that it can be copied."""
    if not line or line.startswith("  ebph-admin "):
        return [line]
    width = max(40, shutil.get_terminal_size().columns - 1)
    return textwrap.wrap(line, width, subsequent_indent=" " * 6, break_on_hyphens=False)


def _accept(arguments: Arguments) -> None:
    raw = call(arguments, "id", "undo")
    result = describe_acceptance(raw, arguments.undo)
    undoing = ["To take that back, add --undo"] * (result.changed and not arguments.undo)
    answer(arguments, raw, result.line, *undoing)
    common.warn(result.warnings)


def _schema(_: Arguments) -> None:
    from ebph.daemon.features import EVENTS  # It imports every feature, which is slow.
    from ebph.events.schema import json_schema

    print(json.dumps(json_schema(EVENTS), indent=2))


def add_commands(add: common.AddCommand) -> None:
    explainer = add(
        "explain", _explain, "say what an event means, or what keeps a profile from being normal"
    )
    explainer.add_argument("id", metavar="EVENT_ID", nargs="?", help="from ebph-admin logs")
    targets.add_flags(explainer, required=False)
    accepter = add("accept", _accept, "make the behaviour behind a false alarm normal")
    accepter.add_argument("id", metavar="EVENT_ID", help="from ebph-admin logs")
    accepter.add_argument("--undo", action="store_true", help="take an earlier accept back")
    add("schema", _schema, "print the JSON Schema of the events")
