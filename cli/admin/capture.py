"""ebph-admin capture: its flags. The work is in cli/capturing.py, which is slow to import."""

from ..common import AddCommand, Arguments


def _capture(arguments: Arguments) -> None:
    from ..capturing import capture

    capture(arguments)


def add_commands(add: AddCommand) -> None:
    command = add("capture", _capture, "write the packets that are dropped or passed as pcapng")
    flag = command.add_argument
    flag("-w", "--output", metavar="FILE", default="-", help="default: standard output")
    flag("--dropped", action="store_true", help="packets that are dropped (the default)")
    flag("--passed", action="store_true", help="packets that pass")
    flag(
        "--reason", action="append", default=[], help="only this one, as in status; may be repeated"
    )
    flag("-i", "--interface", metavar="NAME", action="append", help="only this one")
    flag("-c", "--count", metavar="N", type=int, help="stop after this many")
    flag("--for", dest="duration", metavar="DURATION", help="stop after this long, such as 30s")
    flag(
        "--rate",
        metavar="N",
        type=int,
        default=10_000,
        help="packets a second for each reason and CPU (default: %(default)s)",
    )
    flag(
        "-s",
        "--snap-length",
        metavar="BYTES",
        type=int,
        default=0,
        help="keep only the start of each packet",
    )
