"""What makes a new access dangerous. Whether it is also a surprise is for severity.py to say."""

import os
import re
from typing import Literal

from ebph.footprints import places
from ebph.footprints.access import Access
from ebph.footprints.entries import (
    ANY,
    CODE_SUFFIXES,
    CONTENT_SUFFIXES,
    AccessEntry,
    NetworkTarget,
    folders_above,
    suffix_of,
)
from ebph.footprints.footprint import Footprint
from ebph.footprints.programs import INTERPRETERS, family
from ebph.footprints.sensitive import Kind
from ebph.footprints.siblings import siblings_of
from ebph.kernel.loader.layout import const

Danger = Literal[
    "own_file", "socket_shell", "persistence", "secret", "program", "port", "privilege", "code",
    "far_read", "refused", "own_program",
]  # fmt: skip
_BOOKKEEPING_SUFFIXES = ("log", "pid", "lock", "out", "err", "")
_SERVER_CODE = ("php", "py", "rb", "jsp", "jar", "war", "cgi")
_TELLING_NAME = re.compile(r"(passw|secret|token|credential|database)[^/]*$", re.IGNORECASE)
_ANYONES_TREES = ("/proc/", "/sys/", "/dev/", "/run/", "/usr/lib", "/usr/share", "/lib", "/etc/ssl")
_DNS = "53"
CLOUD_METADATA = ("169.254.169.254", "169.254.170.2", "fd00:ec2::254")


def is_sensitive_endpoint(exact: AccessEntry) -> bool:
    """Returns whether this is where a cloud hands out its credentials."""
    if exact.action != "connect" or exact.is_path:
        return False
    endpoint = NetworkTarget.parse(exact.target)
    return endpoint.address in CLOUD_METADATA and endpoint.port != _DNS


def knows_folder(footprint: Footprint, folder: str) -> bool:
    """Returns whether the service may well list this folder: it uses something in the same tree."""
    top = "/".join(os.path.normpath(folder).split("/")[:3]).rstrip("/") + "/"
    if (
        top.startswith(_ANYONES_TREES)
        or places.is_temporary(folder)
        or places.is_in_library(folder)
    ):
        return True
    if folder.startswith("/etc/") and folder.endswith(".d"):  # Libraries look there for settings.
        return True
    used = {f"{folder_of(each)}/" for each in footprint.of_action("read", "write", "exec")}
    # A container keeps its things just below the root, as in /app or /data.
    own_top = "/" + top.split("/")[1] + "/"
    is_own = own_top in used and own_top not in ("//", "/etc/", "/home/", "/root/")
    return is_own or (top.count("/") > 2 and any(each.startswith(top) for each in used))


def danger_of(footprint: Footprint, access: Access, sensitive: Kind | None) -> Danger | None:
    """Raises Stalled if the answer lies in a folder that is slow to be listed."""
    exact = access.exact
    if access.has(const.TRAIT_OWN_FILE):
        return "own_file"
    if access.has(const.TRAIT_SOCKET_INPUT):
        return "socket_shell"
    if sensitive == "persistence":
        return "persistence"
    if sensitive == "code":
        return "code"
    if sensitive == "accounts":
        return "secret" if access.has(const.TRAIT_CHOSEN) and access.serves else None
    if sensitive:
        return None if sensitive == "own_secret" and _has_twin(footprint, access) else "secret"
    if exact.action == "privilege":
        return "privilege"
    if exact.action == "exec":
        is_itself = exact.target in footprint.files and family(exact.target) not in INTERPRETERS
        return None if is_itself or _has_twin(footprint, access) else "program"
    if exact.action in ("connect", "listen"):
        return "port" if _is_new_port(footprint, exact) else None
    if access.has(const.TRAIT_REFUSED):
        is_harmless = exact.action == "read" and places.is_system_file(exact.target)
        is_harmless |= exact.action == "write" and bool(footprint.covering(exact, 0, False))
        is_harmless |= access.has(const.IS_CONSTANT) or places.is_compiled_code(exact.target)
        return None if is_harmless else "refused"
    if exact.action == "write":
        return "code" if _is_among_code(footprint, access) else None
    # Whoever means to take a server over from within begins by fetching its code.
    if access.has(const.TRAIT_OWN_PROGRAM):
        return "own_program"
    return "far_read" if _is_far(footprint, access) else None


def _has_twin(footprint: Footprint, access: Access) -> bool:
    """Returns whether it has done the same to this file in another release, or to an older key."""
    path, is_read = access.exact.target, access.exact.action != "exec"
    return access.exact.is_path and any(
        not access.traits & ~footprint.entries[each].traits
        and (
            places.are_twins(each.target, path)
            or (is_read and places.is_renewal(each.target, path))
        )
        for each in footprint.of_action(access.exact.action)
    )


