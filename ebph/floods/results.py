"""What the API says of floods. docs/api.md describes the fields, which are public."""

from msgspec import Struct

from ebph.events.types import Severity, Time, TopSource


class Flood(Struct):
    """One vector's flood on one victim, as it now stands."""

    vector: str
    victim: str | None
    port: int | None
    source_port: int | None
    priority: Severity
    began: Time
    seconds: float
    packets_per_second: int
    bits_per_second: int
    peak_packets_per_second: int
    peak_bits_per_second: int
    top_sources: list[TopSource]
    dropped: int


class VictimRates(Struct):
    """A victim's baseline: the unasked packets a second of each vector, at their usual peak."""

    victim: str
    learned: bool
    rates: dict[str, float]


class DetectorStatus(Struct):
    """The floods under way, the sources that are listed, and the baselines."""

    dry_run: bool
    attacks: list[Flood]
    gray: int
    blocked: int
    baselines: list[VictimRates]


class Relearning(Struct):
    """The outcome of `relearn`."""

    relearning: bool


class FloodsStatus(Struct):
    """Flood detection's part of the daemon's status."""

    flood: DetectorStatus | None = None
