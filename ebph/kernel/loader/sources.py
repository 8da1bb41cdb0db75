"""The C files in bpf/, and the files that they include."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

_INCLUDE = re.compile(r'^#include "([^"]+)"$', re.MULTILINE)
# A release pinned its maps under the second of each pair. Only names have changed since, so a
# restart takes those maps over. An edit to a layout gives a fingerprint that is not listed here.
_RELEASED_FINGERPRINTS = {
    "c4f74b39b39c6c8f": "d8bab3338107fac5",  # the monitor
    "3eea953deccf4d4b": "d6d564a0d9da7609",  # the packet filter
    "c74d5ce21ebbeb32": "0ae598ed03a68daf",  # the jails' bans
}


def source(name: str) -> str:
    return files("ebph._bpf").joinpath(name).read_text()


def header_names() -> list[str]:
    """Returns every header that holds layouts."""
    folders = (each for each in files("ebph._bpf").iterdir() if each.is_dir())
    names = (f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir())
    return sorted(name for name in names if name.endswith(".h") and name != "common/shim.h")


def with_includes(*names: str) -> list[str]:
    """Returns these files and all that they include, once each and after what it includes."""
    seen: set[str] = set()

    def visit(name: str) -> Iterator[str]:
        if name not in seen:
            seen.add(name)
            for included in _INCLUDE.findall(source(name)):
                yield from visit(included)
            yield name

    return [each for name in names for each in visit(name)]


def expanded(*names: str) -> str:
    """Returns one text for the compiler, since BCC rewrites map calls only in the main file."""
    return "".join(
        f'#line 1 "{name}"\n{_INCLUDE.sub("", source(name))}' for name in with_includes(*names)
    )


def without_comments(text: str) -> str:
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


@cache
def fingerprint(*names: str) -> str:
    """Returns a hash of the layouts in these files, so that no build misreads another's maps."""
    text = without_comments(_INCLUDE.sub("", "".join(map(source, names))))
    digest = hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]
    return _RELEASED_FINGERPRINTS.get(digest, digest)
