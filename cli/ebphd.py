"""ebphd: starts and stops the daemon, or is the daemon."""

import argparse
import os
from pathlib import Path

from ebph._errors import Failure
from ebph.daemon import instance, launcher
from ebph.kernel.loader.pins import Pins

from . import common, lifecycle

_ACTIONS = """start (the default), stop, restart, or release, which resumes the processes that a
dead daemon left stopped"""


def _run_here(arguments: common.Arguments) -> None:
    in_background = launcher.READY_FD in os.environ
    try:
        lifecycle.require_root()
        from ebph.daemon import service

        Path("/proc/self/comm").write_text("ebphd")
        service.run(
            lifecycle.options_of(arguments),
            lifecycle.flags_of(arguments),
            echo=not in_background,
            on_ready=lambda: launcher.report_to_starter(None),
        )
    except (Failure, OSError) as error:
        launcher.report_to_starter(common.describe_failure(error)[0])
        raise


def _release(arguments: common.Arguments) -> None:
    from ebph.response.holds import release_everyone

    lifecycle.require_root()
    paths = common.paths_of(arguments)
    with instance.locked(paths):
        release_everyone(Pins(paths).folder)
    common.answer(arguments, {"released": True}, "No process is held")


def _act(arguments: common.Arguments) -> None:
    if arguments.action == "stop":
        lifecycle.stop(arguments)
    elif arguments.action == "release":
        _release(arguments)
    elif not arguments.nodaemon:
        (lifecycle.restart if arguments.action == "restart" else lifecycle.start)(arguments)
    else:
        if arguments.action == "restart":
            lifecycle.prepare_restart(arguments)
        _run_here(arguments)


def build_parser() -> argparse.ArgumentParser:
    parser = common.new_parser(
        "ebphd", "The ebpH daemon. With no scope, it watches the whole host."
    )
    actions = ["start", "stop", "restart", "release"]
    parser.add_argument(
        "action", nargs="?", choices=actions, default="start", metavar="ACTION", help=_ACTIONS
    )
    parser.add_argument("--nodaemon", action="store_true", help="stay in the foreground")
    lifecycle.add_daemon_flags(parser)
    return parser


def main() -> None:
    common.run(build_parser(), _act)


if __name__ == "__main__":
    main()
