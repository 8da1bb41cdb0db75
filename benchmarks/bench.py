"""A daemon that follows the benchmark's own children, in a mount namespace of its own."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ebph._paths import Paths
from ebph.client import Client

_NEW_MOUNT_NAMESPACE = 0x20000


class Bench(Client):
    def __init__(self, folder: Path, config: str) -> None:
        super().__init__(folder)
        self.folder = folder
        self.paths = Paths(folder)
        self.paths.config.parent.mkdir(parents=True)
        ignore_python = f"programs: [{{exe: {sys.executable}, mode: ignore}}]\n"
        self.paths.config.write_text(ignore_python + config)
        self.load = folder / "load"
        source = Path(__file__).with_name("load.c")
        flags = ["-O2", "-static", "-pthread", "-Wall", "-Wextra", "-Werror"]
        subprocess.run(["cc", *flags, "-o", self.load, source], check=True)

    def ebphd(self, action: str) -> float:
        """Returns the seconds that the command took."""
        command = [str(Path(sys.executable).with_name("ebphd")), action, f"--root={self.folder}"]
        began = time.monotonic()
        subprocess.run([*command, f"--follow={os.getpid()}"], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - began


@contextmanager
def bench(config: str = "") -> Iterator[Bench]:
    if ctypes.CDLL(None).unshare(_NEW_MOUNT_NAMESPACE):
        sys.exit("run this as root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        made = Bench(Path(folder), config)
        try:
            yield made
        finally:
            made.ebphd("stop")
