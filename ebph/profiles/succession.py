"""Handing training on: to a program's next version at another path, or out of a shared profile."""

import os
from collections.abc import Iterable

from ebph import _lookups
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import archive, packages, versions, views
from ebph.profiles.catalog import Catalog, ProfileEntry, last_run_of
from ebph.profiles.merging import merge_record
from ebph.profiles.names import Name, Stamp
from ebph.profiles.session import Session

_NOT_PACKAGED = (b"/tmp/", b"/var/tmp/", b"/home/", b"/root/", b"/dev/", b"/run/")
_KEEP_OLD_VERSIONS = ("nix:", "snap:")


def _is_on_host(name: Name) -> bool:
    """A snap runs under a root of its own, where its files have the paths that they have here."""
    if name.is_host_file or b"/snap/" not in name.path or name.flags & ~const.NAME_SCRIPT:
        return name.is_host_file
    stamp = Stamp.of_file(name.path)
    return bool(stamp) if name.is_script else stamp == name.stamp.as_stat_sees_it()


def _training(catalog: Catalog, entry: ProfileEntry) -> tuple[int, int]:
    profile = catalog.tables.profiles.get(entry.id) or struct.profile()
    return profile.was_normal, profile.train_count


def _earlier_versions(catalog: Catalog, path: bytes, link: bytes = b"") -> list[ProfileEntry]:
    """Returns the profiles of other versions of the file, the most established first.

    `link` is a path that leads to the file now, and may have led to one of those.
    """
    start, general = path.rpartition(b"/")[2][:2], versions.without_versions(path)

    def is_earlier(entry: ProfileEntry) -> bool:
        other = entry.origin.path
        if b"/" + start not in other or other == path or not versions.have_one_name(path, other):
            return False
        is_linked = entry.run_by.startswith(b"/") and entry.run_by != other
        now = _lookups.real_path(entry.run_by) if is_linked else None
        if now == path and (entry.run_by == link or versions.differ_in_one_folder(path, other)):
            return True
        if versions.without_versions(other) != general or now == other:
            return False
        is_by_link = link not in (b"", path) and os.path.basename(other) == os.path.basename(path)
        return (
            is_by_link or versions.are_plainly_releases(path, other) or _lookups.is_missing(other)
        )

    def standing(entry: ProfileEntry) -> tuple[int, int]:
        profile = catalog.tables.profiles.get(entry.id) or struct.profile()
        return profile.was_normal, last_run_of(entry, profile)

    found = (e for e in catalog.entries() if is_earlier(e) and _is_on_host(e.origin))
    return sorted(found, key=standing, reverse=True)


def _kind(name: Name) -> tuple[int, bool, bytes]:
    return name.domain, name.is_script, name.applet


def predecessor(catalog: Catalog, entry: ProfileEntry, link: bytes = b"") -> ProfileEntry | None:
    """Returns an earlier version's profile that knows more, for one that was never normal."""
    if not _is_on_host(entry.origin) or (own := _training(catalog, entry))[0]:
        return None
    earlier = _earlier_versions(catalog, entry.origin.path, link)
    found = next((each for each in earlier if _kind(each.origin) == _kind(entry.origin)), None)
    return found if found and _training(catalog, found) > own else None


def may_be_packaged_version(entry: ProfileEntry) -> bool:
    path = entry.origin.path
    return not path.startswith(_NOT_PACKAGED) and versions.without_versions(path) != path


def voucher_of_successor(earlier: ProfileEntry, entry: ProfileEntry) -> str | None:
    """Returns the package that has put the new version in the earlier one's place, if any has."""
    path = entry.origin.path
    stamp = Stamp.of_file(path) if entry.origin.is_script else entry.origin.stamp.as_stat_sees_it()
    voucher = packages.voucher(path, stamp) if stamp else None
    # Two versions that are installed side by side, such as of Python, are two programs.
    if voucher and (
        voucher.startswith(_KEEP_OLD_VERSIONS) or _lookups.is_missing(earlier.origin.path)
    ):
        return voucher
    return None


