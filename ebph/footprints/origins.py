"""Naming the service of each origin that the kernel finds, and adopting running processes."""

import contextlib
import os
from collections.abc import Callable, Iterable
from itertools import chain

from ebph import _cgroups, _procfs
from ebph._allowances import Allowances
from ebph.footprints import generalising, identity
from ebph.footprints.access import names_in, real_path
from ebph.footprints.document import MOST_FILES
from ebph.footprints.entries import AccessEntry
from ebph.footprints.events import NewService
from ebph.footprints.footprint import Footprint, Identity
from ebph.footprints.registry import MOST_SERVICES_A_USER, Registry, Watched
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.footprints import FootprintPrograms
from ebph.kernel.monitor.tables import Tables
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.names import Stamp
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


def running_code(pid: int) -> list[str]:
    """Returns the paths of its executable and of its script, as the process has them."""
    with contextlib.suppress(OSError):
        root, exe = (os.fsdecode(_procfs.link(pid, name)).rstrip("/") for name in ("root", "exe"))
        words = os.fsdecode(_procfs.read(pid, "cmdline")).split("\0")
        code, is_file = (
            identity.code_of(exe, words[1:]) if identity.is_runtime(exe) else ("", False)
        )
        script = (
            real_path(pid, os.path.join(_procfs.working_directory(pid), code)) if is_file else None
        )
        return [path.removeprefix(root) for path in (exe, script) if path]
    return []


def note_own_program(footprint: Footprint, path: str) -> None:
    if path not in footprint.files and (stamp := Stamp.of_file(os.fsencode(path))):
        footprint.files = dict([*footprint.files.items(), (path, stamp)][-MOST_FILES:])


