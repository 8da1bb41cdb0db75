"""The C files in bpf/, and the files that they include."""

import hashlib
import importlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_FOLDER = Path(str(importlib.import_module("ebph._bpf").__file__)).parent
_INCLUDE = re.compile(r'^#include "([^"]+)"$', re.MULTILINE)
# A release pinned its maps under the second of each pair. No edit since then has moved a field of
# those maps, so a restart takes them over. An edit to a layout gives a fingerprint that is not
# listed here.
_RELEASED_FINGERPRINTS = {
    "c725ab9ff34cbcd0": "d8bab3338107fac5",  # the monitor
    "8898b4faedc5a5f8": "d6d564a0d9da7609",  # the packet filter
    "f1016590f86bbd59": "0ae598ed03a68daf",  # the jails' bans
}


def source(name: str) -> str:
    return (_FOLDER / name).read_text()


def header_names() -> list[str]:
    """Returns every header that holds layouts."""
    names = (f"{file.parent.name}/{file.name}" for file in _FOLDER.glob("*/*.h"))
    return sorted(name for name in names if name != "common/shim.h")


def with_includes(*names: str) -> dict[str, str]:
    """Returns the text of these files and of all that they include, each after what it includes."""
    seen: set[str] = set()

    def visit(name: str) -> Iterator[tuple[str, str]]:
        if name not in seen:
            seen.add(name)
            for included in _INCLUDE.findall(text := source(name)):
                yield from visit(included)
            yield name, text

    return dict(each for name in names for each in visit(name))


def expanded(*names: str) -> str:
    """Returns one text for the compiler, since BCC rewrites map calls only in the main file."""
    files = with_includes(*names).items()
    return "".join(f'#line 1 "{name}"\n{_INCLUDE.sub("", text)}' for name, text in files)


def without_comments(text: str) -> str:
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


@cache
def fingerprint(*names: str) -> str:
    """Returns a hash of the layouts in these files, so that no build misreads another's maps."""
    text = without_comments(_INCLUDE.sub("", "".join(map(source, names))))
    digest = hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]
    return _RELEASED_FINGERPRINTS.get(digest, digest)
