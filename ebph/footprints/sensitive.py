"""The table of sensitive files, and the markers by which the kernel knows where they may be."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from ebph import _lookups
from ebph.footprints.entries import CODE_SUFFIXES, CONTENT_SUFFIXES, suffix_of
from ebph.footprints.patterns import any_of
from ebph.footprints.programs import INTERPRETERS, SHELLS
from ebph.kernel.loader.layout import const

# A service's own secrets are those that it may read again when it reloads.
Kind = Literal["persistence", "secret", "own_secret", "accounts", "code"]
Marker = tuple[int, str]  # an enum marker_kind, and a text

# A * also matches a /, so */etc/shadow is found in a chroot and on a mounted disk too.
_TABLE: dict[Kind, str] = {
    "persistence": """
        */authorized_keys */authorized_keys2 */.ssh/* */etc/ssh/* */etc/pam.d/*
        */etc/passwd */etc/group */etc/shadow */etc/sudoers */etc/sudoers.d/*
        */etc/crontab */etc/anacrontab */etc/cron.d/* */etc/cron.hourly/* */etc/cron.daily/*
        */etc/cron.weekly/* */etc/cron.monthly/* */spool/cron/* */spool/at/*
        */systemd/system/* */systemd/user/* */systemd/system-generators/*
        */etc/init.d/* */etc/rc.local */etc/udev/rules.d/* */etc/update-motd.d/* */apt.conf.d/*
        */.bashrc */.bash_profile */.bash_login */.bash_logout */.profile */.zshrc */.zshenv
        */.zprofile */.config/autostart/* */etc/profile */etc/profile.d/* */etc/bash.bashrc
        */etc/bashrc */etc/environment */ld.so.preload */etc/ld.so.conf */etc/ld.so.conf.d/*
        */etc/modprobe.d/* */etc/modules-load.d/* /proc/sys/kernel/core_pattern
        /proc/sys/kernel/modprobe */release_agent
    """,
    "secret": """
        */etc/shadow */etc/shadow- */etc/gshadow */etc/gshadow- */security/opasswd
        */etc/sudoers */etc/sudoers.d/* */.ssh/* */id_rsa* */id_dsa* */id_ecdsa* */id_ed25519*
        */ssh_host_*_key */.aws/* */.azure/* */gcloud/* */.kube/* */.docker/* */.gnupg/*
        */.git-credentials */.netrc */.vault-token */.bash_history */.zsh_history *.tfstate
        /proc/*/environ /proc/*/mem /proc/kcore /dev/mem /dev/kmem
    """,
    "own_secret": """
        */.env */.env.* *.key *key*.pem *.p12 *.pfx *.jks *.keytab */ssl/private/* */.pgpass
        */.my.cnf */.npmrc */.pypirc */.htpasswd */run/secrets/* */serviceaccount/*
        */credentials */credentials.json */.git/config
    """,
    "accounts": "*/etc/passwd */etc/group",
    "code": "*/.htaccess */.user.ini",
}
_KNOWN_HOSTS = "*/.ssh/known_hosts*"
_PUBLIC = """
    *.pub */.env.example */.env.dist /usr/share/doc/* /usr/share/keyrings/* /usr/share/dns/*
    /usr/share/ca-certificates/*
"""
_WILDCARD = re.compile(r"[*?[]")
_STEM_BYTES = 4
_CLASSES = {
    "persistence": const.CLASS_PERSISTENCE,
    "secret": const.CLASS_SECRET,
    "own_secret": const.CLASS_OWN_SECRET,
    "accounts": const.CLASS_ACCOUNTS,
    "code": const.CLASS_SERVER_SETTINGS,
}
_MARKS = {
    "persistence": const.MARKS_WRITE,
    "code": const.MARKS_WRITE,
    "accounts": const.MARKS_READ | const.MARKS_ACCOUNTS,
}


def marker_of(pattern: str) -> Marker:
    """Returns something that every path which matches has. Raises ValueError if there is none."""
    names = pattern.split("/")
    if not (wild := [place for place, name in enumerate(names) if _WILDCARD.search(name)]):
        return const.MARK_PATH, pattern
    # Within brackets a / is no separator, so nothing after one is relied on.
    later = [] if "[" in pattern else range(wild[0] + 1, len(names))
    if literal := [place for place in later if place not in wild and names[place]]:
        if literal[-1] - 1 in literal:
            return const.MARK_PAIR, "/".join(names[literal[-1] - 1 : literal[-1] + 1])
        is_leaf = literal[-1] == len(names) - 1
        return const.MARK_LEAF if is_leaf else const.MARK_NAME, names[literal[-1]]
    if wild[0] > 1:
        return const.MARK_PATH, "/".join(names[: wild[0]])
    if (suffix := suffix_of(pattern)) and not re.search(r"[*?[\]]", suffix):
        return const.MARK_SUFFIX, suffix
    stem = os.fsencode(_WILDCARD.split(names[-1])[0])[:_STEM_BYTES]
    if len(stem) == _STEM_BYTES and "[" not in pattern:
        return const.MARK_STEM, os.fsdecode(stem)
    raise ValueError(
        f"{pattern!r} could match any file; name a folder, a whole name, a suffix such as *.key,"
        f" or the first {_STEM_BYTES} letters of a name"
    )


def _spellings(pattern: str) -> set[str]:
    """Returns the pattern also by its real path, and with all that is in it if it is a folder."""
    fixed = _WILDCARD.split(pattern)[0]
    if fixed != pattern:
        fixed = fixed.rpartition("/")[0]
    both = {pattern, _lookups.real_name(fixed) + pattern[len(fixed) :]} if fixed else {pattern}
    return both | {f"{each}/*" for each in both if fixed == pattern}


class SensitiveFiles:
    """The built-in table, with the user's patterns."""

    def __init__(self, listed: Iterable[str]) -> None:
        self._listed = [spelling for pattern in listed for spelling in _spellings(pattern)]
        self._by_kind = {kind: any_of(text.split()) for kind, text in _TABLE.items()}
        self._users, self._public = any_of(self._listed), any_of(_PUBLIC.split())

    def kind(self, action: str, path: str) -> Kind | None:
        if fnmatch.fnmatchcase(path, _KNOWN_HOSTS):
            return None
        # A folder that is made, moved or linked to stands for what is in it.
        spellings = (path, f"{path}/") if action == "write" else (path,)
        wanted = {
            "write": ("persistence", "secret", "own_secret", "code"),
            "read": ("secret", "own_secret", "accounts"),
        }
        for kind, pattern in self._by_kind.items():
            is_listed = kind in wanted.get(action, ()) and any(map(pattern.match, spellings))
            if is_listed and (kind == "persistence" or not self._public.match(path)):
                return kind
        return "own_secret" if action in wanted and any(map(self._users.match, spellings)) else None

    def patterns(self) -> Iterator[tuple[int, str]]:
        """Yields every pattern with its enum path_class, and the user's last."""
        yield const.CLASS_KNOWN_HOSTS, _KNOWN_HOSTS
        yield from ((const.CLASS_PUBLIC, each) for each in _PUBLIC.split())
        for kind, text in _TABLE.items():
            yield from ((_CLASSES[kind], each) for each in text.split())
        yield from ((const.CLASS_LISTED, each) for each in self._listed)

    def markers(self) -> dict[Marker, int]:
        """Returns the kernel's `markers`, each with an enum mark."""
        marks: dict[Marker, int] = {}
        for marker, mark in self._each_marker():
            marks[marker] = marks.get(marker, 0) | mark
        return marks

    def _each_marker(self) -> Iterator[tuple[Marker, int]]:
        secret = const.MARKS_READ | const.MARKS_WRITE
        for kind, text in _TABLE.items():
            yield from ((marker_of(pattern), _MARKS.get(kind, secret)) for pattern in text.split())
        yield from ((marker_of(pattern), secret) for pattern in self._listed)
        yield from (((const.MARK_SUFFIX, suffix), const.MARKS_CODE) for suffix in CODE_SUFFIXES)
        yield from (((const.MARK_SUFFIX, each), const.MARKS_CONTENT) for each in CONTENT_SUFFIXES)
        yield from (((const.MARK_PROGRAM, name), const.MARKS_SHELL) for name in SHELLS)
        yield from (
            ((const.MARK_PROGRAM, name), const.MARKS_INTERPRETER) for name in (*INTERPRETERS, "ld")
        )
