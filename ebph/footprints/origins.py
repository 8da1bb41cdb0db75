"""Naming the service of each origin that the kernel finds, and adopting running processes."""

import os
from collections.abc import Callable, Iterable

from ebph import _cgroups, _procfs
from ebph.footprints import generalising, identity
from ebph.footprints.access import names_in
from ebph.footprints.document import MOST_FILES
from ebph.footprints.entries import AccessEntry
from ebph.footprints.events import NewService
from ebph.footprints.footprint import Footprint, Identity
from ebph.footprints.registry import Registry, Watched
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.footprints import FootprintPrograms
from ebph.kernel.monitor.tables import Tables
from ebph.profiles.names import Name, Stamp
from ebph.profiles.session import Session

_MOST_FILES_ADOPTED = 256  # of each process
_MOST_ROUNDS = 3


def adopt_in_order(programs: FootprintPrograms, pids: Iterable[int], anew: bool) -> list[int]:
    """Places these processes, parents first, and returns those that it has put in a service."""
    started = sorted((status.started, pid) for pid in pids if (status := _procfs.stat(pid)))
    return [pid for _, pid in started if programs.adopt(pid, anew) == const.PLACED_IN_SERVICE]


def adopt_all(programs: FootprintPrograms, tables: Tables) -> list[int]:
    """Places every process that has no place yet, and returns those in a service."""
    charged: list[int] = []
    placed: set[int] = set()
    for _ in range(_MOST_ROUNDS):  # A process may fork before its turn comes.
        pids = {thread.pid for thread in tables.threads()} - placed
        charged += adopt_in_order(programs, pids, anew=False)
        placed |= pids
    return charged


def adopt_files(programs: FootprintPrograms, pid: int) -> None:
    programs.adopt_files(pid, sorted(_procfs.descriptors(pid))[:_MOST_FILES_ADOPTED])


def note_own_program(footprint: Footprint, path: str) -> None:
    if path not in footprint.files and (stamp := Stamp.of_file(os.fsencode(path))):
        footprint.files = dict([*footprint.files.items(), (path, stamp)][-MOST_FILES:])


class Origins:
    """Answers the kernel's FOUND_ records."""

    def __init__(
        self, session: Session, registry: Registry, on_new: Callable[[Watched], None]
    ) -> None:
        self._session = session
        self._registry = registry
        self._on_new = on_new
        self._cgroups = _cgroups.CgroupNames()

    def found(self, record: struct.access) -> None:
        event, programs = record.context.event, self._registry.programs
        if record.action == const.FOUND_MOVED:
            if programs.adopt(event.pid) == const.PLACED_IN_SERVICE:
                adopt_files(programs, event.pid)
            return
        entry = self._session.catalog.entry(event.profile)
        found = self._identify(record, entry.origin if entry and not entry.ignored else None)
        service = self._service(found, record) if found else None
        self._registry.assign(record.member.origin, service)
        if not found or not service:
            return
        footprint = service.footprint
        is_on_host = entry and entry.origin.is_host_file
        own = found.programs or ([os.fsdecode(entry.origin.path)] if entry and is_on_host else [])
        for path in own:
            note_own_program(footprint, path)
            # It began before it could be watched, so all that is known of its code is this.
            if not record.member.flags & const.IS_FROM_START and footprint.status == "training":
                generalising.learn(footprint, AccessEntry("exec", path), 0, False)
        if entry:
            footprint.note_profile(entry.key)
        if record.action == const.FOUND_LISTENER and not record.flags & const.IS_ADOPTED:
            adopt_files(programs, event.pid)
        self._registry.install(service)
        self._registry.note_change(service)

    def _identify(self, record: struct.access, program: Name | None) -> Identity | None:
        if record.action == const.FOUND_UNIT:
            return identity.of_unit("".join(names_in(record)))
        if not program:
            return None
        context, pid = record.context, record.context.event.pid
        is_adopted = record.flags & const.IS_ADOPTED
        line = (
            _procfs.read(pid, "cmdline")
            if is_adopted
            else bytes(context.command_line)[: context.event.command_line_length]
        )
        arguments = line[: const.COMMAND_LINE_BYTES].rstrip(b"\0").split(b"\0")
        if record.action == const.FOUND_LISTENER:
            return identity.of_listener(program, arguments, _procfs.working_directory(pid))
        cgroup = (
            _cgroups.of_process(pid)
            if is_adopted
            else self._cgroups.path(context.event.cgroup, pid)
        )
        return identity.of_container(program, arguments, cgroup)

    def _service(self, found: Identity, record: struct.access) -> Watched | None:
        if service := self._registry.get(found.id):
            known = service.footprint.identity
            service.footprint.identity = known._replace(container=found.container)
        else:
            is_roots = found.kind == "unit" or record.flags & const.IS_ADOPTED
            service = self._registry.admit(
                Footprint(found, owner=0 if is_roots else record.context.event.uid)
            )
            if service:
                self._session.events.write(
                    NewService(service.name, found.kind), f"New service {service.name}"
                )
        if service:
            self._on_new(service)
        return service
