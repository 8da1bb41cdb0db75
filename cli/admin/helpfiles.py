"""Man pages and shell completion, made from the commands' parsers."""

import argparse
import functools
import importlib
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import shtab
from argparse_manpage.manpage import Manpage

from ebph import __version__

_COMPLETIONS = {
    "bash": "bash-completion/completions/{}",
    "zsh": "zsh/site-functions/_{}",
    "fish": "fish/vendor_completions.d/{}.fish",
}
_PATH_KINDS = {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}
_EXIT_STATUS = "0 when done, 1 on failure, and 2 for wrong usage or bad input."


def _parsers() -> dict[str, argparse.ArgumentParser]:
    scripts = distribution("ebph").entry_points.select(group="console_scripts")
    return {each.name: importlib.import_module(each.module).build_parser() for each in scripts}


def _prepare(parser: argparse.ArgumentParser) -> None:
    # man breaks the lines itself.
    parser.formatter_class = functools.partial(argparse.HelpFormatter, width=10_000)
    for action in parser._actions:
        if action.metavar in _PATH_KINDS:
            vars(action)["complete"] = _PATH_KINDS[str(action.metavar)]
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _prepare(command)


def _man_page(parser: argparse.ArgumentParser, others: list[str]) -> str:
    summary = (parser.description or "").split(". ")[0].removesuffix(".")
    about = {"project_name": "ebpH", "version": __version__, "description": summary}
    place = {"manual_section": 8, "manual_title": "ebpH Manual"}
    page = Manpage(parser, format="single-commands-section", _data=about | place)
    page.add_section("exit status", "=", _EXIT_STATUS)
    page.add_section("see also", "=", ",\n".join(f".BR {name} (8)" for name in others))
    return str(page)


def generate() -> Iterator[tuple[Path, str]]:
    """Yields each file's place under a `share` folder, and its content."""
    parsers = _parsers()
    for name, parser in parsers.items():
        _prepare(parser)
        yield Path(f"man/man8/{name}.8"), _man_page(parser, sorted(parsers.keys() - {name}))
        for shell in _COMPLETIONS.keys() & set(shtab.SUPPORTED_SHELLS):
            yield Path(_COMPLETIONS[shell].format(name)), shtab.complete(parser, shell)
