"""The settings that a replay runs with."""

from pathlib import Path
from typing import TypeVar

from ebph.config.schema import Section
from ebph.daemon.features import SCHEMA

from .. import common

_S = TypeVar("_S", bound=Section)


def read_settings(arguments: common.Arguments, section: type[_S]) -> _S:
    given = arguments.config is not None
    path = Path(arguments.config) if given else common.paths_of(arguments).config
    return SCHEMA.build(SCHEMA.load(path, required=given), section)
