"""Knowing a service or a program on another host, where its files have other inodes."""

import re

from ebph.fleet.messages import ProgramKey, ServiceKey, as_text
from ebph.footprints.registry import Watched
from ebph.profiles.catalog import Catalog, ProfileEntry
from ebph.profiles.names import Name

_PROFILE_KEY = 12  # characters, with which the key of a service off the host's root begins
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_ROOTED = re.compile(r"(\d+:)?([0-9a-f]{12})(.+)", re.DOTALL)


def service_key(service: Watched, catalog: Catalog) -> ServiceKey:
    """A container is known by its name, or by its first program, that one's size and arguments."""
    kind, key, name, container, _ = service.footprint.identity
    if kind == "container" and (first := catalog.by_key(key[:_PROFILE_KEY])):
        key = f"{first.origin.exe} {first.origin.stamp.size} {key[_PROFILE_KEY:]}"
    elif kind == "program" and (parts := _ROOTED.fullmatch(key)) and catalog.by_key(parts[2]):
        key = f"{parts[1] or ''}in another root {parts[3]}"
    is_named = container and not _CONTAINER_ID.fullmatch(container)
    return ServiceKey(kind, key, as_text(name), container if is_named else None)


def name_key(name: Name, unit: str | None) -> ProgramKey:
    return ProgramKey(name.exe, unit, name.is_host_file)


def program_key(entry: ProfileEntry) -> ProgramKey:
    return name_key(entry.origin, entry.unit)
