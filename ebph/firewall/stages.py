"""How floods, signatures and jails add to the firewall's filter, and to its lists."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ebph._addresses import Span
from ebph._errors import Failure
from ebph.bans.ssh import Login
from ebph.firewall.listfiles import Snapshot
from ebph.firewall.results import Entry
from ebph.kernel.network.packet_filter import FilterMaps, Image


@dataclass
class Build:
    """The filter while it is compiled: what a stage may read, and what it adds to."""

    image: Image
    earlier_files: Mapping[Path, Snapshot]
    rereads: bool  # Otherwise each file holds what `earlier_files` says.
    is_lenient: bool  # There is nothing to stay with, so a part is better than a failure.
    logins: Sequence[Login]  # of the administrators whom no allow list protects
    files: dict[Path, Snapshot] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class CompiledStage:
    """What a stage needs in the kernel besides its part of the filter's table."""

    may_drop = False  # by what a packet holds, whoever sends it
    reads_payloads = False

    def load(self, maps: FilterMaps) -> None:
        """Has the kernel verify it, and changes nothing that is in force."""

    def discard(self) -> None:
        """Undoes `load`, unless it has come into force."""


class Stage:
    """A feature's part of the filter, for one set of its settings.

    A stage is a value: the filter is compiled again when one differs from the one in force.
    """

    def paths(self) -> Iterable[Path]:
        """Returns the files whose last good content the firewall is to keep for it."""
        return ()

    def sends_frames_on(self) -> bool:
        """Returns whether it answers or redirects frames, which then need their VLAN tags."""
        return False

    def compile(self, build: Build) -> CompiledStage | None:
        """Adds to the build, away from the event loop."""
        raise NotImplementedError

    def fallback(self, error: Failure, has_reread: bool) -> "Stage | None":
        """Returns a lesser stage to try after a lenient build has failed, if there is one."""
        return None


class EntrySource(Protocol):
    """A feature that blocks addresses by itself, as `lists`, `why` and `unblock` reach them."""

    async def listed(self, newest: int | None) -> list[Entry]:
        """Returns its entries, or so many of the newest."""

    async def covering(self, span: Span) -> list[Entry]:
        """Returns the entries that cover these addresses."""

    async def lift(self, spans: Sequence[Span]) -> Mapping[Span, list[Entry]]:
        """Removes the entries that cover each span, and returns them."""

    async def count_blocked(self) -> int:
        """Returns how many of its entries the status counts as on the block list."""
