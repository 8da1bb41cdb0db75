"""ebph-admin doctor and helpfiles, which need no daemon."""

from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import astuple

from ebph._errors import BadInput

from .. import common
from ..common import AddCommand, Arguments, answer
from ..tables import print_table


def _doctor(arguments: Arguments) -> int:
    from ebph.daemon.doctor import examine

    findings = examine(common.paths_of(arguments))
    healthy = all(finding.status != "failed" for finding in findings)
    if arguments.json:
        common.print_json({"ok": healthy, "checks": to_builtins(findings)})
    else:
        print_table(
            ["CHECK", "STATUS", "DETAIL"],
            [astuple(each) for each in findings],
            wrap_last=True,
        )
    return 0 if healthy else 1


def _write_help_files(arguments: Arguments) -> None:
    from .helpfiles import generate

    if not arguments.folder:
        raise BadInput("DIR is empty")
    files = {Path(arguments.folder, place): content for place, content in generate()}
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    answer(arguments, list(map(str, files)), *map(str, files))


def add_commands(add: AddCommand) -> None:
    add("doctor", _doctor, "say what this host lacks, and how to get it")
    add("helpfiles", _write_help_files, "write the man pages and shell completion").add_argument(
        "folder", metavar="DIR", help="such as /usr/local/share"
    )
