"""What a path says by itself: whose folder it is, and which of its names are random."""

import functools
import re
from collections.abc import Iterator

from ebph.footprints.patterns import any_of
from ebph.kernel.loader.layout import const

# Many programs have files side by side in these, so knowing one says nothing of the next.
_SHARED = re.compile(
    r"/|/(etc|root|home|home/[^/]+|srv|opt|mnt|media|data|boot|dev|run|run/lock|run/user|usr/local/etc"
    r"|var|var/(lib|log|run|www|cache|spool|backups|mail|local|opt))"
)
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
# What anyone may read, and libraries do whenever they first need it.
_SYSTEM_FILES = """
    /usr/bin/* /usr/sbin/* /usr/lib*/* /usr/share/* /usr/include/* /usr/local/bin/*
    /usr/local/sbin/* /usr/local/lib*/* /usr/local/share/* /usr/local/include/* /lib/* /lib32/*
    /lib64/* /bin/* /sbin/* /sys/* /proc/* /nix/store/* /snap/* /run/systemd/* /var/lib/sss/*
    /var/cache/nscd/* /var/cache/fontconfig/* /dev/null* /dev/zero* /dev/full* /dev/random*
    /dev/urandom* /dev/tty* /dev/ptmx* /dev/pts/* /etc/ld.so.* /etc/localtime* /etc/timezone*
    /etc/locale* /etc/resolv.conf* /etc/hosts /etc/host.conf* /etc/nsswitch.conf* /etc/gai.conf*
    /etc/services* /etc/protocols* /etc/mime.types* /etc/os-release* /etc/magic* /etc/ssl/*
    /etc/pki/* /etc/ca-certificates* /etc/crypto-policies/* /etc/fonts/* /etc/alternatives/*
    /etc/terminfo/* /etc/java* /etc/php* /etc/python* /etc/perl* /etc/ImageMagick*
"""
_SOCKETS_IN_RUN = """
    nscd/socket systemd/journal/* systemd/notify systemd/userdb/* systemd/resolve/*
    avahi-daemon/socket samba/winbindd/*
"""
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
_LIBRARY_FOLDERS = (
    "node_modules site-packages dist-packages vendor gems jdk* jre* openjdk* openjre*"
)
# By enum path_class, since the kernel matches them too.
_PATTERNS = {
    const.CLASS_SYSTEM_FILE: _SYSTEM_FILES.split(),
    const.CLASS_SYSTEM_SOCKET: [
        "/dev/log",
        "/var/lib/sss/pipes/*",
        *(f"{top}/run/{each}" for top in ("", "/var") for each in _SOCKETS_IN_RUN.split()),
    ],
    const.CLASS_SYSTEM_PROGRAM: [
        f"{top}/{each}/*" for top in ("", "/usr", "/usr/local") for each in _PROGRAM_FOLDERS
    ],
    const.CLASS_LIBRARY: [f"*/{each}/*" for each in _LIBRARY_FOLDERS.split()],
    const.CLASS_COMPILED_CODE: ["*/__pycache__*"],
}
_MATCHERS = {path_class: any_of(each) for path_class, each in _PATTERNS.items()}
_PROGRAMS_OWN = ("bin", "sbin", "lib", "lib64", "libexec")
_WORD = re.compile(r"\btmp\w{6,}|[^\W_]+")
_RANDOM = re.compile(r"\d|^[a-f]{2}$|^tmp.{6}|[a-z][A-Z]+[a-z]*[A-Z]")


def patterns() -> Iterator[tuple[int, str]]:
    return ((path_class, each) for path_class, listed in _PATTERNS.items() for each in listed)


def is_shared(folder: str) -> bool:
    return bool(_SHARED.fullmatch(folder))


def is_temporary(folder: str) -> bool:
    return folder in _TEMPORARY


def is_system_file(path: str) -> bool:
    return bool(_MATCHERS[const.CLASS_SYSTEM_FILE].match(path))


def is_system_socket(path: str) -> bool:
    return bool(_MATCHERS[const.CLASS_SYSTEM_SOCKET].match(path))


def is_among_system_programs(path: str) -> bool:
    return bool(_MATCHERS[const.CLASS_SYSTEM_PROGRAM].match(path))


def is_compiled_code(path: str) -> bool:
    return bool(_MATCHERS[const.CLASS_COMPILED_CODE].match(path))


@functools.lru_cache(maxsize=2048)
def shape(text: str) -> str:
    """Returns a name or a path with one # for each number, version or random part."""
    marked = _WORD.sub(lambda word: "#" if _RANDOM.search(word[0]) else word[0], text)
    return re.sub(r"#([-._]?#)*", "#", marked)


def is_in_library(path: str) -> bool:
    return bool(_MATCHERS[const.CLASS_LIBRARY].match(path))


def climbs_from(given: str) -> str | None:
    """Returns the name of the folder that a path climbs out of, unless that is a program's own."""
    before, dots, _ = given.partition("../")
    name = before.rstrip("/").rpartition("/")[2]
    return name if dots and name not in _PROGRAMS_OWN else None


def are_counterparts(one: str, other: str) -> bool:
    """Returns whether two folders are one, or are as releases/41/app and releases/42/app are."""
    ours, theirs = one.split("/"), other.split("/")
    if one == other or len(ours) != len(theirs):
        return one == other
    place = next(n for n, pair in enumerate(zip(ours, theirs, strict=True)) if pair[0] != pair[1])
    # The folders of two users or two sites may be as alike.
    if is_shared("/".join(ours[:place]) or "/"):
        return False
    is_other_slot = place + 1 < len(ours) and ours[place + 1 :] == theirs[place + 1 :]
    return is_other_slot or shape(one) == shape(other)


def are_twins(one: str, other: str) -> bool:
    """Returns whether two files have one name, in folders that differ only by a number."""
    (folder, _, name), (other_folder, _, other_name) = one.rpartition("/"), other.rpartition("/")
    is_alike = name == other_name and one != other and shape(folder) == shape(other_folder)
    return is_alike and are_counterparts(folder, other_folder)


def is_renewal(one: str, other: str) -> bool:
    """Returns whether two files are as privkey1.pem and privkey2.pem in one folder are."""
    (folder, _, name), (other_folder, _, other_name) = one.rpartition("/"), other.rpartition("/")
    is_alike = re.sub(r"\d+", "#", name) == re.sub(r"\d+", "#", other_name)
    return is_alike and folder == other_folder and one != other
