"""The signatures' event."""

from ebph.events.types import Event, Severity
from ebph.signatures.results import SignatureName


class SignatureMatched(SignatureName, Event, tag="signature", tag_field="type"):
    """A packet matched a signature."""

    severity: Severity
    proto: str
    src: str
    sport: int | None
    dst: str
    dport: int | None
    dropped: bool
