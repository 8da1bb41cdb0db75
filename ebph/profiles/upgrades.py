"""Noticing that a file a program is made of has been replaced."""

import os
from typing import Any, NamedTuple

from ebph.profiles import procfs
from ebph.profiles.catalog import Entry
from ebph.profiles.names import Name, Stamp

_MOST_FILES = 2048


class Replacement(NamedTuple):
    kind: str  # executable, script, interpreter or library
    path: bytes
    stamp: Stamp
    on_host: bool = True
    trusted: bool = False


def _note(entry: Entry, path: bytes, stamp: Stamp) -> Stamp | None:
    """Returns the stamp it had."""
    earlier = entry.files.get(path)
    if earlier != stamp and (earlier or len(entry.files) < _MOST_FILES):
        entry.files[path] = stamp
        entry.revision += 1
    return earlier


def executable_replaced(entry: Entry, name: Name) -> Replacement:
    """The kernel met a new file at a known path. For a script, that is its interpreter."""
    stamp = name.stamp.as_stat_sees_it()
    kind, path = "executable", name.path
    if name.is_script and name.is_host_file:
        interpreter = next(iter(procfs.shebang(path)), path)
        kind, path = "interpreter", os.path.realpath(interpreter)
    trusted = name.is_host_file and entry.files.get(path) == stamp
    return Replacement(kind, path, stamp, name.is_host_file, trusted)


def library_loaded(entry: Entry, path: bytes, stamp: Stamp) -> Replacement | None:
    earlier = _note(entry, path, stamp) or _take_predecessor(entry, path)
    return Replacement("library", path, stamp) if earlier and earlier != stamp else None


def _take_predecessor(entry: Entry, path: bytes) -> Stamp | None:
    """libz.so.1.3 replaces libz.so.1.2 if that is gone."""
    stem, is_library, _ = path.rpartition(b".so")
    for other in list(entry.files) if is_library else ():
        if other != path and other.startswith(stem + b".so") and not Stamp.of_file(other):
            return entry.files.pop(other)
    return None


def check_script(entry: Entry) -> Replacement | None:
    """The kernel never sees a script's own file, so the daemon looks."""
    path = entry.origin.path
    if not (
        entry.origin.is_script and entry.origin.is_host_file and (stamp := Stamp.of_file(path))
    ):
        return None
    earlier = _note(entry, path, stamp)
    return (
        Replacement("script", os.path.realpath(path), stamp)
        if earlier not in (None, stamp)
        else None
    )


def note_running_libraries(entry: Entry, pid: int) -> None:
    for path in procfs.mapped_code(pid) - entry.files.keys() - {entry.origin.path}:
        if stamp := Stamp.of_file(path):
            _note(entry, path, stamp)


def trust_current_files(entry: Entry, aliases: list[tuple[Name, Any]]) -> None:
    paths = {*entry.files, *(name.path for name, _ in aliases if name.is_host_file)}
    for path in paths:
        if stamp := Stamp.of_file(path):
            _note(entry, path, stamp)
