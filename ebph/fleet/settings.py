"""The settings of the fleet."""

import ipaddress
import re
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

from ebph._times import DAY, MINUTE, SECOND, format_duration, parse_duration
from ebph.config.kinds import Kind, about, list_of, or_word, parse_path, scalar
from ebph.config.nodes import is_null
from ebph.config.schema import Section

DEFAULT_PORT = 4222
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
LONGEST_SILENCE = DAY


class ServerAddress(NamedTuple):
    """Where a NATS server listens."""

    host: str
    port: int = DEFAULT_PORT
    is_tls: bool = True

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{'tls' if self.is_tls else 'nats'}://{self.endpoint}"


def parse_server(text: str) -> ServerAddress:
    """Parses a URL. Without a scheme it stands for TLS, except on loopback."""
    scheme, _, rest = text.strip().rpartition("://")
    if "@" in rest:
        raise ValueError("a server's URL cannot hold a password; set fleet.credentials")
    try:
        parts = urllib.parse.urlsplit(f"//{rest.removesuffix('/')}")
        if scheme.lower() not in ("", "nats", "tls") or any(parts[2:]) or parts.port == 0:
            raise ValueError
        if not re.fullmatch(r"[a-z0-9_.-]{1,253}|[0-9a-f:.]{2,45}", parts.hostname or ""):
            raise ValueError
        server = ServerAddress(str(parts.hostname), parts.port or DEFAULT_PORT)
    except ValueError:
        raise ValueError(f"{text!r} is not a server such as tls://nats.example.org:4222") from None
    if scheme.lower() == "nats" and not server.is_loopback:
        raise ValueError(f"{text!r} is not on loopback, so it needs TLS; write {server}")
    return server._replace(is_tls=scheme.lower() == "tls" or not server.is_loopback)


def parse_name(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise ValueError(
            f"{text[:200]!r} is no name for a host; use up to 128 letters, digits, dots, - and _"
        )
    return text


def _parse_silence(text: str) -> int:
    if not 3 * SECOND <= (length := parse_duration(text)) <= LONGEST_SILENCE:
        raise ValueError(f"{text!r} is not from 3s to 1d")
    return length


def _optional(parse: Callable[[str], object]) -> Kind[object]:
    kind = or_word(scalar(parse, str), "none", None)
    return Kind(lambda node: None if is_null(node) else kind.parse(node), kind.show)


class FleetSettings(Section, frozen=True):
    """The `fleet` section of the settings."""

    prefix: ClassVar[str] = "fleet."
    servers: Annotated[
        tuple[ServerAddress, ...],
        list_of(parse_server),
        about("The NATS servers, such as `tls://nats.example.org:4222`. None means no fleet."),
    ] = ()
    name: Annotated[
        str | None,
        _optional(parse_name),
        about("This host's name in events and in the fleet; else its credential's, or its own."),
    ] = None
    credentials: Annotated[
        Path | None,
        _optional(parse_path),
        about("This host's file from `fleet init`."),
    ] = None
    ca: Annotated[
        Path | None,
        _optional(parse_path),
        about("Who may sign the servers' certificates, if the credentials do not say."),
    ] = None
    max_bans_per_host: Annotated[
        int, about("How many bans of one other host may be in force here.", ge=0, le=400_000)
    ] = 10_000
    silent_after: Annotated[
        int,
        scalar(_parse_silence, format_duration),
        about("How long a host may go unheard before it raises an alert."),
    ] = MINUTE
