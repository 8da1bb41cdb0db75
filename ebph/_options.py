"""The flags with which the daemon was started."""

from dataclasses import dataclass
from pathlib import Path

from ebph._paths import Paths


@dataclass(frozen=True)
class Options:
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
