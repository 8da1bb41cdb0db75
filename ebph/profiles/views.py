"""Profiles and processes as the API shows them."""

import time
from collections import defaultdict

from msgspec.structs import asdict

from ebph import _cgroups, _procfs
from ebph._errors import Failure
from ebph._text import decode
from ebph._times import SECOND, rfc3339
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.acceptance import count
from ebph.profiles.catalog import Catalog, ProfileEntry, add_pending_calls, last_run_of
from ebph.profiles.pairs import Cells, distances_in, read_pairs
from ebph.profiles.program_rules import MODES
from ebph.profiles.results import AcceptedBurst, Inspection, PairDistances, Process, Profile
from ebph.profiles.severity import high_score


def watched_threads(catalog: Catalog) -> list[struct.thread]:
    return [thread for thread in catalog.tables.threads() if thread.watched]


def list_profiles(catalog: Catalog) -> list[Profile]:
    settings = catalog.tables.settings[0]
    profiles = catalog.up_to_date(watched_threads(catalog))
    rows = [
        catalog.describe(e, profile, settings) for e, profile in profiles.items() if not e.ignored
    ]
    return sorted(rows, key=lambda row: (row.comm, row.exe, row.key))


def list_processes(catalog: Catalog, held: dict[int, int], each_thread: bool) -> list[Process]:
    threads = watched_threads(catalog)
    profiles = {entry.id: (entry, p) for entry, p in catalog.up_to_date(threads).items()}
    settings = catalog.tables.settings[0]

    def lfc(thread: struct.thread) -> int:
        owners = (profiles.get(id) for id in (thread.profile, thread.frame.source))
        pardoned = any(owner and owner[1].pardoned_at >= thread.frame.touched for owner in owners)
        return 0 if pardoned else int(thread.frame.lfc)

    by_process = defaultdict(list)
    for thread in threads:
        if thread.profile in profiles and not profiles[thread.profile][0].ignored:
            by_process[thread.pid].append(thread)
    rows = []
    for pid, members in sorted(by_process.items()):
        members.sort(key=lambda thread: (thread.tid != pid, thread.tid))
        place = _cgroups.describe(_cgroups.of_process(pid))
        for thread in members if each_thread else members[:1]:
            comm = _procfs.read(pid, f"task/{thread.tid}/comm")
            if not comm:
                continue
            profile = catalog.describe(*profiles[thread.profile], settings)
            profile.comm = decode(comm.removesuffix(b"\n"))
            spared = thread.role != const.ROLE_NONE or pid == 1
            process = Process(
                **asdict(profile),
                pid=pid,
                tid=thread.tid,
                lfc=lfc(thread) if each_thread else max(map(lfc, members)),
                mode="report" if spared else MODES[thread.mode],
                cgroup=place.cgroup,
                unit=place.unit,
                container=place.container,
                held_until=_wall(held.get(pid)),
            )
            rows.append(process)
    return rows


def _wall(monotonic: int | None) -> str | None:
    return rfc3339(time.time() + (monotonic - time.monotonic_ns()) / SECOND) if monotonic else None


def stored(catalog: Catalog, entry: ProfileEntry) -> struct.profile:
    profile = catalog.tables.profiles.get(entry.id)
    if profile is None:
        raise Failure(f"the profile {entry.key} has just been removed")
    return profile


def current(catalog: Catalog, entry: ProfileEntry) -> struct.profile:
    """Returns the kernel's record of a profile, with the calls that threads have yet to hand in."""
    profile = stored(catalog, entry)
    for thread in watched_threads(catalog):
        if thread.profile == entry.id:
            add_pending_calls(profile, thread)
    return profile


def listed_cells(cells: Cells) -> list[PairDistances]:
    names = call_names()
    rows = sorted((names[call], names[before], bits) for (call, before), bits in cells.items())
    return [PairDistances(call=c, earlier=e, distances=distances_in(bits)) for c, e, bits in rows]


def acceptances(entry: ProfileEntry) -> list[AcceptedBurst]:
    return [
        AcceptedBurst(event=each.event, time=rfc3339(each.time, "seconds"), pairs=count(each.cells))
        for each in entry.accepted
    ]


def inspect(catalog: Catalog, entry: ProfileEntry, high_score_setting: int) -> Inspection:
    profile = current(catalog, entry)
    pairs, names = read_pairs(catalog.tables, entry.id), call_names()
    last_run, threshold = last_run_of(entry, profile), high_score(profile, high_score_setting)
    return Inspection(
        **asdict(catalog.describe(entry, profile)),
        runs=profile.runs,
        last_run=rfc3339(last_run, "seconds") if last_run else None,
        upgraded=bool(profile.upgraded),
        high_score=None if threshold == const.NEVER else threshold,
        ignored_calls=sorted(names[call] for call in pairs.ignored),
        calls=sorted(names[call] for call in pairs.calls),
        train=listed_cells(pairs.as_cells(pairs.train)),
        test=listed_cells(pairs.as_cells(pairs.test)),
        accepted=acceptances(entry),
    )
