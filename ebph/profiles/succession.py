"""Handing training on: to a program's next version at another path, and to a binary's applets."""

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
    is_snap = b"/snap/" in name.path and not name.flags
    return name.is_host_file or (
        is_snap and Stamp.of_file(name.path) == name.stamp.as_stat_sees_it()
    )


def _was_normal(catalog: Catalog, entry: ProfileEntry) -> bool:
    profile = catalog.tables.profiles.get(entry.id)
    return bool(profile and profile.was_normal)


def _earlier_versions(catalog: Catalog, path: bytes, link: bytes = b"") -> list[ProfileEntry]:
    """Returns the profiles of other versions of the file, the most established first.

    `link` is a path that leads to the file now, and may have led to one of those.
    """
    start, general = path.rpartition(b"/")[2][:2], versions.without_versions(path)

    def is_earlier(entry: ProfileEntry) -> bool:
        other = entry.origin.path
        if b"/" + start not in other or other == path or not versions.have_one_name(path, other):
            return False
        if versions.without_versions(other) == general:
            return True
        if not link or not entry.run_by.startswith(b"/"):
            return False
        is_beside = versions.differ_in_one_folder(path, other)
        return entry.run_by == link or (is_beside and _lookups.real_path(entry.run_by) == path)

    def standing(entry: ProfileEntry) -> tuple[int, int]:
        profile = catalog.tables.profiles.get(entry.id) or struct.profile()
        return profile.was_normal, last_run_of(entry, profile)

    found = (e for e in catalog.entries() if is_earlier(e) and _is_on_host(e.origin))
    return sorted(found, key=standing, reverse=True)


def _kind(name: Name) -> tuple[int, bool, bytes]:
    return name.domain, name.is_script, name.applet


def predecessor(catalog: Catalog, entry: ProfileEntry, link: bytes = b"") -> ProfileEntry | None:
    """Returns the trained profile of an earlier version, for a profile that is still untrained."""
    if not _is_on_host(entry.origin) or _was_normal(catalog, entry):
        return None
    earlier = _earlier_versions(catalog, entry.origin.path, link)
    found = next((each for each in earlier if _kind(each.origin) == _kind(entry.origin)), None)
    return found if found and _was_normal(catalog, found) else None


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
        chosen.append(earlier or entry)
    return [entry for entry in dict.fromkeys(chosen) if session.catalog.by_key(entry.key)]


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


def shared_profile(catalog: Catalog, entry: ProfileEntry) -> ProfileEntry | None:
    """Returns a saved profile in which an applet was trained together with all the others."""
    name = entry.origin
    by_path = Name(name.root, name.domain, 0, Stamp(), name.path)
    by_file = Name(0, name.domain, const.NAME_BY_FILE, name.stamp, b"")
    for key in (by_path, by_file) if name.applet else ():
        if alias := catalog.tables.aliases.get(key.to_kernel()):
            return catalog.entry(alias.profile)
    return None


async def inherit(session: Session, shared: ProfileEntry, entry: ProfileEntry) -> None:
    catalog = session.catalog
    record = await session.background.run(
        lambda: archive.snapshot(catalog, shared, views.current(catalog, shared), {})
    )
    await merge_record(session, entry, record, replace=True)
