"""What a path says by itself: whose folder it is, and which of its names are random."""

import functools
import re

# Many programs have files side by side in these, so knowing one says nothing of the next.
_SHARED = re.compile(
    r"/|/(etc|root|home|home/[^/]+|srv|opt|mnt|media|data|boot|dev|run|run/lock|run/user|usr/local/etc"
    r"|var|var/(lib|log|run|www|cache|spool|backups|mail|local|opt))"
)
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
# What anyone may read, and libraries do whenever they first need it.
_SYSTEM = re.compile(
    r"/(usr/(local/)?(s?bin|lib[^/]*|share|include)/|lib(32|64)?/|s?bin/|sys/|proc/|nix/store/|snap/|run/systemd/|var/lib/sss/"
    r"|var/cache/(nscd|fontconfig)/|dev/(null|zero|full|u?random|tty|ptmx|pts/)"
    r"|etc/(ld\.so\.|localtime|timezone|locale|resolv\.conf|hosts$|host\.conf|nsswitch\.conf|gai\.conf"
    r"|services|protocols|mime\.types|os-release|magic|ssl/|pki/|ca-certificates|crypto-policies/"
    r"|fonts/|alternatives/|terminfo/|java|php|python|perl|ImageMagick))"
)
_SYSTEM_SOCKETS = re.compile(
    r"/dev/log|(/var)?/run/(nscd/socket|systemd/(journal/.*|notify|userdb/.*|resolve/.*)|avahi-daemon/socket"
    r"|samba/winbindd/.*)|/var/lib/sss/pipes/.*"
)
_PROGRAM_FOLDERS = re.compile(r"/(usr/(local/)?)?(s?bin|lib(32|64|exec)?)/")
_LIBRARY = re.compile(r"/(node_modules|(site|dist)-packages|vendor|gems|(open)?j(dk|re)[^/]*)/")
_PROGRAMS_OWN = ("bin", "sbin", "lib", "lib64", "libexec")
_WORD = re.compile(r"\btmp\w{6,}|[^\W_]+")
_RANDOM = re.compile(r"\d|^[a-f]{2}$|^tmp.{6}|[a-z][A-Z]+[a-z]*[A-Z]")


def is_shared(folder: str) -> bool:
    return bool(_SHARED.fullmatch(folder))


def is_temporary(folder: str) -> bool:
    return folder in _TEMPORARY


def is_system_file(path: str) -> bool:
    return bool(_SYSTEM.match(path))


def is_system_socket(path: str) -> bool:
    return bool(_SYSTEM_SOCKETS.fullmatch(path))


def is_among_system_programs(path: str) -> bool:
    return bool(_PROGRAM_FOLDERS.match(path))


@functools.lru_cache(maxsize=2048)
def shape(text: str) -> str:
    """Returns a name or a path with one # for each number, version or random part."""
    marked = _WORD.sub(lambda word: "#" if _RANDOM.search(word[0]) else word[0], text)
    return re.sub(r"#([-._]?#)*", "#", marked)


def is_in_library(path: str) -> bool:
    return bool(_LIBRARY.search(path))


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
