"""What the API says of response. docs/api.md describes the fields, which are public."""

from msgspec import Struct


class ResponseStatus(Struct):
    """Response's part of the daemon's status."""

    response: str
    exec_refusal: str | None = None
    held: int = 0
