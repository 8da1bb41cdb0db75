"""Services and footprints as the API shows them."""

import os
from collections.abc import Iterable

from msgspec.structs import asdict

from ebph import _lookups
from ebph._errors import BadInput, Failure
from ebph._times import FOREVER, SECOND, rfc3339
from ebph.events.types import LoggedEvent
from ebph.footprints.entries import ACTIONS, AccessEntry
from ebph.footprints.registry import Watched
from ebph.footprints.results import KnownAccess, ServiceFootprint, ServiceRow
from ebph.footprints.watcher import Watcher
from ebph.kernel.loader.layout import const
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.results import Profile
from ebph.profiles.targets import ProfileTarget

_MOST_ALERTS = 10


class ServiceTarget(ProfileTarget, total=False):
    """The parameters that name profiles or a service, of which exactly one is given."""

    service: str | None


def _time(seconds: int) -> str:
    return rfc3339(seconds, "seconds")


def describe(watcher: Watcher, service: Watched, pids: list[int]) -> ServiceRow:
    watcher.registry.take_counts(service)
    footprint = service.footprint
    return ServiceRow(
        name=service.name,
        kind=footprint.identity.kind,
        status=footprint.status,
        progress=round(footprint.progress(watcher.learning_time), 4),
        mode=service.mode,
        entries=len(footprint.entries),
        accesses=footprint.counts.total(),
        alerts=footprint.alerts,
        lost=service.counted.lost,
        pids=pids,
        container=footprint.identity.container,
        since=_time(footprint.since),
        normal_time=_time(footprint.normal_since) if footprint.normal_since else None,
    )


def describe_one(watcher: Watcher, service: Watched) -> ServiceRow:
    return describe(watcher, service, watcher.registry.pids().get(service.id, []))


def list_services(watcher: Watcher) -> list[ServiceRow]:
    pids = watcher.registry.pids()
    shown = (each for each in watcher.registry if each.mode != "ignore")
    return sorted(
        (describe(watcher, each, pids.get(each.id, [])) for each in shown), key=lambda row: row.name
    )


def programs_of(watcher: Watcher, service: Watched) -> list[ProfileEntry]:
    """Returns the profiles of what the service runs now, and of what it has learned to run."""
    catalog = watcher.session.catalog
    running = {
        catalog.entry(thread.profile) for thread in watcher.registry.processes().get(service.id, ())
    }
    entries = running | set(map(catalog.by_key, service.footprint.profiles))
    entries = {
        each
        for each in entries
        if each and not service.footprint.distrusts(os.fsdecode(each.origin.program))
    }
    return sorted(
        (each for each in entries if each and not each.ignored), key=lambda each: each.key
    )


def footprint_of(
    watcher: Watcher, service: Watched, programs: list[Profile], alerts: Iterable[LoggedEvent]
) -> ServiceFootprint:
    summary, footprint, learning_time = (
        describe_one(watcher, service),
        service.footprint,
        watcher.learning_time,
    )
    accepted = {each.entry: each.event for each in footprint.accepted}
    known = [
        KnownAccess(
            action=entry.action,
            target=entry.show(),
            sensitive=entry.reach == "exact" and bool(watcher.learner.kind_of(entry)),
            only_at_start=footprint.has_served and not traits & const.TRAIT_SERVING,
            refused=bool(traits & const.TRAIT_REFUSED),
            since=_time(since),
            accepted=accepted.get(entry),
        )
        for entry, (traits, since) in footprint.entries.items()
    ]
    is_timed = footprint.status != "normal" and learning_time < FOREVER
    return ServiceFootprint(
        **asdict(summary),
        seconds_left=round((1 - summary.progress) * learning_time / SECOND) if is_timed else None,
        counts={action: footprint.counts[action] for action in ACTIONS},
        known=sorted(known, key=lambda each: (ACTIONS.index(each.action), each.target)),
        never_learned=[
            {"action": each.action, "target": each.show()} for each in footprint.never_learned
        ],
        not_judged=sorted(
            each for each in footprint.novelties if footprint.is_restless(each, learning_time)
        ),
        programs=programs,
        latest=[each for each in alerts if each.get("service") == service.name][-_MOST_ALERTS:],
    )


def by_name(watcher: Watcher, name: str) -> list[Watched]:
    """Returns the service of this name, or else those that it is short for."""
    services = list(watcher.registry)
    if exact := [each for each in services if each.name in (name, f"{name}.service")]:
        return exact[:1]
    return [
        each
        for each in services
        if name in (os.path.basename(each.name), each.footprint.identity.container)
    ]


def find(watcher: Watcher, target: ServiceTarget) -> Watched:
    given = {name: value for name, value in target.items() if value is not None}
    if len(given) != 1 or "key" in given:
        raise BadInput("name exactly one of service, pid, unit and exe")
    ((kind, value),) = given.items()
    watcher.catch_up()
    services = list(watcher.registry)
    if kind == "pid":
        pids = watcher.registry.pids()
        found = [each for each in services if value in pids.get(each.id, ())]
    elif kind == "exe":
        if "\0" in str(value):
            raise BadInput(f"{value!r} is not a path")
        paths = {
            os.path.normpath(str(value)),
            os.fsdecode(_lookups.real_path(os.fsencode(str(value)))),
        }
        found = [each for each in services if paths & each.footprint.files.keys()]
        found = found or [
            each
            for each in services
            if any(AccessEntry("exec", path) in each.footprint.entries for path in paths)
        ]
    else:
        found = by_name(watcher, str(value))
    if len(found) > 1:
        names = ", ".join(sorted(each.name for each in found))
        raise BadInput(f"that names {len(found)} services; choose one with --service: {names}")
    if not found:
        missing = (
            f"process {value} is in no service"
            if kind == "pid"
            else f"no service is known as {value}"
        )
        raise Failure(f"{missing}; see ebph-ps -s")
    return found[0]
