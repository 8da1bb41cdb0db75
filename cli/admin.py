"""ebph-admin."""

import argparse
import functools
import json
import sys
from pathlib import Path
from typing import Any

from ebph._errors import BadInput
from ebph._text import printable
from ebph.client import NotRunning

from . import common, firewall, floods, jails, lifecycle, logs, signatures, targets, triage, wording
from .common import Arguments, aligned, answer, call
from .tables import print_table

_LARGEST_IMPORT = 7 << 20
_PROFILE_COMMANDS = {
    "normalize": "make a profile normal now",
    "tolerize": "put a profile back in training, and release its processes",
    "sensitize": "forget what a profile learned since it became normal",
    "reset": "empty a profile",
    "trust": "vouch for a replaced program, which starts a short probation",
}
_STATUS_LABELS = {
    "scope": "Scope",
    "calls": "Calls seen",
    "processes": "Processes",
    "threads": "Threads",
    "profiles": "Profiles",
    "lost_events": "Lost events",
    "response": "Response",
    "exec_refusal": "Exec refusal",
    "held": "Held processes",
}
_STATUS_LABELS_IF_ANY = {
    "evicted": "Evicted profiles",
    "lost_threads": "Lost threads",
    "lost_profiles": "Lost profiles",
    "lost_pairs": "Lost pairs",
    "lost_responses": "Lost responses",
    "lost_log_lines": "Lost log lines",
    "lost_forwards": "Not forwarded",
    "lost_notifications": "Lost by subscribers",
}


def _status(arguments: Arguments) -> None:
    try:
        status = call(arguments)
    except NotRunning:
        answer(arguments, {"running": False, "monitoring": False})
        raise
    rows = {
        "Daemon": f"ebphd {status['version']}, PID {status['pid']}",
        "Monitoring": "on" if status["monitoring"] else "off",
    }
    rows |= {label: status[key] for key, label in _STATUS_LABELS.items()}
    rows |= {label: status[key] for key, label in _STATUS_LABELS_IF_ANY.items() if status.get(key)}
    answer(
        arguments,
        status,
        *aligned(
            rows
            | firewall.status_rows(status)
            | floods.status_rows(status)
            | signatures.status_rows(status)
            | jails.status_rows(status)
        ),
    )
    if not arguments.json:
        common.warn([*firewall.status_warnings(status), *status.get("jail_warnings", ())])


def _switch(arguments: Arguments) -> None:
    answer(arguments, call(arguments), f"Monitoring is {arguments.command}")


def _save(arguments: Arguments) -> None:
    result = call(arguments)
    answer(arguments, result, f"Saved the profiles that had changed: {result['saved']}")


def _reload(arguments: Arguments) -> None:
    result = call(arguments, "confirm_within")
    source = f"Reloaded {result['file']}" if result["file"] else "No file, so back to the defaults"
    answer(arguments, result, f"{source}; changed: {', '.join(result['changed']) or 'nothing'}")
    if not arguments.json:
        signatures.print_summary(arguments)
    common.warn(result.get("warnings", []))
    if result.get("confirm_by") and not arguments.json:
        when = wording.time_until(result["confirm_by"])
        print(f"This rolls back {when}. To keep it, log in afresh and run: ebph-admin confirm")


def _confirm(arguments: Arguments) -> None:
    answer(arguments, call(arguments), "The settings stay")


def _as_yaml(value: Any) -> str:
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
        firewall.warn_of_trouble(arguments)


def _state_line(profile: dict[str, Any]) -> str:
    return f"{profile['key']} {profile['exe']}: {profile['status']}"


def _change_profiles(arguments: Arguments) -> None:
    profiles = call(arguments, *targets.NAMES)
    answer(arguments, profiles, *map(_state_line, profiles))
    for profile in profiles:
        if caveat := _caveat(arguments, profile):
            print(printable(f"ebph-admin: {profile['exe']} {caveat}"), file=sys.stderr)


def _caveat(arguments: Arguments, profile: dict[str, Any]) -> str | None:
    if arguments.command == "trust" and profile["status"] != "probation":
        return "is still learning, so it needs no probation"
    if arguments.command == "normalize":
        with common.client_for(arguments) as client:
            if not client.inspect(key=profile["key"])["test"]:
                return "has learned nothing, so every call will be an anomaly; undo with tolerize"
    return None


def _inspect(arguments: Arguments) -> None:
    profile = call(arguments, *targets.NAMES)
    sets = {
        name: {(cell["call"], cell["earlier"]): cell["distances"] for cell in profile[name]}
        for name in ("train", "test")
    }
    summary = {key: value for key, value in profile.items() if not isinstance(value, list)}
    summary["ignored_calls"] = ", ".join(profile.get("ignored_calls", ())) or None
    summary["distinct_calls"] = len(profile["calls"])
    summary |= {f"{name}_pairs": sum(map(len, cells.values())) for name, cells in sets.items()}
    answer(arguments, profile, *aligned(summary), "")
    if not arguments.json:
        rows = [
            [*cell, *(",".join(map(str, cells.get(cell, []))) or None for cells in sets.values())]
            for cell in sets["train"]
        ]
        print_table(["CALL", "AFTER", "TRAIN DISTANCES", "TEST DISTANCES"], rows)


