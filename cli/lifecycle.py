"""start, stop and restart, for both ebphd and ebph-admin."""

import argparse
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from ebph._errors import Failure
from ebph._options import Options
from ebph._paths import Paths
from ebph.client import Client, Error
from ebph.daemon import instance, launcher

from . import common

_VALUES = ("config", "follow", "cgroup")
_SWITCHES = {
    "nolog": "write no log files",
    "nosave": "save no profiles",
    "noload": "start with no profiles",
    "debug": "log more",
}


def parse_pid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 1 << 22):
        raise argparse.ArgumentTypeError(f"{text!r} is not a PID")
    return int(text)


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return str(Path(text).absolute()) if Path(text).exists() else text


def add_daemon_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", type=_path, help="default: /etc/ebpH/ebph.yaml under the root"
    )
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "--follow",
        metavar="PID",
        type=parse_pid,
        help="watch only this process and its descendants",
    )
    scope.add_argument(
        "--cgroup", metavar="PATH", type=_path, help="watch only this cgroup subtree"
    )
    for name, effect in _SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=effect)


def flags_of(arguments: common.Arguments) -> list[str]:
    given = vars(arguments)
    values = [f"--{name}={given[name]}" for name in _VALUES if given[name]]
    return values + [f"--{name}" for name in _SWITCHES if given[name]]


def options_of(arguments: common.Arguments) -> Options:
    return Options(
        common.paths_of(arguments),
        Path(arguments.config) if arguments.config else None,
        arguments.follow,
        arguments.cgroup,
        log=not arguments.nolog,
        save=not arguments.nosave,
        load=not arguments.noload,
        debug=arguments.debug,
    )


def require_root() -> None:
    if os.geteuid():
        raise Failure("only root can do this; use sudo")


def _import_trouble() -> Callable[[common.Arguments], None]:
    """Imports the slow `trouble` module, which is done while the daemon starts and not before."""
    from . import trouble

    return trouble.warn


def start(arguments: common.Arguments) -> None:
    require_root()
    pid = launcher.start(common.paths_of(arguments), flags_of(arguments), _import_trouble)
    common.answer(arguments, {"running": True, "pid": pid}, f"ebphd is running as PID {pid}")
    _import_trouble()(arguments)


def stop(arguments: common.Arguments) -> None:
    require_root()
    stopped = launcher.stop(common.paths_of(arguments), save=not arguments.nosave)
    message = "ebphd has stopped" if stopped else "ebphd was not running"
    common.answer(arguments, {"running": False, "stopped": stopped}, message)


def inherit_flags(arguments: common.Arguments, earlier: list[str]) -> None:
    """Hands the flags on, but for --noload, so that a restart never widens the scope unasked."""
    parser = argparse.ArgumentParser()
    add_daemon_flags(parser)
    inherited = vars(parser.parse_args(earlier)) | {"noload": False}
    if arguments.follow or arguments.cgroup:
        del inherited["follow"], inherited["cgroup"]
    for name, value in inherited.items():
        setattr(arguments, name, getattr(arguments, name) or value)


def _systemd_unit(paths: Paths) -> str | None:
    try:
        with Client(paths.root, timeout=5) as client:
            unit: str | None = client.status()["systemd_unit"]
    except Error:
        return None
    return unit


def prepare_restart(arguments: common.Arguments) -> None:
    """Ends the old daemon and leaves its pins, once the new one's input is known to be good."""
    from ebph.daemon.features import check_config, read_config
    from ebph.profiles.scope import Scope

    require_root()
    paths = common.paths_of(arguments)
    given_scope = arguments.follow or arguments.cgroup
    inherit_flags(arguments, instance.last_arguments(paths))
    check_config(read_config(options_of(arguments)))
    if given_scope or arguments.cgroup or arguments.noload:
        Scope(arguments.follow, arguments.cgroup).identify()
    launcher.end_process(paths, restarting=True)


def restart(arguments: common.Arguments) -> None:
    require_root()
    paths = common.paths_of(arguments)
    if unit := _systemd_unit(paths):
        if flags_of(arguments):
            raise Failure(f"systemd runs ebphd; change its flags with systemctl edit {unit}")
        if subprocess.run(["systemctl", "restart", unit], check=False).returncode:
            raise Failure(f"systemctl could not restart {unit}")
        pid = instance.holder(paths)
        common.answer(arguments, {"running": True, "pid": pid}, f"{unit} is restarted")
        return
    prepare_restart(arguments)
    start(arguments)
