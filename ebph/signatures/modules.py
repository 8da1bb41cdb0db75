"""A user's module, as the configuration gives it."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from ebph.config.kinds import parse_path, scalar, short_text
from ebph.firewall.rules import Addresses, PortRanges, Protocols, Rule

HIGHEST_SID = (1 << 32) - 1
LONGEST_MESSAGE = 500
LARGEST_MODULE = 1 << 20


def _parse_file(text: str) -> Path:
    if not text.endswith((".c", ".py")):
        raise ValueError(
            f"{text!r} ends neither in .c, for the kernel, nor in .py, for the workers"
        )
    return parse_path(text)


def _parse_digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError(f"{text[:80]!r} is not the 64 digits that sha256sum prints")
    return text.lower()


class Module(Struct, frozen=True, omit_defaults=True):
    """A function in a file, and the packets that it gets. An empty field accepts everything."""

    sid: Annotated[int, Meta(ge=1, le=HIGHEST_SID)]
    file: Annotated[Path, scalar(_parse_file, str)]
    sha256: Annotated[str, scalar(_parse_digest)]
    msg: Annotated[str, short_text(LONGEST_MESSAGE)] = ""
    dst: Addresses = ()
    proto: Protocols = ()
    dport: PortRanges = ()
    inline: bool = False

    def __post_init__(self) -> None:
        # A rule refuses the fields that cannot go together.
        Rule("pass", dst=self.dst, proto=self.proto, dport=self.dport)

    @property
    def is_in_kernel(self) -> bool:
        return self.file.suffix == ".c"
