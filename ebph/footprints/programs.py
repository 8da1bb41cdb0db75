"""The programs that footprints know by name."""

import os
import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These two are by family().
SHELLS = _names("sh bash dash ash zsh ksh mksh csh tcsh fish busybox")
INTERPRETERS = SHELLS - {"busybox"} | _names(
    "python pypy perl ruby node nodejs php lua luajit tclsh"
)
# These start other services or serve a person's session, so nothing is charged to them.
NO_SERVICES = _names("""
    systemd init containerd containerd-shim containerd-shim-runc-v2 docker dockerd crio conmon
    podman kubelet k3s k3s-agent lxd incus incusd lxc-start snapd supervisor supervisord runsvdir
    s6-svscan tmux screen ssh ssh-agent gpg-agent dirmngr emacs nvim mosh-server gdm gdm3 sddm
    lightdm
""")


def family(exe: str) -> str:
    """Returns the letters that the name begins with, as marks_of_program() does in processes.c."""
    return re.split("[^A-Za-z]", os.path.basename(exe))[0][:8]