class Origins:
    """Answers the kernel's FOUND_ records."""

    def __init__(
        self, session: Session, registry: Registry, on_found: Callable[[Watched, bool], None]
    ) -> None:
        """`on_found` is told of a service before its accesses, and whether it is new."""
        self._session = session
        self._registry = registry
        self._on_found = on_found
        self._cgroups = _cgroups.CgroupNames()
        self._searches = Allowances(at_once=20, interval=1)
        self._admissions = Allowances(at_once=MOST_SERVICES_A_USER, interval=60)

    def found(self, record: struct.access) -> None:
        event, programs = record.context.event, self._registry.programs
        if record.action == const.FOUND_MOVED:
            if programs.adopt(event.pid) == const.PLACED_IN_SERVICE:
                adopt_files(programs, event.pid)
            return
        entry = self._session.catalog.entry(event.profile)
        found = self._identify(record, entry if entry and not entry.ignored else None)
        known = self._known(found, record) if found else None
        service = known or (self._admit(found, record) if found else None)
        self._registry.assign(record.member.origin, service)
        if not found or not service:
            return
        _note_names(service.footprint, found, event.pid)
        self._on_found(service, not known)
        footprint = service.footprint
        is_on_host = entry and entry.origin.is_host_file
        is_itself = found.key == footprint.identity.key
        own = found.programs * is_itself or (
            [os.fsdecode(entry.origin.path)] if entry and is_on_host else []
        )
        for path in own:
            note_own_program(footprint, path)
            # It began before it could be watched, so all that is known of its code is this.
            if not record.member.flags & const.IS_FROM_START and footprint.status == "training":
                generalising.learn(footprint, AccessEntry("exec", path), 0, False)
        if not record.member.flags & const.IS_FROM_START:
            self.learn_running(service, event.pid)
        if entry:
            footprint.note_profile(entry.key)
            # A large server takes longer to read than its first alert can wait.
            self._session.digests.begin(entry, [event.pid])
        if record.action == const.FOUND_LISTENER and not _is_adopted(record):
            self._adopt_workers(record)
            if not known:
                adopt_files(programs, event.pid)
        self._registry.install(service)
        self._registry.note_change(service)

    def _adopt_workers(self, record: struct.access) -> None:
        """Takes in the copies of itself that a server started before it listened."""
        event, registry = record.context.event, self._registry
        if not self._searches[event.uid].take():
            return
        threads = self._session.monitor.tables.threads()
        copies = {each.pid for each in threads if each.profile == event.profile}
        children = {pid for pid in copies if (s := _procfs.lineage(pid)) and s.parent == event.pid}
        if children:
            adopt_in_order(registry.programs, children.difference(*registry.pids().values()), True)

    def learn_running(self, service: Watched, pid: int) -> None:
        """Learns what a process runs that began before it could be watched."""
        footprint = service.footprint
        for path in running_code(pid) if footprint.status == "training" else ():
            if (run := AccessEntry("exec", path)) not in footprint.never_learned:
                generalising.learn(footprint, run, 0, False)
        generalising.make_room(footprint)
        self._registry.install(service)
        self._registry.note_change(service)

    def _identify(self, record: struct.access, entry: ProfileEntry | None) -> Identity | None:
        if record.action == const.FOUND_UNIT:
            return identity.of_unit("".join(names_in(record)))
        if not entry:
            return None
        context, pid = record.context, record.context.event.pid
        is_adopted = _is_adopted(record)
        line = (
            _procfs.read(pid, "cmdline")
            if is_adopted
            else bytes(context.command_line)[: context.event.command_line_length]
        )
        arguments = line[: const.COMMAND_LINE_BYTES].rstrip(b"\0").split(b"\0")
        if record.action == const.FOUND_LISTENER:
            self._session.catalog.note_first_run(entry)
            known = (arguments, _procfs.working_directory(pid), _owner(record), entry.run_by)
            # A version that has taken over a profile is the same service as the first.
            first, found = (
                identity.of_listener(name, *known) for name in (entry.first_name, entry.origin)
            )
            return found and first and found._replace(key=first.key)
        cgroup = (
            _cgroups.of_process(pid)
            if is_adopted
            else self._cgroups.path(context.event.cgroup, pid)
        )
        return identity.of_container(entry.first_name, arguments, cgroup)

    def _known(self, found: Identity, record: struct.access) -> Watched | None:
        """Returns the service that this is, even if it has since changed its program or title."""
        if found.kind == "unit":
            return self._registry.get(found.id)
        alike = [each for each in self._registry if each.footprint.identity.kind == found.kind]
        process, owner = _process_alias(record.context.event.pid), _owner(record)
        matches = chain(
            (each for each in alike if _is_adopted(record) and process in each.footprint.aliases),
            (each for each in alike if each.id == found.id),
            (each for each in alike if found.key in each.footprint.aliases),
            (
                each
                for each in alike
                if found.container
                and (each.footprint.identity.container, each.footprint.owner)
                == (found.container, owner)
            ),
        )
        return next(matches, None)

    def _admit(self, found: Identity, record: struct.access) -> Watched | None:
        owner = _owner(record)
        if owner and not self._admissions[owner].take():
            self._registry.lost_services += 1
            return None
        if service := self._registry.admit(Footprint(found, owner=owner)):
            event = NewService(service.name, found.kind)
            self._session.events.write(event, f"New service {service.name}")
        return service


def _is_adopted(record: struct.access) -> bool:
    return bool(record.flags & const.IS_ADOPTED)


def _owner(record: struct.access) -> int:
    """Returns the user whose share of the services this one counts against."""
    if record.action == const.FOUND_UNIT:
        return 0
    event = record.context.event
    return _procfs.real_uid(event.pid) if _is_adopted(record) else int(event.uid)


def _process_alias(pid: int) -> str:
    process = _procfs.stat(pid)
    return f"process {pid} {process and process.started}"


def _note_names(footprint: Footprint, found: Identity, pid: int) -> None:
    footprint.identity = footprint.identity._replace(container=found.container)
    if found.kind != "unit":
        footprint.note_alias(_process_alias(pid))
    if found.kind == "container" and found.key != footprint.identity.key:
        footprint.note_alias(found.key)
