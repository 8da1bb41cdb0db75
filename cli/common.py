"""What every command shares: its standard flags, its output and its way of failing."""

import argparse
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NoReturn, TypeVar

from ebph import __version__
from ebph._errors import BadInput, Failure, explain_os_error
from ebph._paths import Paths
from ebph._text import printable
from ebph.client import Client, Error, RequestError

_T = TypeVar("_T")
_BAD_PARAMS = -32602
_INTERRUPTED = 130
Arguments = argparse.Namespace


# The whole of `status`, from which each feature's module reads its own part.
Status = Mapping[str, object]
Handler = Callable[[Arguments], int | None]
AddCommand = Callable[[str, Handler, str], argparse.ArgumentParser]


def add_standard_flags(parser: argparse.ArgumentParser) -> None:
    """Adds --version, --json and --root.

    They have no defaults here, or a subcommand's would undo a flag given before it.
    """
    unset = argparse.SUPPRESS
    parser.allow_abbrev = False  # an abbreviation would break as soon as a flag is added
    parser.add_argument("--version", action="version", version=f"ebpH {__version__}")
    parser.add_argument("--json", action="store_true", default=unset, help="print JSON")
    parser.add_argument(
        "--root",
        metavar="DIR",
        default=unset,
        help="where ebpH's files are (default: $EBPH_ROOT or /)",
    )


def new_parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    add_standard_flags(parser)
    return parser


def add_command(
    commands: "argparse._SubParsersAction[argparse.ArgumentParser]",
    name: str,
    handler: Handler,
    does: str,
) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=does, description=f"{does[0].upper()}{does[1:]}.")
    add_standard_flags(command)
    command.set_defaults(handler=handler)
    return command


def paths_of(arguments: Arguments) -> Paths:
    if arguments.root == "":  # an unset variable in a script must not mean the real root
        raise BadInput("--root is empty")
    return Paths(arguments.root)


def program(text: str) -> str:
    """Returns a program's path. A bare name is looked for on PATH, as a shell would."""
    return text if "/" in text or os.path.exists(text) else shutil.which(text) or text


def client_for(arguments: Arguments) -> Client:
    return Client(paths_of(arguments).root)


def call(arguments: Arguments, *names: str, **params: object) -> object:
    """Calls the method of the subcommand's name, with those of `names` that were given."""
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    with client_for(arguments) as client:
        return client.call(arguments.command, **given, **params)


def typed(answer: object, type: type[_T]) -> _T:
    """Returns the daemon's answer as the type that it was made from. JSON output needs the
    answer itself, which a later daemon may have given more fields."""
    import msgspec  # `ebphd start` need not wait for it.

    try:
        return msgspec.convert(answer, type)
    except msgspec.ValidationError as error:
        raise Error(f"ebphd is of another version ({error}); run ebph-admin restart") from error


def aligned(rows: Mapping[str, object]) -> list[str]:
    width = max(map(len, rows)) + 1
    return [
        f"{label + ':':{width}} {'-' if value is None else value}" for label, value in rows.items()
    ]


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def answer(arguments: Arguments, value: object, *lines: str) -> None:
    if arguments.json:
        print_json(value)
    else:
        for line in lines:
            print(printable(line))


def unreadable_events(path: Path) -> Failure:
    remedy = (
        "run as root, or join the group ebph: sudo groupadd -fr ebph; sudo usermod -aG ebph USER"
    )
    return Failure(f"cannot read {path}; {remedy}")


def describe_failure(error: Exception) -> tuple[str, int]:
    if isinstance(error, Failure):
        return str(error), error.exit_code
    if isinstance(error, OSError):
        remedy = "; run as root" if isinstance(error, PermissionError) and os.geteuid() else ""
        return explain_os_error(error) + remedy, 1
    return str(error), 2 if isinstance(error, RequestError) and error.code == _BAD_PARAMS else 1


def run(parser: argparse.ArgumentParser, command: Handler) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    arguments = parser.parse_args(namespace=Arguments(json=False, root=None))
    try:
        status = command(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except (Failure, Error, OSError) as error:
        message, status = describe_failure(error)
        print(f"{parser.prog}: {printable(message)}", file=sys.stderr)
    sys.exit(status)
