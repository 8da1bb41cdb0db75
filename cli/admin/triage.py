"""ebph-admin's commands for deciding on an incident or an alert."""

import json
import shutil
import sys
import textwrap

from ebph._errors import BadInput
from ebph._text import printable
from ebph.events.types import SEVERITIES
from ebph.incidents.results import IncidentRow, IncidentsStatus

from .. import common, explain, wording
from ..common import Arguments, answer, call
from ..explain import describe_acceptance
from ..tables import print_table
from . import fleet, targets


def _incidents(arguments: Arguments) -> None:
    raw = call(arguments, "severity")
    if arguments.json:
        common.print_json(raw)
    elif rows := common.typed(raw, list[IncidentRow]):
        headers = ["ID", "SEVERITY", "LAST", "COUNT", "TITLE"]
        print_table(headers, list(map(_cells, rows)), numeric=["COUNT"], wrap_last=True)
    else:
        print("No high incidents." if arguments.severity == "high" else "No incidents.")


def _cells(row: IncidentRow) -> list[object]:
    last = wording.local_time(row.last, "%m-%d %H:%M")
    return [row.id, "accepted" if row.accepted else row.severity, last, row.count, row.title]


def status_rows(status: common.Status) -> dict[str, object]:
    counts = common.typed(status, IncidentsStatus).incidents_by_severity
    return {"Incidents": f"{counts.get('high', 0):,} high, {counts.get('low', 0):,} low"}


def _explain(arguments: Arguments) -> None:
    if (arguments.id is None) == all(getattr(arguments, name) is None for name in targets.NAMES):
        raise BadInput("give either the id of an incident or an event, or a target such as --exe")
    explanation = call(arguments, "id", *targets.NAMES)
    lines = list(map(printable, explain.lines(explanation, arguments.pairs)))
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
    if arguments.fleet or arguments.credentials:
        fleet.accept(arguments)
        return
    raw = call(arguments, "id", "undo")
    result = describe_acceptance(raw, arguments.undo)
    undoing = ["To take that back, add --undo"] * (result.changed and not arguments.undo)
    answer(arguments, raw, result.line, *(f"  {each}" for each in result.details), *undoing)
    common.warn(result.warnings)


def _schema(_: Arguments) -> None:
    from ebph.daemon.features import EVENTS  # It imports every feature, which is slow.
    from ebph.events.schema import json_schema

    print(json.dumps(json_schema(EVENTS), indent=2))


def add_commands(add: common.AddCommand) -> None:
    lister = add("incidents", _incidents, "list the incidents, high ones first")
    lister.add_argument("--severity", choices=SEVERITIES, help="only those of at least this")
    explainer = add(
        "explain",
        _explain,
        "say what an incident or an event means, or what keeps a profile from being normal",
    )
    whence = "from ebph-admin logs, or an incident's id from ebph-admin incidents"
    explainer.add_argument("id", metavar="EVENT_ID", nargs="?", help=whence)
    explainer.add_argument("--pairs", action="store_true", help="also show an incident's calls")
    targets.add_flags(explainer, required=False)
    accepter = add("accept", _accept, "make the behaviour behind a false alarm normal")
    accepter.add_argument("id", metavar="EVENT_ID", help=whence)
    accepter.add_argument("--undo", action="store_true", help="take an earlier accept back")
    fleet.add_flags(accepter)
    add("schema", _schema, "print the JSON Schema of the events")
