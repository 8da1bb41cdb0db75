"""The `programs` rules and the login path, put in the form that the kernel reads."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from ctypes import c_uint32
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ebph import _lookups
from ebph.kernel.loader.headers import set_bytes
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.loader.maps import Map
from ebph.kernel.monitor.programs import ANYONE, Monitor
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.names import MULTI_CALL_NAMES, Name, domain_of
from ebph.profiles.program_rules import ProgramRule, uid_of

OWN_COMMANDS = ("ebphd", "ebph-admin", "ebph-notify", "ebph-ps", "ebph-replay", "ebph-top")

_BIN = "/usr/bin /usr/sbin /bin /sbin /usr/local/bin /usr/local/sbin"
_SSH = "/usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec /usr/local/libexec"
_SPARED = (
    (const.ROLE_LOGIN, _BIN, "sshd dropbear login"),
    (const.ROLE_LOGIN, _SSH, "sshd-session sshd-auth"),
    (const.ROLE_SWITCH_USER, _BIN, "su sudo doas sulogin"),
    (const.ROLE_SYSTEM, _BIN, "agetty unix_chkpwd dbus-daemon dbus-broker dbus-broker-launch"),
    (const.ROLE_SYSTEM, "/usr/bin /usr/sbin", "gdm gdm3 sddm lightdm Xorg Xwayland gnome-shell"),
    (const.ROLE_SYSTEM, "/usr/bin", "kwin_wayland kwin_x11 sway weston Hyprland mutter"),
    (const.ROLE_SYSTEM, "/usr/lib/xorg /usr/libexec /usr/lib", "Xorg Xorg.wrap gdm-session-worker"),
    (const.ROLE_SYSTEM, "/usr/lib/systemd /lib/systemd", "systemd systemd-executor"),
    (const.ROLE_SYSTEM, "/usr/lib/systemd /lib/systemd", "systemd-journald systemd-logind"),
    (const.ROLE_SYSTEM, "/usr/lib/systemd /lib/systemd", "systemd-userdbd systemd-userwork"),
    (const.ROLE_SYSTEM, "/usr/lib/systemd /lib/systemd", "systemd-homed systemd-homework"),
    # What a login waits on: names, passwords and the system log.
    (const.ROLE_SYSTEM, "/usr/bin /usr/sbin", "sssd nscd nslcd winbindd rsyslogd syslog-ng"),
    (const.ROLE_SYSTEM, "/usr/libexec/sssd", "sssd_be sssd_nss sssd_pam sssd_ssh sssd_sudo"),
    (const.ROLE_SYSTEM, "/usr/libexec/sssd", "krb5_child ldap_child"),
)
_PROXIES = {
    **dict.fromkeys(
        ("nginx", "nginx-debug", "angie", "apache2", "httpd"), const.TRACE_ORDERED_PROXY
    ),
    **dict.fromkeys(("haproxy", "caddy"), const.TRACE_PROXY),
}


def _resolved(pattern: str) -> str:
    """Returns the real path, by which the kernel names a file whichever link it was run through."""
    return _lookups.real_name(pattern) if pattern.startswith("/") else pattern


def _as_applet(pattern: str) -> str:
    """Returns the name that a link has in the kernel, if it leads to a multi-call binary."""
    return f"{_resolved(pattern)}/{os.path.basename(pattern)}"


def _patterns_of(rule: ProgramRule) -> set[str]:
    return {*rule.exe, *map(_resolved, rule.exe)} or ({"*"} if rule.has_conditions else set())


def _applet_patterns_of(rule: ProgramRule) -> set[str]:
    """A link to a multi-call binary stands for one applet, and not for the file."""
    name = os.path.basename
    same_file = {real for each in rule.exe if name(real := _resolved(each)) == name(each)}
    return {*rule.exe, *same_file, *map(_as_applet, rule.exe)} or _patterns_of(rule)


def _paths_of(name: Name) -> list[str]:
    """Returns the paths by which a rule may name the program."""
    if not name.applet:
        return [os.fsdecode(name.path)]
    folder, file = os.path.split(name.path)
    # The links in a container cannot be followed from here.
    others = _BIN.encode().split() if name.root != const.ROOT_HOST else []
    paths = [name.joined()[1], *(os.path.join(each, name.applet) for each in (folder, *others))]
    return list(map(os.fsdecode, paths + [name.path] * file.startswith(MULTI_CALL_NAMES)))


class Policy:
    """Tells the kernel the `programs` rules, and which programs a login depends on."""

    def __init__(self, rules: Sequence[ProgramRule]) -> None:
        self._rules = rules
        self._patterns = list(map(_patterns_of, rules))
        self._applet_patterns = list(map(_applet_patterns_of, rules))
        self._own_units = {
            domain_of(u): u for rule in rules if rule.own_profiles for u in rule.unit
        }

    def _mask(self, chosen: Iterator[bool]) -> int:
        return sum(1 << index for index, is_chosen in enumerate(chosen) if is_chosen)

    def install(self, monitor: Monitor) -> None:
        units = {}
        for name in {name for rule in self._rules for name in rule.unit}:
            key = struct.unit_name()
            set_bytes(key.text, name.encode())
            domain = domain_of(name) if domain_of(name) in self._own_units else 0
            mask = self._mask(name in rule.unit for rule in self._rules)
            units[bytes(key)] = struct.unit(mask, domain)
        _replace_contents(monitor.tables.units, struct.unit_name, units)
        roles = {
            bytes(Name.on_host(os.fsencode(path)).to_kernel()): c_uint32(role)
            for path, role in self._roles().items()
            if len(os.fsencode(path)) < const.PATH_BYTES
        }
        _replace_contents(monitor.tables.roles, struct.name, roles)
        self._install_conditions(monitor)
        monitor.configure(
            # A rule with conditions counts as one for "*", so an exec never takes it as certain.
            any_exe_rules=self._mask(not r.exe and not r.has_conditions for r in self._rules),
            any_unit_rules=self._mask(not rule.unit for rule in self._rules),
            report_rules=self._mask(rule.mode == "report" for rule in self._rules),
            ignore_rules=self._mask(rule.mode == "ignore" for rule in self._rules),
            has_units=bool(units),
        )

    def _install_conditions(self, monitor: Monitor) -> None:
        uids = [set(map(uid_of, rule.user)) for rule in self._rules]
        for uid in set.union(monitor.ids_with_conditions(const.CONDITION_USER), *uids) - {ANYONE}:
            monitor.set_condition(
                const.CONDITION_USER, uid, self._mask(uid in each for each in uids)
            )
        monitor.set_condition(const.CONDITION_USER, ANYONE, self._mask(map(bool, uids)))
        by_service = self._mask(bool(rule.service or rule.container) for rule in self._rules)
        monitor.set_condition(const.CONDITION_SERVICE, ANYONE, by_service)

    def _roles(self) -> dict[str, int]:
        listed = [(shell, const.ROLE_SHELL) for shell in _login_shells()]
        for role, folders, names in _SPARED:
            listed += [(f"{f}/{name}", role) for f in folders.split() for name in names.split()]
        roles = {
            spelling: role
            for path, role in listed
            for spelling in (path, _resolved(path), _as_applet(path))
        }
        # Only a rule that names such a program outright lifts its protection, never a pattern.
        for number, rule in enumerate(self._rules):
            named = self._patterns[number] | self._applet_patterns[number]
            if rule.mode == "respond":
                roles = {path: role for path, role in roles.items() if path not in named}
        return roles | dict.fromkeys(_own_commands(), const.ROLE_OWN)

    def classify(self, monitor: Monitor, entry: ProfileEntry) -> bool:
        """Tells the kernel which rules the executable satisfies. Returns whether any spares it."""
        paths = _paths_of(entry.origin)
        matches = [
            any(path == each or fnmatchcase(path, each) for each in patterns for path in paths)
            for patterns in (self._applet_patterns if entry.origin.applet else self._patterns)
        ]
        tracing = _PROXIES.get(os.path.basename(paths[0]), 0)
        monitor.control(const.CONTROL_SET_RULES, entry.id, self._mask(iter(matches)), tracing)
        possible = [r for r, match in zip(self._rules, matches, strict=True) if match or not r.exe]
        entry.ignored = any(
            r.mode == "ignore" and not r.unit and not r.has_conditions for r in possible[:1]
        )
        entry.unit = self._own_units.get(entry.origin.domain, entry.unit)
        return any(rule.exe and rule.mode != "respond" for rule in possible)


def _replace_contents(table: Map[Any], key_type: Any, wanted: dict[bytes, Any]) -> None:
    """Makes the map hold just these entries.

    It adds before it removes, so that an entry which stays is never missing.
    """
    stale = [key for key in table.keys() if bytes(key) not in wanted]  # noqa: SIM118
    for key, value in wanted.items():
        table[key_type.from_buffer_copy(key)] = value
    for key in stale:
        table.discard(key)


def _login_shells() -> list[str]:
    try:
        listed = Path("/etc/shells").read_text(errors="replace").split("\n")
    except OSError:
        listed = []
    return ["/bin/sh", "/bin/bash", *(line.strip() for line in listed if line.startswith("/"))]


def _own_commands() -> set[str]:
    folders = {*_BIN.split(), sysconfig.get_path("scripts")}
    paths = {f"{folder}/{name}" for folder in folders for name in OWN_COMMANDS}
    if Path(sys.argv[0]).name in OWN_COMMANDS:
        paths |= {str(Path(sys.argv[0]).absolute().with_name(name)) for name in OWN_COMMANDS}
    paths |= {found for name in OWN_COMMANDS if (found := shutil.which(name))}
    return paths | {_resolved(path) for path in paths}
