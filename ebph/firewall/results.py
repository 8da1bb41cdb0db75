"""What the API says of lists and rules. docs/api.md describes the fields, which are public."""

from collections.abc import Sequence

from msgspec import Struct


class Entry(Struct):
    """An entry of a list, or a whole list file."""

    list: str
    address: str | None
    source: str
    entries: int = 1
    reason: str | None = None
    file: str | None = None
    line: int | None = None
    added: str | None = None
    expires: str | None = None
    jail: str | None = None
    ports: str | None = None
    lines: Sequence[str] = ()
    origin: str | None = None


class AddedEntries(Struct):
    """The outcome of `block` or `allow`."""

    entries: list[Entry]
    warnings: list[str]


class RemovedEntries(Struct):
    """The outcome of `unblock` or `disallow`."""

    entries: list[Entry]
    missing: list[str]
    warnings: list[str]


class NumberedRule(Struct):
    """A rule as the configuration would have it, and its place there."""

    number: int
    rule: dict[str, object]


class CountedRule(NumberedRule):
    """A rule with the packets that it has matched."""

    matched: int
    dropped: int


class AddressExplanation(Struct):
    """What the firewall does with packets from one address, and for what reason."""

    address: str
    verdict: str
    entries: list[Entry]
    spared: str | None
    rules: list[NumberedRule]
    more_rules: int
    policy: str
    never_banned: str | None = None
    filtering: bool = False
    signatures_drop: bool = False


class Attachment(Struct, frozen=True):
    """Whether the filter is on an interface, and in which mode."""

    name: str
    mode: str | None = None
    multi_buffer: bool = False
    problem: str | None = None

    def describe(self) -> str:
        if not self.mode:
            return f"{self.name} is not filtered: {self.problem}"
        mode = f"{self.mode} mode" + (", multi-buffer" if self.multi_buffer else "")
        but = f", but {self.problem}" if self.problem else ""
        return f"{self.name} is filtered in {mode}{but}"


class FilteredLink(Struct):
    """An interface as the kernel's copies of packets name it."""

    index: int
    name: str
    has_ethernet: bool


class CaptureAccess(Struct):
    """What `ebph-admin capture` needs to read the kernel's copies. It is private."""

    maps: dict[str, int]
    interfaces: list[FilteredLink]


class FilterStatus(Struct):
    """Where the filter is, what it holds, and what it has done."""

    interfaces: list[Attachment]
    policy: str
    rules: int
    entries: dict[str, int]
    passed: dict[str, int]
    dropped: dict[str, int]
    warnings: list[str]
    lost_flows: int = 0
    lost_fragments: int = 0
    lost_offenders: int = 0
    lost_victims: int = 0


class FirewallStatus(Struct):
    """The firewall's part of the daemon's status."""

    firewall: FilterStatus