def _is_new_port(footprint: Footprint, exact: AccessEntry) -> bool:
    known = list(footprint.of_action(exact.action))
    if exact.is_path:
        shapes = {places.shape(each.target) for each in known if each != exact}
        return (
            not places.is_system_socket(exact.target) and places.shape(exact.target) not in shapes
        )
    new = NetworkTarget.parse(exact.target)
    others = [
        NetworkTarget.parse(each.target) for each in known if not each.is_path and each != exact
    ]
    if exact.action == "listen":
        return not any((each.protocol, each.port) == (new.protocol, new.port) for each in others)
    # To choose among a name's addresses, libc connects a UDP socket to each.
    alike = (
        each for each in others if new.protocol in (each.protocol, "udp") and each.port == new.port
    )
    return new.port != _DNS and not any(each.is_public or not new.is_public for each in alike)


def folder_of(entry: AccessEntry) -> str:
    return os.path.dirname(entry.target) if entry.reach == "exact" else entry.target


def _is_among_code(footprint: Footprint, access: Access) -> bool:
    path = access.exact.target
    folder = os.path.dirname(path)
    if places.is_compiled_code(path) or access.has(const.IS_FOLDER):
        return False
    if suffix_of(path) in CODE_SUFFIXES:
        written = (each for each in footprint.of_action("write") if each.suffix == suffix_of(path))
        # A cache of compiled templates grows new folders beside those that it has.
        return not any(_is_beside_or_below(folder, each.target) for each in written)
    if places.is_among_system_programs(path):
        return True
    return folder in code_folders(footprint) or (
        _may_be_for_code(footprint, folder) and _holds_code(access)
    )


def _may_be_for_code(footprint: Footprint, folder: str) -> bool:
    keeps_data_there = any(
        each.target == folder for each in footprint.of_action("write") if each.reach != "exact"
    )
    return not (keeps_data_there or places.is_shared(folder) or places.is_temporary(folder))


def code_folders(footprint: Footprint) -> set[str]:
    """Returns the folders from which the service has taken code, and in which it keeps no data."""
    folders = {
        folder_of(each)
        for each in footprint.of_action("read", "exec")
        if each.action == "exec" or each.suffix in CODE_SUFFIXES
    }
    return {each for each in folders if _may_be_for_code(footprint, each)}


def _holds_code(access: Access) -> bool:
    """Looks into the folder, since an interpreter may have read its code before it was watched."""
    # Many folders of uploads have an index.php, only to hide their listing.
    names = set(siblings_of(access)) - {"index.php"}
    return any(suffix_of(name) in _SERVER_CODE or name == "node_modules" for name in names)


def _is_beside_or_below(folder: str, known: str) -> bool:
    is_beside = os.path.dirname(folder) == os.path.dirname(known)
    is_alike = is_beside and places.are_counterparts(folder, known)
    return is_alike or f"{folder}/".startswith(f"{known}/")


def _is_far(footprint: Footprint, access: Access) -> bool:
    path, folder = access.exact.target, os.path.dirname(access.exact.target)
    if access.has(const.IS_CONSTANT):
        return False
    entries = list(footprint.of_action("read", "write", "exec"))
    known = set(map(folder_of, entries))
    # Settings and code often lie in a folder that holds all else, so these vouch for nothing below.
    served = {
        folder_of(each)
        for each in entries
        if holds_content(each, footprint.entries[each].traits) or not access.serves
    }
    if _is_traversal(access, served):
        alike = (each for each in served if places.shape(each) == places.shape(folder))
        return not any(places.are_counterparts(folder, each) for each in alike)
    if places.is_system_file(path) or _is_known_otherwise(footprint, path):
        return False
    if footprint.covering(access.exact, 0, False):  # It reads this folder, but not for clients.
        return suffix_of(path) not in CONTENT_SUFFIXES and bool(_TELLING_NAME.search(path))
    above = {
        each.count("/"): each
        for each in folders_above(path)
        if not places.is_shared(each) and not places.is_temporary(each)
    }
    if suffix_of(path) in CONTENT_SUFFIXES or places.is_in_library(path):
        top = above[min(above)] if above else None
        return not top or not any(f"{each}/".startswith(f"{top}/") for each in known)
    near = served | {each for each in known if each.count("/") == folder.count("/")}
    return not any(places.are_counterparts(above.get(each.count("/"), ""), each) for each in near)


def _is_traversal(access: Access, served: set[str]) -> bool:
    path, start = access.exact.target, places.climbs_from(access.given)
    if start is None or places.is_in_library(path):
        return False
    # Programs do climb to their own code and templates, but not from where their content is.
    if suffix_of(path) in CONTENT_SUFFIXES or places.is_system_file(path):
        is_page = suffix_of(path) in CONTENT_SUFFIXES - CODE_SUFFIXES
        return access.serves and not is_page and start in map(os.path.basename, served)
    return True


def holds_content(entry: AccessEntry, traits: int) -> bool:
    if entry.action == "write":
        return entry.suffix not in _BOOKKEEPING_SUFFIXES
    is_read = entry.action == "read" and entry.reach != "exact" and entry.suffix == ANY
    return is_read and bool(traits & const.TRAIT_SERVING)


def _is_known_otherwise(footprint: Footprint, path: str) -> bool:
    """Returns whether it is a file that the service writes, or runs."""
    return any(
        footprint.covering(AccessEntry(action, path), 0, False) for action in ("write", "exec")
    )
