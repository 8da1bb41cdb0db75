"""The files that `ignoreip = file:PATH` names. As in fail2ban, a change counts with no reload."""

import os
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from ebph import _lookups
from ebph._errors import explain_os_error
from ebph._files import as_text
from ebph.bans.keys import Range
from ebph.jails import fail2ban_values
from ebph.jails.definitions import Jail

_LARGEST = 16 << 20
_MOST_NAMES = 256  # Each is a question to a resolver.


class _IgnoreFile(NamedTuple):
    """What one version of a file held."""

    version: _lookups.FileStatus | None = None
    ranges: tuple[Range, ...] = ()
    problem: str | None = None


def _parse(path: str, version: _lookups.FileStatus) -> _IgnoreFile:
    content = _lookups.start_of_file(os.fsencode(path), min(version.size, _LARGEST) + 1)
    if len(content) > _LARGEST:
        raise OSError(0, f"over {_LARGEST >> 20} MiB", path)
    ranges, bad = list[Range](), list[str]()
    for item in fail2ban_values.words(as_text(content)):
        try:
            ranges += fail2ban_values.addresses(item, may_resolve=len(bad) < _MOST_NAMES)
        except ValueError as error:
            bad.append(str(error))
    problem = f"leaves out {len(bad)} of the entries in {path}: {bad[0]}" if bad else None
    return _IgnoreFile(version, tuple(ranges), problem)


class IgnoreFiles:
    """The addresses in each file. One that cannot be read keeps those that it last held."""

    def __init__(self) -> None:
        self._files: dict[str, _IgnoreFile] = {}

    def refresh(self, jails: Collection[Jail], anew: bool = False) -> bool:
        """Reads the files that have changed, and returns whether any address has. It may block."""
        paths = {path for jail in jails for path in jail.ignore_files}
        earlier, self._files = (
            self._files,
            dict(zip(paths, map(partial(self._read, anew), paths), strict=True)),
        )
        return any(f.ranges != earlier.get(p, _IgnoreFile()).ranges for p, f in self._files.items())

    def _read(self, anew: bool, path: str) -> _IgnoreFile:
        known = self._files.get(path, _IgnoreFile())
        try:
            version = _lookups.find(os.fsencode(path), _lookups.status_of)
            return known if version == known.version and not anew else _parse(path, version)
        except OSError as error:
            error.filename = path
            return _IgnoreFile(
                None, known.ranges, f"cannot read its ignoreip: {explain_os_error(error)}"
            )

    def _of(self, jail: Jail) -> list[_IgnoreFile]:
        return [self._files.get(path, _IgnoreFile()) for path in jail.ignore_files]

    def ignored_by(self, jail: Jail) -> tuple[Range, ...]:
        return jail.ignore + tuple(each for file in self._of(jail) for each in file.ranges)

    def problems(self, jail: Jail) -> list[str]:
        return [file.problem for file in self._of(jail) if file.problem]
