"""Noticing that a file a program is made of has been replaced.

Each check changes the profile's entry only after its last look at a file, so that one which would
have to wait can be run again from its start.
"""

from itertools import islice
from typing import NamedTuple

from ebph import _lookups, _procfs, _running
from ebph._stalls import Stalled
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.names import Name, Stamp

_MOST_FILES = 2048
_MOST_PREDECESSORS = 4


class Replacement(NamedTuple):
    """A new version of a file that a program is made of."""

    kind: str  # executable, script, interpreter or library
    path: bytes
    stamp: Stamp
    on_host: bool = True
    trusted: bool = False
    is_own_tool: bool = False  # A person ran it in a login, from a home or a temporary folder.
    uid: int | None = None


def _note(entry: ProfileEntry, path: bytes, stamp: Stamp) -> Stamp | None:
    """Records the file's stamp in the profile's entry, and returns the one that it had."""
    earlier = entry.files.get(path)
    has_room = len(entry.files) < _MOST_FILES and len(path) < const.PATH_BYTES
    if earlier != stamp and (earlier or has_room):
        entry.files[path] = stamp
        entry.revision += 1
    return earlier


def executable_of(name: Name) -> Replacement:
    """Returns the file whose stamp the kernel keeps. For a script, that is its interpreter."""
    stamp = name.stamp.as_stat_sees_it()
    if not (name.is_script and name.is_host_file):
        return Replacement("executable", name.path, stamp, name.is_host_file)
    interpreter = next(iter(_running.shebang(name.path)), name.path)
    return Replacement("interpreter", _lookups.real_path(interpreter), stamp)


def accept(entry: ProfileEntry, change: Replacement) -> None:
    if change.on_host and Stamp.of_file(change.path) == change.stamp:
        _note(entry, change.path, change.stamp)


def note_first_run(entry: ProfileEntry) -> None:
    accept(entry, executable_of(entry.origin))


def executable_replaced(entry: ProfileEntry, name: Name) -> Replacement | None:
    """Returns the replacement that the kernel has noticed.

    Returns None if the accepted file is merely back, which must not buy anyone a probation.
    """
    change = executable_of(name)
    if change.stamp in entry.trusted:
        entry.trusted -= {change.stamp}
        return change._replace(trusted=True)
    return None if change.stamp in entry.files.values() else change


def library_loaded(entry: ProfileEntry, path: bytes, stamp: Stamp) -> Replacement | None:
    predecessor = None if path in entry.files else _take_predecessor(entry, path)
    earlier = _note(entry, path, stamp) or predecessor
    return Replacement("library", path, stamp) if earlier and earlier != stamp else None


def _take_predecessor(entry: ProfileEntry, path: bytes) -> Stamp | None:
    """Forgets the library that this one replaces, and returns its stamp.

    For example, libz.so.1.3 replaces libz.so.1.2 if that is gone.
    """
    stem, is_library, _ = path.rpartition(b".so")
    kin = (
        other for other in list(entry.files) if other != path and other.startswith(stem + b".so")
    )
    for other in list(islice(kin, _MOST_PREDECESSORS)) if is_library else ():
        if _lookups.is_missing(other):
            return entry.files.pop(other, None)
    return None


def check_script(entry: ProfileEntry) -> Replacement | None:
    """Returns a script's replacement, if it has changed. The kernel never sees its own file."""
    if not (entry.origin.is_script and entry.origin.is_host_file):
        return None
    try:
        stamp = Stamp.read(path := entry.origin.path)
    except OSError as error:
        if isinstance(error, Stalled):
            entry.checked_runs = -1  # It is then tried again.
        return None
    is_changed = entry.files.get(path, stamp) != stamp
    change = Replacement("script", _lookups.real_path(path), stamp) if is_changed else None
    _note(entry, path, stamp)
    return change


def note_running_libraries(entry: ProfileEntry, pid: int) -> None:
    for path in _procfs.mapped_code(pid) - entry.files.keys() - {entry.origin.path}:
        if stamp := Stamp.of_file(path):
            _note(entry, path, stamp)


def trust_current_files(entry: ProfileEntry, aliases: list[tuple[Name, struct.alias]]) -> None:
    paths = {*entry.files, *(name.path for name, _ in aliases if name.is_host_file)}
    for path in paths:
        if (stamp := Stamp.of_file(path)) and _note(entry, path, stamp) != stamp:
            entry.trusted |= {stamp}
