"""ebph-admin's commands for profiles."""

import json
import sys
from pathlib import Path

from msgspec.structs import asdict

from ebph._errors import BadInput
from ebph._text import printable
from ebph.footprints.results import ImportedService
from ebph.profiles.results import (
    ExportedFilter,
    ImportedProfile,
    Inspection,
    Profile,
    ProfileName,
    Saved,
)

from .. import common
from ..common import AddCommand, Arguments, aligned, answer, call, typed
from ..tables import print_table
from . import footprints, targets

_LARGEST_IMPORT = 7 << 20
_PROFILE_COMMANDS = {
    "normalize": "make a profile normal now",
    "tolerize": "put a profile back in training, and release its processes",
    "sensitize": "forget what a profile learned since it became normal",
    "reset": "empty a profile",
    "trust": "vouch for a replaced program, which starts a short probation",
}


def _switch(arguments: Arguments) -> None:
    answer(arguments, call(arguments), f"Monitoring is {arguments.command}")


def _save(arguments: Arguments) -> None:
    result = call(arguments)
    answer(arguments, result, f"Saved the profiles that had changed: {typed(result, Saved).saved}")


def _state_line(profile: Profile) -> str:
    return f"{profile.key} {profile.exe}: {profile.status}"


def _change_profiles(arguments: Arguments) -> None:
    raw = call(arguments, *targets.NAMES_WITH_SERVICE)
    profiles = typed(raw, list[Profile])
    answer(arguments, raw, *footprints.state_lines(arguments), *map(_state_line, profiles))
    for profile in profiles if arguments.service is None else ():
        if caveat := _caveat(arguments, profile):
            print(printable(f"ebph-admin: {profile.exe} {caveat}"), file=sys.stderr)


def _caveat(arguments: Arguments, profile: Profile) -> str | None:
    if arguments.command == "trust" and profile.status != "probation":
        return "is still learning, so it needs no probation"
    if arguments.command == "normalize":
        with common.client_for(arguments) as client:
            if not typed(client.inspect(key=profile.key), Inspection).test:
                return "has learned nothing, so every call will be an anomaly; undo with tolerize"
    return None


def _inspect(arguments: Arguments) -> None:
    raw = call(arguments, *targets.NAMES)
    profile = typed(raw, Inspection)
    sets = {
        name: {(cell.call, cell.earlier): cell.distances for cell in listed}
        for name, listed in (("train", profile.train), ("test", profile.test))
    }
    summary = {key: value for key, value in asdict(profile).items() if not isinstance(value, list)}
    summary["ignored_calls"] = ", ".join(profile.ignored_calls) or None
    summary["distinct_calls"] = len(profile.calls)
    summary |= {f"{name}_pairs": sum(map(len, cells.values())) for name, cells in sets.items()}
    answer(arguments, raw, *aligned(summary), "")
    if not arguments.json:
        rows = [
            [*cell, *(",".join(map(str, cells.get(cell, []))) or None for cells in sets.values())]
            for cell in sets["train"]
        ]
        print_table(["CALL", "AFTER", "TRAIN DISTANCES", "TEST DISTANCES"], rows)


def _export(arguments: Arguments) -> None:
    raw = call(arguments, *targets.NAMES_WITH_SERVICE, "format")
    if arguments.format in (None, "profile"):
        common.print_json(raw)
        return
    result = typed(raw, ExportedFilter)
    if arguments.format == "seccomp":
        print(json.dumps(result.content, indent=None if arguments.json else 2))
    else:
        answer(arguments, raw, *str(result.content).splitlines())
    common.warn(result.warnings)


def _import(arguments: Arguments) -> None:
    with sys.stdin.buffer if arguments.file == "-" else Path(arguments.file).open("rb") as file:
        content = file.read(_LARGEST_IMPORT + 1)
    if len(content) > _LARGEST_IMPORT:
        raise BadInput(f"{arguments.file} is over {_LARGEST_IMPORT >> 20} MiB, so not a profile")
    try:
        document = json.loads(content)
        if not isinstance(document, dict):
            raise ValueError("not an object")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{arguments.file} is not what ebph-admin export writes: {error}") from error
    raw = call(arguments, *targets.NAMES_WITH_SERVICE, "replace", profile=document)
    if isinstance(raw, dict) and "profiles" in raw:
        service = typed(raw, ImportedService)
        line = f"{'Merged into' if service.merged else 'Imported'} {service.name}: {service.status}"
        answer(arguments, raw, line, *map(_state_line, service.profiles))
        return
    profile = typed(raw, ImportedProfile)
    answer(
        arguments,
        raw,
        f"{'Merged into' if profile.merged else 'Imported'} {_state_line(profile)}",
    )


def _prune(arguments: Arguments) -> None:
    removed = call(arguments, "unused_for", "dry_run")
    verb = "Would remove" if arguments.dry_run else "Removed"
    lines = [f"{verb} {profile.key} {profile.exe}" for profile in typed(removed, list[ProfileName])]
    answer(arguments, removed, *(lines or ["Nothing to remove"]))


def add_switches(add: AddCommand) -> None:
    add("on", _switch, "attach the system-call hook again")
    add("off", _switch, "save, and detach the system-call hook")
    add("save", _save, "save the profiles now")


def add_commands(add: AddCommand) -> None:
    for name, does in _PROFILE_COMMANDS.items():
        targets.add_flags(add(name, _change_profiles, does), service=True)
    targets.add_flags(add("inspect", _inspect, "show a profile and its pairs"))
    exporter = add(
        "export",
        _export,
        "print a profile or a service, to import elsewhere or as a seccomp filter",
    )
    targets.add_flags(exporter, service=True)
    exporter.add_argument(
        "--format",
        choices=["profile", "seccomp", "systemd"],
        help="seccomp is an OCI document, and systemd a drop-in (default: profile)",
    )
    importer = add("import", _import, "merge an exported profile or service into this host's")
    importer.add_argument("file", metavar="FILE", help="or - for standard input")
    importer.add_argument("--replace", action="store_true", help="empty this host's profile first")
    targets.add_flags(importer, required=False, service=True)
    pruner = add("prune", _prune, "remove the profiles of programs that no longer exist")
    pruner.add_argument("--unused-for", metavar="DURATION", help="also those not run for this long")
    pruner.add_argument("--dry-run", action="store_true", help="only list them")
