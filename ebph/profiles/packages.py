"""Asking the package managers whether a file is exactly what they installed."""

import gzip
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path

from ebph._text import decode
from ebph.profiles.names import Stamp

_SECONDS_A_QUERY = 30
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}
_DIVERSION = re.compile(rb"^.*diversion .*from: (.*)\n.*diversion .*to: (.*)$", re.MULTILINE)
_CONFFILE = re.compile(rb" (/.*) ([0-9a-f]{32})(?: [a-z-]+)*")
_SNAP = re.compile(rb".*/snap/([^/]+)/x?[0-9]+(?=/)")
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
    if Stamp.of_file(path) != stamp:
        raise _NoVoucher
    for manager, holder in (("snap", _snap), ("nix", _nix)):
        if package := holder(path):
            return f"{manager}:{decode(package)}"
    for manager, claims in (("dpkg", _dpkg), ("rpm", _rpm), ("pacman", _pacman), ("ucf", _ucf)):
        for package, digest in claims(path, stamp):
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


def _is_file(listed: bytes, path: bytes, stamp: Stamp) -> bool:
    """A package may list the file by another path, such as under /bin where /usr is merged."""
    return os.path.basename(listed) == os.path.basename(path) and Stamp.of_file(listed) == stamp


def _run(program: str, *arguments: str | bytes) -> bytes | None:
    """Returns its output, or None if it is missing or fails."""
    if not shutil.which(program):
        return None
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            timeout=_SECONDS_A_QUERY,
            env=os.environ | {"LC_ALL": "C"},
            check=False,
        )
    except subprocess.TimeoutExpired:
        return None
    return done.stdout if done.returncode == 0 else None


def _ask(program: str, *arguments: str | bytes) -> list[bytes]:
    return (_run(program, *arguments) or b"").splitlines()


def _dpkg_search(name: bytes) -> list[bytes]:
    escaped = re.sub(rb"[][*?\\]", rb"\\\g<0>", os.path.basename(name))
    return _ask("dpkg-query", "--search", b"*/" + escaped)


def _dpkg(path: bytes, stamp: Stamp) -> Claims:
    lines = _dpkg_search(path)
    # A diverted file is listed under the path that it was diverted from.
    diversions = _DIVERSION.findall(b"\n".join(lines))
    sources = {source for source, target in diversions if _is_file(target, path, stamp)}
    for line in lines + [line for source in sources for line in _dpkg_search(source)]:
        owners, _, listed = line.partition(b": ")
        if b"diversion " not in owners and (listed in sources or _is_file(listed, path, stamp)):
            for package in owners.split(b", "):
                yield from ((package, digest) for digest in _dpkg_digests(package, listed))


def _dpkg_digests(package: bytes, listed: bytes) -> Iterator[bytes]:
    for entry in _ask("dpkg-query", "--control-show", package, "md5sums"):
        digest, _, name = entry.partition(b"  ")
        if b"/" + name.removeprefix(b"./") == listed:
            yield digest
    for entry in _ask("dpkg-query", "--show", "--showformat=${Conffiles}\n", package):
        if (conffile := _CONFFILE.fullmatch(entry)) and conffile[1] == listed:
            yield conffile[2]


def _ucf(path: bytes, stamp: Stamp) -> Claims:
    """Debian's packages install some configuration through ucf, which dpkg knows nothing of."""
    state = Path(os.environ.get("DPKG_ADMINDIR", "/var/lib/dpkg")).with_name("ucf")

    def listed_in(name: str) -> list[bytes]:
        rows = (line.split(maxsplit=1) for line in (state / name).read_bytes().splitlines())
        return [row[0] for row in rows if len(row) == 2 and _is_file(row[1], path, stamp)]

    return product(listed_in("registry"), listed_in("hashfile"))


def _spellings(path: bytes, stamp: Stamp) -> list[bytes]:
    """Returns the file's paths where /usr is merged, and /usr/sbin with /usr/bin."""
    paths = {path, path.replace(b"/usr/bin/", b"/usr/sbin/")}
    paths |= {each.removeprefix(b"/usr") for each in paths}
    return [each for each in sorted(paths) if _is_file(each, path, stamp)]


def _rpm(path: bytes, stamp: Stamp) -> Claims:
    layout = "[%{=NAME} %{FILEDIGESTS} %{FILENAMES}\n]"
    for spelling in _spellings(path, stamp):
        for line in _ask("rpm", "--query", "--queryformat", layout, "--file", spelling):
            fields = line.split(b" ", 2)
            if len(fields) == 3 and _is_file(fields[2], path, stamp):
                yield fields[0], fields[1]


def _pacman(path: bytes, stamp: Stamp) -> Claims:
    for package in _ask("pacman", "--query", "--quiet", "--owns", path):
        database = b"".join(_ask("pacman-conf", "DBPath"))
        version = b"".join(_ask("pacman", "--query", package)).partition(b" ")[2]
        listing = Path(os.fsdecode(b"%s/local/%s-%s/mtree" % (database, package, version)))
        for line in gzip.decompress(listing.read_bytes()).splitlines():
            escaped, _, fields = line.partition(b" ")
            name = re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), escaped)
            digest = re.search(rb"sha256digest=(\w+)", fields)
            if digest and _is_file(name.removeprefix(b"."), path, stamp):
                yield package, digest[1]


def _snap(path: bytes) -> bytes | None:
    """A snap's revision is a read-only image, which only root can mount there."""
    found = _SNAP.match(path)
    mounts = (line.split()[1:3] for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return found[1] if found and [found[0], b"squashfs"] in mounts else None


def _nix(path: bytes) -> bytes | None:
    """Any user can add to the store, so only what root's profiles need is vouched for."""
    store = os.environb.get(b"NIX_STORE_DIR", b"/nix/store")
    if not (found := re.match(re.escape(store) + rb"/[0-9a-z]{32}-([^/]+)", path)):
        return None
    profiles = os.environb.get(b"NIX_STATE_DIR", b"/nix/var/nix") + b"/profiles/"
    roots = [profiles + name for name in (b"system", b"default", b"per-user/root/profile")]
    needed = _ask("nix-store", "--query", "--requisites", *filter(os.path.exists, roots))
    is_whole = found[0] in needed and _run("nix-store", "--verify-path", found[0]) is not None
    return found[1] if is_whole else None
