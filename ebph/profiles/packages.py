"""Asking the package managers whether a file is exactly what they installed."""

import gzip
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ebph._text import decode
from ebph.profiles.names import Stamp

_SECONDS_A_QUERY = 30
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}
Claims = Iterator[tuple[bytes, bytes]]  # a package, and its digest of the file


class _NoVoucher(Exception):
    """No package holds the file.

    This is raised and not returned, so that it is not cached: an install may be half way.
    """


def voucher(path: bytes, stamp: Stamp) -> str | None:
    """Returns the package that holds the file with this stamp, as `manager:package`, or None."""
    try:
        return _find_voucher(path, stamp)
    except (_NoVoucher, OSError):
        return None


@lru_cache(maxsize=1024)
def _find_voucher(path: bytes, stamp: Stamp) -> str:
    # With a merged /usr, a package may still list the file under /bin or /lib.
    spellings = {path, path.removeprefix(b"/usr")}
    for spelling in (s for s in spellings if Stamp.of_file(s) == stamp):
        for manager, claims in (("dpkg", _dpkg), ("rpm", _rpm), ("pacman", _pacman)):
            for package, digest in claims(spelling):
                if _has_digest(path, stamp, digest):
                    return f"{manager}:{decode(package)}"
    raise _NoVoucher


def _has_digest(path: bytes, stamp: Stamp, digest: bytes) -> bool:
    if len(digest) not in _ALGORITHMS:
        return False
    algorithm = hashlib.new(_ALGORITHMS[len(digest)], usedforsecurity=False)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        actual = hashlib.file_digest(file, lambda: algorithm).hexdigest()
    return actual.encode() == digest and Stamp.of_file(path) == stamp


def _ask(program: str, *arguments: str | bytes) -> list[bytes]:
    if not shutil.which(program):
        return []
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            timeout=_SECONDS_A_QUERY,
            env=os.environ | {"LC_ALL": "C"},
            check=False,
        )
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.splitlines() if done.returncode == 0 else []


def _dpkg(path: bytes) -> Claims:
    for line in _ask("dpkg-query", "--search", re.sub(rb"[][*?\\]", rb"\\\g<0>", path)):
        owners, _, found = line.partition(b": ")
        if found != path or b"diversion" in owners:
            continue
        for package in owners.split(b", "):
            for entry in _ask("dpkg-query", "--control-show", package, "md5sums"):
                digest, _, name = entry.partition(b"  ")
                if b"/" + name.removeprefix(b"./") == path:
                    yield package, digest


def _rpm(path: bytes) -> Claims:
    layout = "[%{=NAME} %{FILEDIGESTS} %{FILENAMES}\n]"
    for line in _ask("rpm", "--query", "--queryformat", layout, "--file", path):
        fields = line.split(b" ", 2)
        if fields[2:] == [path]:
            yield fields[0], fields[1]


def _pacman(path: bytes) -> Claims:
    for package in _ask("pacman", "--query", "--quiet", "--owns", path):
        database = b"".join(_ask("pacman-conf", "DBPath"))
        version = b"".join(_ask("pacman", "--query", package)).partition(b" ")[2]
        listing = Path(os.fsdecode(b"%s/local/%s-%s/mtree" % (database, package, version)))
        for line in gzip.decompress(listing.read_bytes()).splitlines():
            escaped, _, fields = line.partition(b" ")
            name = re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), escaped)
            if name == b"." + path and (digest := re.search(rb"sha256digest=(\w+)", fields)):
                yield package, digest[1]
