"""fail2ban's configuration files: their order, their includes and both kinds of substitution."""

import configparser
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ebph._errors import BadInput, explain_os_error
from ebph._files import as_text

DEFAULT = "DEFAULT"
_LARGEST_FILE = 8 << 20
_LONGEST_VALUE = 1 << 20
_DEEPEST = 40
_LONGEST_NAME = 249  # with room for .local
_MOST_STEPS = 20_000
_MOST_INCLUDES = 256  # of one file, through all others
_OPTION = re.compile(
    r"""\s*([\w.?=/-]+?)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^,\]]*))\s*(?:,|\]\s*\[|$)"""
)


class _Budget:
    """What the substitutions in one value may add up to. A few lines can stand for billions."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._steps = self._size = 0

    def spend(self, text: str) -> str:
        self._steps, self._size = self._steps + 1, self._size + len(text)
        if self._steps > _MOST_STEPS:
            raise BadInput(f"{self._what} takes over {_MOST_STEPS:,} substitutions")
        if self._size > 8 * _LONGEST_VALUE:
            raise BadInput(f"{self._what} grows to over {_LONGEST_VALUE >> 20} MiB")
        return text


class Layers:
    """The files of one name, such as `jail` or `filter.d/sshd`, each over those before it."""

    def __init__(self, folder: Path, name: str) -> None:
        self.sections: dict[str, dict[str, str]] = {DEFAULT: {}}
        self._folder = folder
        base = folder / name
        if len(os.fsencode(base.name)) > _LONGEST_NAME or "\0" in name:
            raise BadInput(f"{name[:60]!r} is no file's name: it is too long, or holds a NUL")
        self.files = [
            path
            for suffix in ("conf", "local")
            for path in (Path(f"{base}.{suffix}"), *_files_in(f"{base}.d", suffix))
            if os.path.isfile(path)
        ]
        for path in self.files:
            for count, parsed in enumerate(_with_includes(path, ())):
                if count > _MOST_INCLUDES:
                    raise BadInput(f"{path} includes files over {_MOST_INCLUDES} times")
                self._lay_over(parsed)

    def _lay_over(self, parsed: configparser.RawConfigParser) -> None:
        for name in parsed.sections():
            section = self.sections.setdefault(name, {})
            for option, value in parsed.items(name):
                earlier = self.raw(name, option)
                if earlier is not None:
                    section[f"known/{option}"] = earlier
                    _bounded(option, earlier, times=value.count(f"known/{option}"))
                    value = value.replace(f"%(known/{option})s", earlier)
                    value = value.replace(f"<known/{option}>", earlier)
                section[option] = value

    def raw(self, section: str, option: str) -> str | None:
        return self.sections.get(section, {}).get(option, self.sections[DEFAULT].get(option))

    def get(self, section: str, option: str, given: Mapping[str, str] | None = None) -> str | None:
        """Returns an option with every %(name)s replaced.

        What is `given` is final, and comes before the files.
        """
        folder = str(self._folder)
        fixed = {"__name__": section, "fail2ban_confpath": folder, "fail2ban_version": ""}
        given, budget = fixed | dict(given or {}), _Budget(option)

        def resolve(sections: tuple[str, ...], name: str) -> str | None:
            """`sections` are those that the references so far have led through."""
            if name in given:
                return given[name]
            value, home = self._find(sections, name)
            if value is None:
                return None
            if len(sections) > _DEEPEST:
                raise BadInput(f"{option} is defined in terms of itself")

            def replace(found: re.Match[str]) -> str:
                inner = resolve((*sections, home), found[1].lower()) if found[1] else "%"
                if inner is None:
                    raise BadInput(f"{option} uses %({found[1]})s, which is not defined")
                return budget.spend(inner)

            return _bounded(option, re.sub(r"%%|%\(([^)]+)\)s", replace, value))

        return resolve((section,), option.lower())

    def _find(self, sections: tuple[str, ...], name: str) -> tuple[str | None, str]:
        for section in (*(each for each in sections if each != DEFAULT), DEFAULT):
            if name in self.sections.get(section, {}):
                return self.sections[section][name], sections[0]
        other, slash, option = name.partition("/")
        named = (each for each in self.sections if each.lower() == other)
        found = DEFAULT if other == "known" else next(named, None)
        return (self.raw(found, option), found) if found and slash else (None, DEFAULT)


def _files_in(folder: str, suffix: str) -> list[Path]:
    """Leaves out hidden files, such as an editor's, as fail2ban does."""
    return [Path(folder, name) for name in sorted(glob.glob(f"*.{suffix}", root_dir=folder))]


def _bounded(option: str, value: str, times: int = 1) -> str:
    if len(value) * times > _LONGEST_VALUE:
        raise BadInput(f"{option} grows to over {_LONGEST_VALUE >> 20} MiB")
    return value


def _parse(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(
        inline_comment_prefixes=(";",), strict=False, default_section="\0"
    )
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise BadInput(f"{path} is over {_LARGEST_FILE >> 20} MiB")
        parser.read_file(re.split(r"\r\n?|\n", as_text(content)), str(path))
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    except configparser.Error as error:
        raise BadInput(" ".join(str(error).split())[:500]) from error
    return parser


def _with_includes(path: Path, within: tuple[Path, ...]) -> Iterator[configparser.RawConfigParser]:
    def included(when: str) -> Iterator[configparser.RawConfigParser]:
        for name in parsed.get("INCLUDES", when, fallback="").split():
            for each in dict.fromkeys(
                [path.parent / name, path.parent / f"{Path(name).stem}.local"]
            ):
                if os.path.isfile(each) and each not in (path, *within) and len(within) < _DEEPEST:
                    yield from _with_includes(each, (*within, path))

    parsed = _parse(path)
    yield from included("before")
    yield parsed
    yield from included("after")


def replace_tags(option: str, value: str, look_up: Callable[[str], str | None]) -> str:
    """Replaces each <name> that is an option, innermost first."""

    def replace(tag: re.Match[str]) -> str:
        found = look_up(tag[1])
        return tag[0] if found is None else budget.spend(found)

    budget = _Budget(option)
    for _ in range(_DEEPEST):
        replaced = _bounded(option, re.sub(r"(?<!\(\?P)<([^\s<>]+)>", replace, value))
        if replaced == value:
            return value
        value = replaced
    raise BadInput(f"{option} is defined in terms of itself")


def split_options(text: str) -> tuple[str, dict[str, str]]:
    """Splits `name[option=value, other="a,b"]` into the name and its options."""
    found = re.fullmatch(r"\s*([^\s\[\]]+)\s*(?:\[(.*)\])?\s*", text, re.DOTALL)
    options, at, listed = {}, 0, ((found and found[2]) or "").rstrip()
    while at < len(listed) and (option := _OPTION.match(listed, at)):
        value = option[2] if option[2] is not None else option[3] or option[4] or ""
        options[option[1].lower()], at = value.strip(), option.end()
    if not found or at < len(listed):
        raise BadInput(f"{text[:200]!r} is not of the form NAME or NAME[option=value, ...]")
    return found[1], options


def split_list(text: str) -> list[str]:
    """Splits a list of `name[option=value]` items, which have white space between them."""
    return re.findall(r"""[^\s\[]+(?:\[(?:"[^"]*"|'[^']*'|[^\]])*\])*""", text)


def lines_of(value: str | None) -> tuple[str, ...]:
    return tuple(line.strip() for line in (value or "").split("\n") if line.strip())
