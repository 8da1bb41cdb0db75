"""A process and its parents, as the kernel saw them when the process raised an alert."""

import time
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from ebph import _procfs
from ebph._text import decode
from ebph._times import SECOND
from ebph.events.provenance import CauseLink, Provenance, TreeProcess
from ebph.kernel.loader.headers import c_string
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.context import command_line_in, split_command_line
from ebph.profiles.lessons import REQUEST_SECONDS, RequestKey
from ebph.profiles.session import Session

YOUNG = 60 * SECOND
_SAME_TURN = 0.1  # seconds in which an event loop is taken to be at work for the same client
_SPAWNED_SECONDS = 3600


@lru_cache(maxsize=256)
def _running_command_line(pid: int, _started: int) -> list[str] | None:
    """Reads it only once for each process, since that waits for the process's memory."""
    line = _procfs.read(pid, "cmdline")
    return split_command_line(line[: const.COMMAND_LINE_BYTES], len(line))


class Kin(NamedTuple):
    """One process of a family. Its age is in nanoseconds."""

    pid: int
    comm: str
    entry: ProfileEntry | None
    standing: struct.standing
    age: int

    @property
    def exe(self) -> str:
        return self.entry.origin.exe if self.entry else ""

    @property
    def is_watched(self) -> bool:
        return self.pid != 1 and bool(self.entry and not self.entry.ignored)

    @property
    def key(self) -> Hashable:
        return "process", self.pid, self.standing.started


class Family:
    """`members` has the process, and then its parents. Without a context it has only the first."""

    def __init__(
        self, session: Session, event: struct.event, context: struct.context_event | None
    ) -> None:
        self._session = session
        self._event = event
        self.context = context = context or struct.context_event()
        booted = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns() + event.time

        def kin(pid: int, comm: bytes, profile: int, standing: struct.standing) -> Kin:
            entry = session.catalog.entry(profile) if profile else None
            return Kin(pid, decode(comm), entry, standing, booted - standing.started)

        parents = zip(context.parents, context.of_parents, strict=True)
        self.members = [
            kin(event.pid, c_string(event.comm), event.profile, context.own),
            *(
                kin(parent.pid, c_string(parent.comm), parent.profile, standing)
                for parent, standing in takewhile(lambda each: each[0].pid, parents)
            ),
        ]

    @property
    def watched(self) -> list[Kin]:
        """Returns the members up to init, or to the first that ebpH does not watch."""
        return [self.members[0], *takewhile(lambda kin: kin.is_watched, self.members[1:])]

    def _below_server(self) -> list[Kin]:
        """Returns the members that a server has started, and that are not the server's workers."""
        watched = self.watched
        server = next((kin for kin in watched if kin.standing.has_accepted), watched[-1])
        below = takewhile(lambda kin: kin is not server, watched)
        return [kin for kin in below if kin.entry is not server.entry]

    def _command_line(self, kin: Kin, may_read: bool) -> tuple[str, ...] | None:
        if not self._session.config.log.command_lines:
            return None
        words = command_line_in(self.context) if kin is self.members[0] else None
        slot = self._session.monitor.command_slots[kin.pid % const.COMMAND_SLOTS]
        if not words and (slot.pid, slot.started) == (kin.pid, kin.standing.started):
            words = split_command_line(bytes(slot.line), slot.length)
        if not words and may_read:
            words = _running_command_line(kin.pid, kin.standing.started)
        return tuple(words) if words else None

    def _tree(self, may_read: bool) -> Iterator[TreeProcess]:
        parent = None
        for kin in reversed(self.watched):
            yield TreeProcess(
                kin.pid, parent, kin.comm, kin.exe or None, self._command_line(kin, may_read)
            )
            parent = kin.pid

    def provenance(
        self, requests: Iterable[RequestKey], ended: int = 0, is_high: bool = False
    ) -> Provenance:
        """Returns how the alert is tied to others: by request, by process, and by thread."""
        event, tree, below = self._event, list(self._tree(is_high)), self._below_server()
        spawned = list(takewhile(lambda kin: kin.age < YOUNG, below))
        links = [CauseLink(("request", key), REQUEST_SECONDS) for key in requests]
        links += [CauseLink(("thread", event.tid), _SAME_TURN)]
        follows = [*(kin.key for kin in below), *(link.key for link in links)]
        # An intruder's shell may be used for long. An ordinary helper must not tie alerts so.
        lasting = _SPAWNED_SECONDS if is_high else REQUEST_SECONDS
        links += [CauseLink(kin.key, lasting) for kin in spawned]
        lines = {each.pid: each.command_line for each in tree}
        command = lines[spawned[-1].pid] if spawned else None
        times = event.time / SECOND, max(ended, event.time) / SECOND
        return Provenance(*times, follows, links, tree, command or ())
