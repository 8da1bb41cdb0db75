"""The settings of footprints."""

import os
from typing import Annotated, ClassVar

import yaml

from ebph._times import MINUTE, SECOND
from ebph.config.kinds import Kind, about, duration, list_of
from ebph.config.nodes import BadNode
from ebph.config.schema import Section
from ebph.events.settings import LogSettings
from ebph.footprints.sensitive import marker_of
from ebph.profiles.program_rules import Programs
from ebph.profiles.settings import AccessResponse, ProfileSettings

MOST_PATTERNS = 1000
_LONGEST_PATTERN = 1000


def _parse_pattern(text: str) -> str:
    if not text.startswith(("/", "*")) or "\0" in text or len(text.encode()) > _LONGEST_PATTERN:
        raise ValueError(
            f"{text!r} is not a full path or a pattern for one, such as /srv/shop/config/*"
        )
    pattern = os.path.normpath(text).replace("//", "/")
    if pattern == "/":
        raise ValueError("'/' would make every file sensitive; name a folder")
    marker_of(pattern)
    return pattern


def _parse_patterns(node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.SequenceNode) and len(node.value) > MOST_PATTERNS:
        raise BadNode(node, f"over {MOST_PATTERNS} patterns; name their folders instead")
    return list_of(_parse_pattern).parse(node)


class FootprintSettings(Section, frozen=True):
    """The `footprints` section of the settings."""

    prefix: ClassVar[str] = "footprints."
    enabled: Annotated[
        bool, about("Learn what each service runs, opens and connects to. It needs profiles.")
    ] = True
    learning_time: Annotated[
        int, duration(least=SECOND // 10), about("How much of a service's activity is learned.")
    ] = 60 * MINUTE
    sensitive: Annotated[
        tuple[str, ...],
        Kind(_parse_patterns, list),
        about("Files, folders and patterns to treat as secrets, beside the built-in ones."),
    ] = ()


class FootprintsConfig(Section, frozen=True):
    """All the settings that footprints depend on."""

    footprints: FootprintSettings = FootprintSettings()
    profiles: ProfileSettings = ProfileSettings()
    response: AccessResponse = AccessResponse()
    programs: Programs = ()
    log: LogSettings = LogSettings()
