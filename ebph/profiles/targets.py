"""Finding the profiles that a command is aimed at."""

import asyncio
import os
from collections.abc import Callable
from typing import TypedDict

from ebph import _cgroups, _lookups
from ebph._errors import BadInput, Failure
from ebph.profiles.catalog import Catalog, ProfileEntry
from ebph.profiles.names import MULTI_CALL_NAMES, Name, Stamp
from ebph.profiles.views import watched_threads


class ProfileTarget(TypedDict, total=False):
    """The parameters that name profiles, of which exactly one is given."""

    pid: int | None
    key: str | None
    exe: str | None
    unit: str | None


class NoProfile(Failure):
    """The target names no profile."""


def is_given(target: ProfileTarget) -> bool:
    return any(value is not None for value in target.values())


async def find_all(catalog: Catalog, target: ProfileTarget) -> list[ProfileEntry]:
    return await asyncio.to_thread(_find, catalog, **target)


async def find_one(catalog: Catalog, target: ProfileTarget) -> ProfileEntry:
    return only(await find_all(catalog, target))


def only(entries: list[ProfileEntry]) -> ProfileEntry:
    if len(entries) > 1:
        choices = ", ".join(f"{entry.key} ({entry.unit or entry.comm})" for entry in entries)
        raise BadInput(f"that names {len(entries)} profiles; choose one with --key: {choices}")
    return entries[0]


def _find(
    catalog: Catalog,
    pid: int | None = None,
    key: str | None = None,
    exe: str | None = None,
    unit: str | None = None,
) -> list[ProfileEntry]:
    if sum(value is not None for value in (pid, key, exe, unit)) != 1:
        raise BadInput("name exactly one of pid, key, exe and unit")
    catalog.profiles()  # takes note of the newest
    if key is not None:
        found, missing = {catalog.by_key(key)}, f"no profile has the key {key}"
    elif exe is not None:
        found, missing = _by_exe(catalog, exe), f"no profile belongs to {exe}"
    elif unit is not None:
        found, missing = _by_unit(catalog, unit), f"no profile belongs to the unit {unit}"
    else:
        threads = watched_threads(catalog)
        found = {catalog.entry(t.profile) for t in threads if pid in (t.pid, t.tid)}
        missing = f"process {pid} is not being monitored"
    chosen = [entry for entry in found if entry and not entry.ignored]
    if not chosen and any(found):
        raise Failure("a `programs` rule ignores this program; its profile is kept until that goes")
    if not chosen:
        raise NoProfile(f"{missing}; see ebph-ps{'' if pid else ' -p'}")
    return sorted(chosen, key=lambda entry: entry.key)


def _by_exe(catalog: Catalog, exe: str) -> set[ProfileEntry | None]:
    try:
        path = os.fsencode(exe)
        paths, stamp = {os.path.normpath(path), _lookups.real_path(path)}, Stamp.of_file(path)
    except ValueError as error:
        raise BadInput(f"{exe!r} is not a path") from error
    called = os.path.basename(path)
    means_all_applets = called.startswith(MULTI_CALL_NAMES)
    named = [
        (name, catalog.entry(profile))
        for profile, aliases in catalog.aliases().items()
        for name, _ in aliases
        if name.applet in (b"", called) or means_all_applets
    ]

    def chosen(fits: Callable[[Name], bool]) -> set[ProfileEntry | None]:
        """An applet's own profile comes before one that all applets once shared."""
        found = [(name, entry) for name, entry in named if fits(name)]
        own = {entry for name, entry in found if name.applet and not means_all_applets}
        return own or {entry for _, entry in found}

    by_path = chosen(lambda name: name.is_host_file and name.path in paths)
    by_file = chosen(lambda n: n.is_by_file and not n.path and n.stamp.as_stat_sees_it() == stamp)
    if means_all_applets:  # Its hard links may have been replaced together with it.
        by_path |= chosen(
            lambda n: bool(n.applet) and n.is_host_file and Stamp.of_file(n.path) == stamp
        )
    as_shown = {
        e for e in catalog.entries() if e.origin.exe == exe and e.origin.root_kind == "host"
    }
    return by_path or by_file or {*as_shown}


def _by_unit(catalog: Catalog, unit: str) -> set[ProfileEntry | None]:
    names = {unit, f"{unit}.service"}
    profiles = {thread.pid: thread.profile for thread in watched_threads(catalog)}
    running = {
        catalog.entry(profile)
        for pid, profile in profiles.items()
        if names.intersection((_cgroups.of_process(pid) or "").split("/"))
    }
    return running | {entry for entry in catalog.entries() if entry.unit in names}
