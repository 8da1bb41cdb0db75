"""Keeping the number of profiles and names bounded."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from ebph import _lookups
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.catalog import Aliases, Catalog, ProfileEntry, last_run_of
from ebph.profiles.names import Name, Stamp
from ebph.profiles.progress import is_frozen
from ebph.profiles.store import Store

MOST_PATHS = 1024
_PATHS_UNCHECKED = 16  # A file may be missing for a moment, as in an upgrade.
_MOST_FILES = 16


class _Worth(NamedTuple):
    """How much a profile is worth keeping. The one to evict first sorts to the front."""

    is_within_share: bool
    in_regular_use: bool
    was_normal: bool
    exists: bool
    frozen: bool


def is_gone(entry: ProfileEntry, aliases: list[tuple[Name, struct.alias]]) -> bool:
    """Returns whether no path leads to the program any more. A container's cannot be checked."""
    if entry.origin.root != const.ROOT_HOST or entry.origin.flags & const.NAME_TRUNCATED:
        return False
    return all(_lookups.is_missing(name.path) for name, _ in aliases if name.is_host_file)


def owners_of(aliases: Aliases) -> dict[int, int]:
    """Returns who first ran each profile's program. A profile that was loaded is root's."""
    return {id: min(named, key=lambda pair: pair[1].seen)[1].user for id, named in aliases.items()}


def idle_profiles(catalog: Catalog) -> dict[ProfileEntry, struct.profile]:
    running = {thread.profile for thread in catalog.tables.threads()}
    return {entry: p for entry, p in catalog.profiles().items() if entry.id not in running}


def remove(catalog: Catalog, store: Store | None, entries: Collection[ProfileEntry]) -> None:
    catalog.erase({entry.id for entry in entries}, catalog.aliases())
    if store:
        for entry in entries:
            store.delete(entry.key)


def choose_evictions(catalog: Catalog, limit: int, user: int | None = None) -> list[ProfileEntry]:
    """Returns the profiles to evict: of all, or of those that count against one user's limit.

    They are a tenth of the limit more than needed, so that a stream of one-off programs is handled
    in batches.
    """
    aliases = catalog.aliases()
    held, ranked = Counter((owners := owners_of(aliases)).values()), []
    for entry, profile in idle_profiles(catalog).items():
        owner = owners.get(entry.id, 0)
        if user not in (None, owner):
            continue
        gone = is_gone(entry, aliases.get(entry.id, []))
        one_off = profile.runs <= 1
        if profile.was_normal and not (one_off and (gone or entry.origin.root_kind != "host")):
            continue
        worth = _Worth(
            not owner or held[owner] <= limit // 4,
            not (gone or one_off),
            bool(profile.was_normal),
            not gone,
            is_frozen(profile),
        )
        ranked.append((worth, last_run_of(entry, profile), entry))
    ranked.sort(key=lambda item: item[:2])
    excess = max(0, (len(catalog) if user is None else held[user]) - limit)
    return [
        entry
        for place, (worth, _, entry) in enumerate(ranked[: excess + limit // 10])
        if place < excess or not (worth.in_regular_use or worth.was_normal)
    ]


def choose_prunings(catalog: Catalog, unused_since: float | None) -> list[ProfileEntry]:
    aliases = catalog.aliases()
    return [
        entry
        for entry, profile in idle_profiles(catalog).items()
        if is_gone(entry, aliases.get(entry.id, []))
        or (unused_since is not None and last_run_of(entry, profile) < unused_since)
    ]


def drop_stale_names(
    catalog: Catalog, most_paths: Callable[[int], int]
) -> Counter[tuple[ProfileEntry, int]]:
    """Returns how many went, by profile and user."""
    live_roots = {thread.root for thread in catalog.tables.threads()}
    removed = Counter[tuple[ProfileEntry, int]]()
    for profile, aliases in catalog.aliases().items():
        entry, most = catalog.entry(profile), most_paths(profile)
        needed = _needed_names(entry.origin, aliases, live_roots, most) if entry else set()
        for name, alias in (each for each in aliases if each[0] not in needed):
            catalog.tables.aliases.discard(name.to_kernel())
            if entry:
                removed[entry, alias.user] += 1
                entry.revision += not name.is_transient
    return removed


def _needed_names(
    origin: Name, aliases: list[tuple[Name, struct.alias]], live_roots: set[int], most_paths: int
) -> set[Name]:
    names = [name for name, alias in sorted(aliases, key=lambda pair: -pair[1].seen)]
    paths = [n for n in names if not n.is_by_file and (not n.is_transient or n.root in live_roots)]
    older = paths[_PATHS_UNCHECKED:most_paths]
    current = {Stamp.from_kernel(alias.stamp) for name, alias in aliases if not name.is_by_file}
    files = [name for name in names if name.is_by_file]
    return {
        *paths[:_PATHS_UNCHECKED],
        *(name for name in older if not (name.is_host_file and _lookups.is_missing(name.path))),
        *files[:_MOST_FILES],
        *(name for name in paths if name.path == origin.path),
        *(name for name in files if name.stamp == origin.stamp or name.stamp in current),
    }
