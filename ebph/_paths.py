"""Where the daemon's files are."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Paths:
    """The paths of one daemon's files, all under its root: `--root`, $EBPH_ROOT or /."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(root or os.environ.get("EBPH_ROOT") or "/").resolve()
        self.config = self.root / "etc/ebpH/ebph.yaml"
        self.socket = self.root / "run/ebph.sock"
        self.report_socket = self.root / "run/ebph-reports.sock"
        self.syslog_socket = self.root / "run/ebph-syslog.sock"
        self.lock = self.root / "run/ebphd.pid"
        self.arguments = self.root / "run/ebphd.arguments"
        self.capture_lock = self.root / "run/ebph-capture.lock"
        self.bpffs = self.root / "run/ebph-bpf"
        self.live_footprints = self.root / "run/ebph-footprints"
        self.state = self.root / "var/lib/ebpH"
        self.cache = self.root / "var/cache/ebpH"
        self.log = self.root / "var/log/ebpH/ebph.log"
        self.events = self.root / "var/log/ebpH/events.jsonl"
        self.high_alerts = self.root / "var/log/ebpH/high.jsonl"

    def admin_command(self, *words: object) -> str:
        """Returns an ebph-admin command for this daemon, ready to be pasted into a shell."""
        flags = () if self.root == Path("/") else ("--root", self.root)
        return shlex.join(map(str, ("ebph-admin", *flags, *words)))


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """Yields an address for `path` that fits the 108 bytes allowed, however deep the root is."""
    if len(os.fsencode(path)) < 100:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
