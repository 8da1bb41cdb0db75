"""A daemon with one jail, filtering a testbed, for the jails' benchmarks."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ebph
from benchmarks.bench import Bench, bench, compile_c
from benchmarks.testbed import Testbed

TRANSPORTS = {"shared memory": 0, "socket": 1}
WAIT = 2


class Jailed:
    def __init__(self, daemon: Bench, testbed: Testbed) -> None:
        self.daemon, self.testbed = daemon, testbed
        self.log = daemon.folder / "server.log"
        library, header = Path(ebph.__file__).parent, Path(__file__).parent.parent / "libebph"
        linking = [f"-Wl,-rpath,{library},--no-as-needed", f"-L{library}", "-lebph"]
        self.tool = str(compile_c("reports.c", daemon.folder / "reports", f"-I{header}", *linking))
        os.environ["EBPH_ROOT"] = str(daemon.folder)

    def start(self, **fields: Any) -> None:
        """Afresh, with no bans."""
        self.daemon.close()
        self.daemon.ebphd("stop")
        self.log.write_bytes(b"")
        (self.daemon.paths.state / "jails.sqlite").unlink(missing_ok=True)
        jail = {"regex": "^unwanted from <ADDR>$", "file": str(self.log), "reports": True} | fields
        firewall = {"interfaces": [self.testbed.name]}
        settings = {"profiles": {"enabled": False}, "firewall": firewall, "jails": {"bench": jail}}
        self.daemon.paths.config.write_text(json.dumps(settings))
        with self.testbed.host.entered():
            self.daemon.ebphd("start")

    def pids(self) -> list[int]:
        """The daemon's, and its worker's."""
        pid = self.daemon.status()["pid"]
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [pid, *(int(child) for each in lists for child in each.read_text().split())]


@contextlib.contextmanager
def jailed() -> Iterator[Jailed]:
    with bench() as daemon:
        testbed = Testbed("wan0")
        testbed.host.ip("address add fd77::1/64 dev wan0 nodad")
        yield Jailed(daemon, testbed)