async def take_over(
    session: Session, earlier: ProfileEntry, entry: ProfileEntry, voucher: str
) -> None:
    """Makes the earlier profile that of the new version, and removes the new one's own."""

    def move() -> None:
        session.catalog.fold_into(earlier, entry.id)
        session.catalog.rename(earlier, entry.origin)
        if session.store:
            session.store.delete(entry.key)

    await session.background.run(move)
    session.on_new_version(earlier, voucher)
    await session.resolve_rules()


async def trust_versions(
    session: Session, entries: Iterable[ProfileEntry], exe: str | None = None
) -> list[ProfileEntry]:
    """Returns the profiles, each untrained one replaced by that of its earlier version."""
    chosen = []
    for entry in entries:
        link = os.path.normpath(os.fsencode(exe)) if exe else entry.run_by
        earlier = await session.background.run(predecessor, session.catalog, entry, link)
        if earlier:
            await take_over(session, earlier, entry, "trust")
        elif exe and entry.former_name and not entry.origin.is_script:
            await _follow_rollback(session, entry, os.fsencode(exe))
        chosen.append(earlier or entry)
    return [entry for entry in dict.fromkeys(chosen) if session.catalog.by_key(entry.key)]


async def _follow_rollback(session: Session, entry: ProfileEntry, given: bytes) -> None:
    path = await session.background.run(_lookups.real_path, given)
    if path != entry.origin.path and (stamp := Stamp.of_file(path)):
        session.catalog.rename(entry, entry.origin._replace(path=path, stamp=stamp))
        await session.resolve_rules()


async def expect_version(session: Session, exe: str) -> None:
    """Gives a version that has never run the profiles of the one before it."""
    renamed = await session.background.run(_name_next_version, session.catalog, os.fsencode(exe))
    for entry in renamed:
        session.on_new_version(entry, "trust")
    if renamed:
        await session.resolve_rules()


def _name_next_version(catalog: Catalog, given: bytes) -> list[ProfileEntry]:
    path, stamp = _lookups.real_path(given), Stamp.of_file(given)
    if not stamp:
        return []
    earlier = _earlier_versions(catalog, path, os.path.normpath(given))
    latest = {_kind(entry.origin): entry for entry in reversed(earlier)}
    for entry in latest.values():
        key = Name.on_host(path, entry.origin.domain)._replace(applet=entry.origin.applet)
        if not catalog.tables.aliases.get(key.to_kernel()):
            # With the earlier stamp, its first run is reported as an upgrade in place would be.
            alias = struct.alias(entry.id, stamp=entry.origin.stamp.to_kernel())
            catalog.tables.aliases[key.to_kernel()] = alias
            catalog.rename(entry, key._replace(flags=entry.origin.flags, stamp=stamp))
    return [entry for entry in latest.values() if entry.origin.path == path]


def shared_profile(catalog: Catalog, entry: ProfileEntry) -> tuple[ProfileEntry, Stamp] | None:
    """Returns a saved profile in which the program was trained with others, and its file then.

    That is the loader's, or one for all of a binary's applets.
    """
    name, loader = entry.origin, catalog.loader_of(entry)
    if loader and name.is_host_file and (stamp := loader.files.get(name.path)):
        return loader, stamp
    by_path = Name(name.root, name.domain, 0, Stamp(), name.path)
    by_file = Name(0, name.domain, const.NAME_BY_FILE, name.stamp, b"")
    for key in (by_path, by_file) if name.applet else ():
        alias = catalog.tables.aliases.get(key.to_kernel())
        if alias and (shared := catalog.entry(alias.profile)):
            last_run = Stamp.from_kernel(alias.stamp).as_stat_sees_it()
            return shared, shared.files.get(name.path, last_run)
    return None


async def inherit(session: Session, shared: ProfileEntry, entry: ProfileEntry) -> None:
    catalog = session.catalog
    record = await session.background.run(
        lambda: archive.snapshot(catalog, shared, views.current(catalog, shared), {})
    )
    await merge_record(session, entry, record, replace=True)
