"""The programs that run whatever they are told to."""

import os

LAUNCHERS = frozenset({"cron", "crond", "atd", "anacron", "fcron"})
_PACKAGE_MANAGERS = "dpkg apt apt-get unattended-upgrade rpm dnf dnf-3 dnf5 yum zypper pacman apk"
_CONTAINER_RUNTIMES = "runc crun conmon podman dockerd containerd containerd-shim-runc-v2"
_MULTIPLEXERS = ("tmux", "screen", "mosh-server")


def _system_name(exe: str) -> str:
    """Returns the program's name, unless it lies where anyone could have put it."""
    return os.path.basename(exe) if exe.startswith(("/usr/", "/bin/", "/sbin/")) else ""


def is_launcher(exe: str) -> bool:
    return _system_name(exe) in LAUNCHERS


def is_package_manager(exe: str) -> bool:
    return _system_name(exe) in _PACKAGE_MANAGERS.split()


def is_container_runtime(exe: str) -> bool:
    return _system_name(exe) in _CONTAINER_RUNTIMES.split()


def is_systemd(exe: str) -> bool:
    return exe in ("/usr/lib/systemd/systemd", "/lib/systemd/systemd")


def is_multiplexer(exe: str) -> bool:
    """Returns whether it keeps a person's shells running between logins."""
    return _system_name(exe) in _MULTIPLEXERS