def _export(arguments: Arguments) -> None:
    result = call(arguments, *targets.NAMES, "format")
    if arguments.format in (None, "profile"):
        common.print_json(result)
        return
    if arguments.format == "seccomp":
        print(json.dumps(result["content"], indent=None if arguments.json else 2))
    else:
        answer(arguments, result, *result["content"].splitlines())
    common.warn(result["warnings"])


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
    profile = call(arguments, *targets.NAMES, "replace", profile=document)
    answer(
        arguments,
        profile,
        f"{'Merged into' if profile['merged'] else 'Imported'} {_state_line(profile)}",
    )


def _prune(arguments: Arguments) -> None:
    removed = call(arguments, "unused_for", "dry_run")
    verb = "Would remove" if arguments.dry_run else "Removed"
    lines = [f"{verb} {profile['key']} {profile['exe']}" for profile in removed]
    answer(arguments, removed, *(lines or ["Nothing to remove"]))


def _doctor(arguments: Arguments) -> int:
    from ebph.daemon.doctor import examine

    findings = examine(common.paths_of(arguments))
    healthy = all(finding["status"] != "failed" for finding in findings)
    if arguments.json:
        common.print_json({"ok": healthy, "checks": findings})
    else:
        print_table(
            ["CHECK", "STATUS", "DETAIL"],
            [list(each.values()) for each in findings],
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


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebph-admin", "Control the ebpH daemon, its profiles and its firewall."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    add = functools.partial(common.add_command, commands)
    add("status", _status, "show what the daemon is doing")
    lifecycle.add_daemon_flags(add("start", lifecycle.start, "start the daemon"))
    add(
        "stop", lifecycle.stop, "save, stop the daemon, and remove all it put in the kernel"
    ).add_argument("--nosave", action="store_true", help="drop what a dead daemon left unsaved")
    lifecycle.add_daemon_flags(add("restart", lifecycle.restart, "restart it, with the same flags"))
    add("on", _switch, "attach the system-call hook again")
    add("off", _switch, "save, and detach the system-call hook")
    add("save", _save, "save the profiles now")
    add("reload", _reload, "reread the configuration and the files that it names").add_argument(
        "--confirm-within", metavar="DURATION", help="roll back unless confirmed in this time"
    )
    add("confirm", _confirm, "keep the settings that reload --confirm-within put on trial")
    add("get", _get, "show settings").add_argument("key", metavar="KEY", nargs="?", help="dotted")
    setter = add("set", _set, "change a setting until the next reload or restart")
    setter.add_argument("key", metavar="KEY", help="dotted, as in profiles.normal_wait")
    setter.add_argument("value", metavar="VALUE", help="as in the YAML")
    for name, does in _PROFILE_COMMANDS.items():
        targets.add_flags(add(name, _change_profiles, does))
    targets.add_flags(add("inspect", _inspect, "show a profile and its pairs"))
    exporter = add("export", _export, "print a profile, to import elsewhere or as a seccomp filter")
    targets.add_flags(exporter)
    exporter.add_argument(
        "--format",
        choices=["profile", "seccomp", "systemd"],
        help="seccomp is an OCI document, and systemd a drop-in (default: profile)",
    )
    importer = add("import", _import, "merge an exported profile into this host's")
    importer.add_argument("file", metavar="FILE", help="or - for standard input")
    importer.add_argument("--replace", action="store_true", help="empty this host's profile first")
    targets.add_flags(importer, required=False)
    pruner = add("prune", _prune, "remove the profiles of programs that no longer exist")
    pruner.add_argument("--unused-for", metavar="DURATION", help="also those not run for this long")
    pruner.add_argument("--dry-run", action="store_true", help="only list them")
    triage.add_commands(add)
    firewall.add_commands(add)
    add("floods", floods.show, "show the floods under way, and the baselines").add_argument(
        "--relearn", action="store_true", help="forget the baselines first"
    )
    add("signatures", signatures.show, "show the signatures and their counters").add_argument(
        "--skipped", action="store_true", help="show the rules that are skipped, and why"
    )
    add("jails", jails.show, "show the jails and their counters")
    logs.add_flags(add("logs", logs.show, "show events"))
    add("doctor", _doctor, "say what this host lacks, and how to get it")
    add("helpfiles", _write_help_files, "write the man pages and shell completion").add_argument(
        "folder", metavar="DIR", help="such as /usr/local/share"
    )
    return parser


def main() -> None:
    common.run(build_parser(), lambda arguments: arguments.handler(arguments))
