"""How the daemon was asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ebph._paths import Paths
from ebph.config import schema
from ebph.profiles.scope import Scope


@dataclass(frozen=True)
class Options:
    paths: Paths
    config_file: Path | None = None
    scope: Scope = field(default_factory=Scope)
    log: bool = True
    save: bool = True
    load: bool = True
    debug: bool = False

    @classmethod
    def from_flags(cls, paths: Paths, flags: Mapping[str, Any]) -> Self:
        return cls(
            paths,
            Path(flags["config"]) if flags["config"] else None,
            Scope(flags["follow"], flags["cgroup"]),
            log=not flags["nolog"],
            save=not flags["nosave"],
            load=not flags["noload"],
            debug=flags["debug"],
        )

    def read_config(self) -> schema.Config:
        return schema.load(self.config_file or self.paths.config, required=bool(self.config_file))
