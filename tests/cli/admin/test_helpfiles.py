"""Man pages and completion, as man and the shells take them."""

import contextlib
import subprocess

import pytest
from ebph._cli.admin import build_parser

from tests.support.harness import COMMANDS, command
from tests.support.terminal import Terminal

pytestmark = pytest.mark.host_only


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("share")
    command("ebph-admin", "helpfiles", folder)
    return folder


def test_every_command_has_a_man_page(share):
    pages = {}
    for name in COMMANDS:
        formatter = [
            "groff",
            "-man",
            "-ww",
            "-Tascii",
            "-P-cbou",
            "-rLL=200n",
            share / f"man/man8/{name}.8",
        ]
        done = subprocess.run(formatter, capture_output=True, text=True, check=True)
        page = pages[name] = " ".join(done.stdout.split())
        assert (done.stderr, f"{name} - " in page, "--root" in page) == (
            "",
            True,
            True,
        )
    for subcommand in build_parser()._subparsers._group_actions[0].choices:
        assert f"ebph-admin {subcommand} " in pages["ebph-admin"]


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_shell_completes_commands_flags_and_choices(share, tmp_path, shell):
    start, loading = {
        "bash": ("bash --norc", f"for f in {share}/bash-completion/completions/*; do . $f; done"),
        "zsh": ("zsh -f", f"fpath+={share}/zsh/site-functions; autoload compinit; compinit -uD"),
    }[shell]
    with contextlib.closing(Terminal(tmp_path / "tmux", *start.split())) as terminal:
        terminal.press(f"{loading}; echo $((6*7))", "Enter").shows("42\n")
        terminal.press("ebph-admin expo", "Tab", "--form", "Tab", "sec", "Tab")
        terminal.shows("ebph-admin export --format seccomp")
        terminal.press("C-u", "ebph-top --int", "Tab").shows("ebph-top --interval")
