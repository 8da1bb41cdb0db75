"""Paths that differ only by a version, such as /opt/tool-1.2/tool and /opt/tool-1.3/tool."""

import re

_VERSION = re.compile(
    rb"""(?<=/)(?:[0-9a-z]{32}|[0-9a-f]{3,})(?=-)  # the hash that starts a name in a store
    | (?<![^/_.+-])(?:[vrx]?[0-9][0-9a-zA-Z]*|[0-9a-f]{7,})(?![^/_.+-])""",
    re.VERBOSE,
)
_RELEASE = re.compile(
    rb"""(?:/(?:releases?|versions|builds|deploys|deployments|snap/[^/]+)/[^/]+
    | [0-9]\.[0-9][^/]* | [0-9a-f]{7}[^/]* | /[0-9a-z]{32}-[^/]*)$""",
    re.VERBOSE,
)


def without_versions(path: bytes) -> bytes:
    return re.sub(rb"\0(?:[_.+-]\0)+", b"\0", _VERSION.sub(b"\0", path))


def have_one_name(path: bytes, other: bytes) -> bool:
    """Returns whether the files' own names are the same, but for numbers."""
    ours, theirs = (each.rpartition(b"/")[2] for each in (path, other))
    stem, their_stem = (re.sub(rb"[0-9.]+", b"", name) for name in (ours, theirs))
    return ours == theirs or (bool(stem) and stem == their_stem)


def are_plainly_releases(path: bytes, other: bytes) -> bool:
    """Returns False where a number may as well tell two sites or two workers apart."""
    ours, theirs = path.split(b"/"), other.split(b"/")
    ends = (n + 1 for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    return ours[-1] == theirs[-1] and all(_RELEASE.search(b"/".join(ours[:n])) for n in ends)


def differ_in_one_folder(path: bytes, other: bytes) -> bool:
    ours, theirs = path.split(b"/"), other.split(b"/")
    return len(ours) == len(theirs) and sum(a != b for a, b in zip(ours, theirs, strict=True)) == 1
