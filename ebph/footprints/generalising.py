"""Turning an access into an entry that is as wide as the evidence allows, and no wider."""

import os
from collections import Counter

from ebph.footprints import places
from ebph.footprints.entries import (
    ANY,
    CODE_SUFFIXES,
    AccessEntry,
    NetworkTarget,
    folders_above,
    suffix_of,
    wider_than,
)
from ebph.footprints.footprint import Footprint
from ebph.kernel.loader.layout import const

MANY_FOLDERS = 8
MANY_SUFFIXES = 6
MANY_SHARED_FILES = 16
SEVERAL_ADDRESSES = 3
MANY_PORTS = 16
_NEVER_WHOLE = ("/", "/etc")


def learn_folder(footprint: Footprint, exact: AccessEntry, traits: int) -> None:
    """Learns the making of a folder. Unless it is one of many, no file beside it is covered."""
    beside = (each for each in footprint.of_action("write") if each.reach == "exact")
    count = sum(os.path.dirname(each.target) == os.path.dirname(exact.target) for each in beside)
    if count >= MANY_FOLDERS or "#" in places.shape(os.path.basename(exact.target)):
        learn(footprint, exact, traits, False)
    else:
        footprint.add(exact, traits | const.TRAIT_SERVING)


def learn(footprint: Footprint, exact: AccessEntry, traits: int, is_sensitive: bool) -> None:
    """Adds an entry that covers the access, and drops those that it makes needless."""
    if is_sensitive or exact.action in ("exec", "privilege"):
        footprint.add(exact, traits)
        return
    if not _is_only_for_starts(exact):
        traits |= const.TRAIT_SERVING
    entry = exact
    if not traits & const.TRAIT_REFUSED or "#" in places.shape(os.path.basename(exact.target)):
        entry = _for_path(footprint, exact) if exact.is_path else _for_endpoint(footprint, exact)
    if footprint.covers_what_was_high(entry):
        entry = exact
    _replace_with(footprint, entry, traits)


def _is_only_for_starts(exact: AccessEntry) -> bool:
    """Returns whether doing this as it starts says nothing of doing it for a client."""
    if exact.action == "read":
        return not places.is_system_file(exact.target) and not places.is_in_library(exact.target)
    return exact.action == "listen" and exact.target.endswith(":0")


def _for_endpoint(footprint: Footprint, exact: AccessEntry) -> AccessEntry:
    new = NetworkTarget.parse(exact.target)
    known = [
        NetworkTarget.parse(each.target)
        for each in footprint.of_action(exact.action)
        if not each.is_path
    ]
    known = [each for each in known if each.protocol == new.protocol]
    if (
        new.is_public
        and sum(e.port == new.port and e.is_public for e in known) >= SEVERAL_ADDRESSES - 1
    ):
        return AccessEntry(exact.action, str(new._replace(address=ANY)))
    if sum(each.address == new.address for each in known) >= MANY_PORTS - 1:
        return AccessEntry(exact.action, str(new._replace(port=ANY)))
    return exact


def _for_path(footprint: Footprint, exact: AccessEntry) -> AccessEntry:
    action, folder, suffix = exact.action, os.path.dirname(exact.target), suffix_of(exact.target)
    kin = [each for each in footprint.of_action(action) if each.is_path]
    beside = [
        each for each in kin if each.reach == "exact" and os.path.dirname(each.target) == folder
    ]
    if action in ("connect", "listen"):
        shapes = {places.shape(each.target) for each in beside if each != exact}
        return (
            AccessEntry(action, folder, "folder") if places.shape(exact.target) in shapes else exact
        )
    if places.is_shared(folder) and (folder in _NEVER_WHOLE or len(beside) < MANY_SHARED_FILES):
        return exact
    if suffix not in CODE_SUFFIXES:
        suffixes = {each.suffix for each in kin if each.target == folder} - CODE_SUFFIXES
        is_any = action == "read" and not places.is_temporary(folder)
        suffix = ANY if is_any or len(suffixes) >= MANY_SUFFIXES - 1 else suffix
    folders = [each.target for each in kin if each.reach != "exact" and each.suffix == suffix]
    entry = AccessEntry(action, folder, "folder", suffix)
    for parent in folders_above(folder):
        if not places.is_shared(parent) and _is_one_of_many(folder, parent, folders):
            entry = AccessEntry(action, parent, "tree", suffix)
    return entry


def _child_of(parent: str, path: str) -> str:
    return path[len(parent) + 1 :].partition("/")[0]


def _is_one_of_many(folder: str, parent: str, known: list[str]) -> bool:
    """Returns whether the folder's branch has many siblings, or one that is numbered as it is."""
    own = _child_of(parent, folder)
    siblings = {_child_of(parent, each) for each in known if each.startswith(f"{parent}/")} - {own}
    return len(siblings) >= MANY_FOLDERS - 1 or places.shape(own) in map(places.shape, siblings)


def _is_within(narrow: AccessEntry, wide: AccessEntry) -> bool:
    if narrow.action != wide.action or narrow == wide:
        return False
    if narrow.reach == "exact":
        return not narrow.is_path and ANY not in narrow.target and wide in wider_than(narrow)
    same_suffix = wide.suffix == narrow.suffix or (
        wide.suffix == ANY and narrow.suffix not in CODE_SUFFIXES
    )
    if wide.reach == "tree":
        return same_suffix and f"{narrow.target}/".startswith(f"{wide.target}/")
    return same_suffix and (narrow.reach, narrow.target) == (wide.reach, wide.target)


def _replace_with(footprint: Footprint, wide: AccessEntry, traits: int) -> None:
    footprint.add(wide, traits)
    traits = footprint.entries[wide].traits
    for entry, known in list(footprint.entries.items()):
        if not known.traits & ~traits and _is_within(entry, wide):
            del footprint.entries[entry]


def make_room(footprint: Footprint) -> int:
    """Forgets the newest entries of the action that has most, until all fit. Returns how many.

    The oldest are the service's real habits, which a flood of new targets must not push out.
    """
    forgotten, accepted = 0, {each.entry for each in footprint.accepted}
    while footprint.is_full:
        spare = [entry for entry in footprint.entries if entry not in accepted]
        ((action, _),) = Counter(entry.action for entry in spare).most_common(1)
        del footprint.entries[next(entry for entry in reversed(spare) if entry.action == action)]
        forgotten += 1
    return forgotten
