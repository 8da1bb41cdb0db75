"""What it takes to reach the fleet: a name, credentials, and whom to trust."""

import re
import ssl
from pathlib import Path
from typing import NamedTuple

from ebph._errors import BadInput
from ebph.fleet.credentials import Credentials, certificates_in, read_credentials, read_text
from ebph.fleet.settings import NAME, FleetSettings, ServerAddress


class FleetAccess(NamedTuple):
    """The settings, with the files that they name read."""

    servers: tuple[ServerAddress, ...]
    name: str
    credentials: Credentials | None = None
    authority: str = ""  # If it is empty, the system's authorities count.

    @property
    def is_administrator(self) -> bool:
        """Returns True without credentials too, since such a server forbids nothing."""
        return not (self.credentials and self.credentials.host)

    def tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.authority or None)


def read_access(settings: FleetSettings, host_name: str, other: Path | None = None) -> FleetAccess:
    """`other` is a credentials file to use in place of the host's own."""
    file = other or settings.credentials
    credentials = read_credentials(file) if file else None
    bound = credentials.host if credentials else None
    if bound and settings.name not in (None, bound) and not other:
        raise BadInput(f"fleet.name is {settings.name}, but {file} is the credential of {bound}")
    name = bound or settings.name or host_name
    if not re.fullmatch(NAME, name):
        raise BadInput(f"{name!r} cannot be a name in the fleet; set fleet.name")
    authority = credentials.authority if credentials else ""
    if settings.ca and not (authority := certificates_in(read_text(settings.ca))):
        raise BadInput(f"{settings.ca} holds no certificate in PEM")
    access = FleetAccess(settings.servers, name, credentials, authority)
    try:
        if authority:
            access.tls_context()
    except ssl.SSLError as error:
        raise BadInput(f"{settings.ca or file} holds a damaged certificate") from error
    return access
