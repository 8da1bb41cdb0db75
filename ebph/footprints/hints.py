"""What the kernel must know of a footprint, beyond its entries, to tell a dangerous access.

Each hint stands for a rule in dangers.py, and errs towards finding the access harmless.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping

from ebph.footprints import dangers, places
from ebph.footprints.entries import (
    ANY,
    CODE_SUFFIXES,
    PROTOCOLS,
    AccessEntry,
    Action,
    NetworkTarget,
    folders_above,
)
from ebph.footprints.footprint import Footprint
from ebph.footprints.keys import Keys, as_word
from ebph.footprints.programs import INTERPRETERS, family
from ebph.kernel.loader.layout import const


class Hints:
    """One service's part of the kernel's `hints`, in `values`."""

    def __init__(
        self, keys: Keys, footprint: Footprint, link_names: Mapping[AccessEntry, str]
    ) -> None:
        self.values: defaultdict[int, int] = defaultdict(lambda: const.HINT_PRESENT)
        self._keys = keys
        self._service = footprint.identity.id
        self._places: dict[tuple[Action, str], int] = {}
        for entry, traits in footprint.never_learned.items():
            self.values[keys.entry(self._service, entry)] |= traits
        for path in footprint.files:
            value = const.HINT_INTERPRETER * (family(path) in INTERPRETERS)
            self._add("exec", const.HINT_USED, keys.path(path), value=value)
        for exact, name in link_names.items():
            if exact in footprint.entries:
                self._add(exact.action, const.HINT_NAME, keys.name(name))
        if footprint.status == "training":
            return
        for entry, known in footprint.entries.items():
            if entry.is_path:
                self._add_path(entry, known.traits)
            elif entry.action != "privilege":
                self._add_endpoint(entry)
        for address in dangers.CLOUD_METADATA:
            self._add("connect", const.HINT_METADATA, keys.address(address))
        for folder in dangers.code_folders(footprint):
            self._add("write", const.HINT_AMONG_CODE, keys.path(folder))

    def _add(self, action: Action, kind: int, place: int, detail: int = 0, value: int = 0) -> None:
        self.values[self._keys.hint(self._service, action, kind, place, detail)] |= value

    def _place(self, action: Action, folder: str) -> int:
        """Adds the way down to the folder, on which a number or a version stands for any name."""
        if folder == "/":
            return self._keys.path(folder)
        if (action, folder) not in self._places:
            parent, name = os.path.split(folder)
            varies = "#" in places.shape(name) and not places.is_shared(parent)
            place = self._keys.below(self._place(action, parent), None if varies else name)
            self._places[action, folder] = place
            self._add(action, const.HINT_PLACE, place)
        return self._places[action, folder]

    def _mark(self, folder: str, nearness: int) -> None:
        self._add("read", const.HINT_PLACE, self._place("read", folder), value=nearness)

    def _add_endpoint(self, entry: AccessEntry) -> None:
        endpoint = NetworkTarget.parse(entry.target)
        if endpoint.port == ANY:
            return
        value = const.PORT_KNOWN | const.PORT_IN_PUBLIC * endpoint.is_public
        for protocol in {endpoint.protocol, *["udp"] * (entry.action == "connect")}:
            self._add(entry.action, const.HINT_PORT, PROTOCOLS[protocol], int(endpoint.port), value)

    def _add_path(self, entry: AccessEntry, traits: int) -> None:
        action, folder, keys = entry.action, dangers.folder_of(entry), self._keys
        place, is_socket = self._place(action, folder), action in ("connect", "listen")
        if entry.reach == "exact":
            name = os.path.basename(entry.target)
            # Only a script's or a socket's name is likely to come with a link before it.
            if is_socket or action == "exec":
                self._add(action, const.HINT_NAME, keys.name(name))
            allowed = const.TRAITS if is_socket else traits
            self._add(action, const.HINT_TWIN, place, keys.name(name), allowed)
            if "#" in places.shape(name) if is_socket else action != "exec" and _has_digit(name):
                self._add(action, const.HINT_TWIN, place, const.ANY_NAME, allowed)
        elif action == "write" and entry.suffix in CODE_SUFFIXES:
            self._add(action, const.HINT_CODE, place, as_word(entry.suffix))
        if not is_socket:
            self._add_nearness(entry, folder, traits)

    def _add_nearness(self, entry: AccessEntry, folder: str, traits: int) -> None:
        """Says which reads are not far, now that the service uses this."""
        if entry.reach == "exact":
            self._add("read", const.HINT_USED, self._keys.path(entry.target))
        else:
            self._mark(
                folder, const.NEAR_IN_TREE if entry.reach == "tree" else const.NEAR_IN_FOLDER
            )
        own = [
            each
            for each in (folder, *folders_above(folder))
            if not places.is_shared(each) and not places.is_temporary(each)
        ]
        if folder not in own:
            return
        is_served = dangers.holds_content(entry, traits)
        nearness = const.NEAR_IN_TREE if is_served else const.NEAR_WITHOUT_CLIENT
        self._mark(folder, const.NEAR_IN_FOLDER | nearness)
        self._mark(own[-1], const.NEAR_IN_TOP)
        # This is for a folder such as app/green/public, beside app/blue/public.
        if len(own) > 2:
            name, depth = self._keys.name(os.path.basename(folder)), folder.count("/")
            self._add("read", const.HINT_SLOT, name, depth, const.NEAR_IN_FOLDER | nearness)


def _has_digit(name: str) -> bool:
    return bool(re.search(r"\d", name))
