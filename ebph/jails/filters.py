"""Finding a filter by name: in a fail2ban folder if one is given, and else among our own."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from ebph._errors import BadInput
from ebph.jails import builtin
from ebph.jails.definitions import Filter
from ebph.jails.fail2ban_ini import Layers, lines_of, replace_tags, split_options

OPTIONS = ("prefregex", "failregex", "ignoreregex", "maxlines", "datepattern", "journalmatch")
_LISTS = ("failregex", "ignoreregex", "journalmatch")


class FilterFiles:
    """The files of one filter in a fail2ban folder, read with the options that a jail gives."""

    def __init__(
        self, folder: Path, name: str, options: Mapping[str, str], in_journal: bool
    ) -> None:
        self._layers = Layers(folder, f"filter.d/{name}")
        self._given = dict(options)
        if in_journal and "logtype" not in self._layers.sections.get("Definition", {}):
            self._given.setdefault("logtype", "journal")
        # Since OpenSSH 9.8 the lines come from its helpers, which older filters do not know.
        if self._look_up("_daemon") == "sshd":
            self._given["_daemon"] = "sshd(?:-session|-auth)?"

    def exists(self) -> bool:
        return bool(self._layers.files)

    def _look_up(self, name: str) -> str | None:
        if name != name.lower() and "/" not in name:  # <HOST>, not an option called host
            return None
        layers, given = self._layers, self._given
        if name.startswith("known/"):
            name = name.removeprefix("known/")
            given = {option: value for option, value in given.items() if option != name}
        is_initial = name in layers.sections.get("Init", {})
        return layers.get("Init" if is_initial else "Definition", name, given)

    def get(self, option: str, instead: str | None = None) -> str | None:
        value = self._look_up(option) if instead is None else instead
        return value and replace_tags(option, value, self._look_up)

    def filter(self, overrides: Mapping[str, str | None]) -> Filter:
        values = {option: self.get(option, overrides.get(option)) for option in OPTIONS}
        # A jail's list replaces one in [Definition], but fail2ban adds it to one in [Init].
        initial = {*self._layers.sections.get("Init", ()), *self._given}
        for option in initial.intersection(_LISTS):
            if overrides.get(option) is not None:
                values[option] = f"{self.get(option)}\n{values[option]}"
        joined = values["maxlines"] or "1"
        if not re.fullmatch("[0-9]{1,4}", joined):
            raise BadInput(f"maxlines is {joined!r}, not a number")
        return Filter(
            failures=lines_of(values["failregex"]),
            ignores=lines_of(values["ignoreregex"]),
            prefix=values["prefregex"] or None,
            dates=lines_of(values["datepattern"]),
            joined_lines=max(1, int(joined)),
            journal_match=_journal_match(values["journalmatch"]),
        )


def _journal_match(text: str | None) -> tuple[str, ...]:
    """Returns journalctl's arguments. Each line is an alternative, with words as a shell's."""
    try:
        words = [word for line in lines_of(text) for word in (*shlex.split(line), "+")]
    except ValueError as error:
        raise BadInput(f"journalmatch: {error}") from error
    if "_COMM=sshd" in words:
        words += ["_COMM=sshd-session", "+", "_COMM=sshd-auth"]
    match: list[str] = []
    for word in words:
        if not re.fullmatch(r"\+|[A-Z0-9_]+=[^\0]*", word):
            raise BadInput(f"journalmatch: {word[:200]!r} is not FIELD=value or +")
        match += [word] * (word != "+" or match[-1:] not in ([], ["+"]))
    return tuple(match[:-1] if match[-1:] == ["+"] else match)


def find_filter(text: str, fail2ban: Path | None, in_journal: bool = False) -> Filter:
    """Returns the filter that `text` names, as NAME or NAME[option=value]."""
    name, options = split_options(text)
    if fail2ban and (files := FilterFiles(fail2ban, name, options, in_journal)).exists():
        return files.filter({})
    if name not in builtin.FILTERS:
        elsewhere = f"in {fail2ban}/filter.d, nor " if fail2ban else ""
        raise BadInput(
            f"no filter {name[:60]!r} is {elsewhere}built in: {', '.join(builtin.FILTERS)}"
        )
    mode = options.pop("mode", "normal")
    if options or (mode != "normal" and (name, mode) not in builtin.MODES):
        modes = ["normal", *(each for owner, each in builtin.MODES if owner == name)]
        raise BadInput(f"the built-in filter {name} takes only mode={' or '.join(modes)}")
    return builtin.MODES.get((name, mode), builtin.FILTERS[name])
