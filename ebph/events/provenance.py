"""What an alert's writer knows of its cause, beyond the event's own fields."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec import Struct

_LONGEST_BURST = 6  # seconds


class TreeProcess(Struct, frozen=True):
    """A process in an incident's tree. `parent` is None if that is not in the tree."""

    pid: int
    parent: int | None
    comm: str
    exe: str | None
    command_line: tuple[str, ...] | None


class CauseLink(NamedTuple):
    """Something that alerts with one cause share, and for how many seconds it joins them."""

    key: Hashable
    seconds: float


class Provenance(NamedTuple):
    """The incident that an alert belongs to is found by this. Times are monotonic seconds."""

    began: float = 0
    ended: float = 0
    follows: Sequence[Hashable] = ()  # the keys of earlier alerts that it may follow, best first
    links: Sequence[CauseLink] = ()  # by which later alerts may follow it
    processes: Sequence[TreeProcess] = ()  # eldest first
    command: Sequence[str] = ()  # the first that its service ran on the way to this process
    version: str = ""  # An alert about another version of a file is no repeat.

    def in_burst(self, burst: int, follows: bool = True) -> "Provenance":
        """Returns it with a link to the other alerts of a burst, in any of its processes."""
        if not burst:
            return self
        link = CauseLink(("burst", burst), _LONGEST_BURST)
        return self._replace(
            follows=[*self.follows, *[link.key] * follows], links=[*self.links, link]
        )
