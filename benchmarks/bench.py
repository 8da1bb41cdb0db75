"""A daemon that follows the benchmark's own children, in a mount namespace of its own."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ebph import _procfs
from ebph._paths import Paths
from ebph.client import Client

_NEW_MOUNT_NAMESPACE = 0x20000
_NEW_NETWORK_NAMESPACE = 0x40000000


def compile_c(name: str, output: Path, *flags: str) -> Path:
    strict = ["-O2", "-pthread", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(
        ["cc", *strict, *flags, "-o", output, Path(__file__).with_name(name)], check=True
    )
    return output


def cpu_seconds(pid: int) -> float:
    process = _procfs.stat(pid)
    assert process, f"there is no process {pid}"
    return process.cpu_seconds


def require_programs(packages: Mapping[str, str]) -> None:
    """`packages` gives Debian's package for each program."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := {package for name, package in packages.items() if not shutil.which(name)}:
        sys.exit(f"run: apt-get install --no-install-recommends {' '.join(sorted(missing))}")


def enter_private_network() -> None:
    """One with nothing but a loopback."""
    if ctypes.CDLL(None).unshare(_NEW_NETWORK_NAMESPACE):
        sys.exit("run this as root")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


class Bench(Client):
    def __init__(self, folder: Path, config: str) -> None:
        super().__init__(folder)
        self.folder = folder
        self.paths = Paths(folder)
        self.paths.config.parent.mkdir(parents=True)
        ignore_python = f"programs: [{{exe: {sys.executable}, mode: ignore}}]\n"
        self.paths.config.write_text(ignore_python + config)
        self.load = compile_c("load.c", folder / "load", "-static")

    def ebphd(self, action: str, cgroup: Path | None = None) -> float:
        """Returns the seconds that the command took. With `cgroup`, it watches that instead."""
        scope = f"--cgroup={cgroup}" if cgroup else f"--follow={os.getpid()}"
        command = [str(Path(sys.executable).with_name("ebphd")), action, f"--root={self.folder}"]
        began = time.monotonic()
        subprocess.run([*command, scope], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - began


@contextmanager
def bench(config: str = "", cache: Path | None = None) -> Iterator[Bench]:
    """With `cache`, compiled code is kept in that folder."""
    if ctypes.CDLL(None).unshare(_NEW_MOUNT_NAMESPACE):
        sys.exit("run this as root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        made = Bench(Path(folder), config)
        if cache:
            made.paths.cache.parent.mkdir(parents=True)
            made.paths.cache.symlink_to(cache.resolve())
        try:
            yield made
        finally:
            made.ebphd("stop")


@contextmanager
def booted_with(preemption: str, folder: Path) -> Iterator[None]:
    """Shows a daemon another kernel command line. It needs a mount namespace of our own."""
    (folder / "cmdline").write_text(f"preempt={preemption}\n")
    subprocess.run(["mount", "--bind", folder / "cmdline", "/proc/cmdline"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "/proc/cmdline"], check=True)
