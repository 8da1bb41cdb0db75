"""What the API says of signatures. docs/api.md describes the fields, which are public."""

from msgspec import Struct


class SignatureName(Struct):
    """What a rule says of itself."""

    sid: int
    rev: int
    msg: str
    action: str
    classtype: str | None
    priority: int | None


class CountedSignature(SignatureName):
    """A signature in force, with the packets that it has matched."""

    origin: str
    in_kernel: bool
    matched: int
    dropped: int


class Skipped(Struct):
    """A line of a rule file that is not in force, and why."""

    sid: int | None
    origin: str
    problem: str
    keywords: tuple[str, ...] = ()

    def describe(self) -> str:
        subject = "the line" if self.sid is None else f"sid {self.sid}"
        return f"{self.origin}: {subject} is skipped: {self.problem}"


class InspectorStatus(Struct):
    """How many signatures there are, how far packets came, and what was missed."""

    signatures: int
    skipped: int
    dry_run: bool
    workers: list[int | None]
    selected: int
    long_packets: int
    bytes_past_limit: int
    copied: int
    lost_copies: int
    lost_alerts: int
    examined: int
    failed_checks: int
    lost_bans: int
    inline: int = 0
    lost_verdicts: int = 0
    lost_thresholds: int = 0


class SignaturesStatus(Struct):
    """The signatures' part of the daemon's status."""

    signatures: InspectorStatus | None = None
