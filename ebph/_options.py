"""The flags with which the daemon was started."""

from pathlib import Path
from typing import NamedTuple

from ebph._paths import Paths


class Options(NamedTuple):
    """How the daemon was asked to run."""

    paths: Paths
    config_file: Path | None = None
    follow: int | None = None
    cgroup: str | None = None
    log: bool = True
    save: bool = True
    load: bool = True
    debug: bool = False

    def describe_scope(self) -> str:
        if self.follow:
            return f"PID {self.follow} and its descendants"
        return f"cgroup {self.cgroup}" if self.cgroup else "the whole host"
