"""Profiles and processes as the API shows them, and finding those that a command is aimed at."""

import os
import time
from collections import defaultdict
from typing import Any

from ebph import _cgroups, _procfs
from ebph._errors import BadInput, Failure
from ebph._text import decode
from ebph._times import SECOND, rfc3339
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.layout import const, struct
from ebph.profiles.acceptance import count
from ebph.profiles.catalog import Catalog, ProfileEntry, add_pending_calls, last_run_of
from ebph.profiles.names import Stamp
from ebph.profiles.pairs import Cells, distances_in, read_pairs
from ebph.profiles.policy import MODES
from ebph.profiles.severity import high_score

Row = dict[str, Any]


def watched_threads(catalog: Catalog) -> list[struct.thread]:
    return [thread for thread in catalog.tables.threads() if thread.watched]


def list_profiles(catalog: Catalog) -> list[Row]:
    settings = catalog.tables.settings[0]
    profiles = catalog.up_to_date(watched_threads(catalog))
    rows = [
        catalog.describe(e, profile, settings) for e, profile in profiles.items() if not e.ignored
    ]
    return sorted(rows, key=lambda row: (row["comm"], row["exe"], row["key"]))


def list_processes(catalog: Catalog, held: dict[int, int], each_thread: bool) -> list[Row]:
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
        shared = _cgroups.describe(_cgroups.of_process(pid)) | {"held_until": _wall(held.get(pid))}
        for thread in members if each_thread else members[:1]:
            comm = _procfs.read(pid, f"task/{thread.tid}/comm")
            if not comm:
                continue
            spared = thread.role != const.ROLE_NONE or pid == 1
            rows.append(
                {"pid": pid, "tid": thread.tid}
                | catalog.describe(*profiles[thread.profile], settings)
                | {
                    "comm": decode(comm.removesuffix(b"\n")),
                    "lfc": lfc(thread) if each_thread else max(map(lfc, members)),
                    "mode": "report" if spared else MODES[thread.mode],
                }
                | shared
            )
    return rows


def _wall(monotonic: int | None) -> str | None:
    return rfc3339(time.time() + (monotonic - time.monotonic_ns()) / SECOND) if monotonic else None


def current(catalog: Catalog, entry: ProfileEntry) -> struct.profile:
    """The kernel's record of one profile, with the calls that threads have yet to hand in."""
    profile = catalog.tables.profiles.get(entry.id)
    if profile is None:
        raise Failure(f"the profile {entry.key} has just been removed")
    for thread in watched_threads(catalog):
        if thread.profile == entry.id:
            add_pending_calls(profile, thread)
    return profile


def listed_cells(cells: Cells) -> list[Row]:
    names = call_names()
    rows = sorted((names[call], names[before], bits) for (call, before), bits in cells.items())
    return [{"call": c, "earlier": e, "distances": distances_in(bits)} for c, e, bits in rows]


def acceptances(entry: ProfileEntry) -> list[Row]:
    return [
        {"event": each.event, "time": rfc3339(each.time, "seconds"), "pairs": count(each.cells)}
        for each in entry.accepted
    ]


def inspect(catalog: Catalog, entry: ProfileEntry, high_score_setting: int) -> Row:
    profile = current(catalog, entry)
    pairs, names = read_pairs(catalog.tables, entry.id), call_names()
    last_run, threshold = last_run_of(entry, profile), high_score(profile, high_score_setting)
    return catalog.describe(entry, profile) | {
        "runs": profile.runs,
        "last_run": rfc3339(last_run, "seconds") if last_run else None,
        "upgraded": bool(profile.upgraded),
        "high_score": None if threshold == const.NEVER else threshold,
        "ignored_calls": sorted(names[call] for call in pairs.ignored),
        "calls": sorted(names[call] for call in pairs.calls),
        "train": listed_cells(pairs.as_cells(pairs.train)),
        "test": listed_cells(pairs.as_cells(pairs.test)),
        "accepted": acceptances(entry),
    }


def find_targets(
    catalog: Catalog, pid: int | None, key: str | None, exe: str | None, unit: str | None
) -> list[ProfileEntry]:
    if sum(value is not None for value in (pid, key, exe, unit)) != 1:
        raise BadInput("name exactly one of pid, key, exe and unit")
    catalog.profiles()  # takes note of the newest
    if key is not None:
        found, missing = {catalog.by_key(key)}, f"no profile has the key {key}"
    elif exe is not None:
        found, missing = _by_exe(catalog, exe), f"no profile belongs to {exe}"
    elif unit is not None:
        found, missing = _by_unit(catalog, unit), f"no profile belongs to the unit {unit}"
    else:
        threads = watched_threads(catalog)
        found = {catalog.entry(t.profile) for t in threads if pid in (t.pid, t.tid)}
        missing = f"process {pid} is not being monitored"
    chosen = [entry for entry in found if entry and not entry.ignored]
    if not chosen and any(found):
        raise Failure("a `programs` rule ignores this program; its profile is kept until that goes")
    if not chosen:
        raise Failure(f"{missing}; see ebph-ps{'' if pid else ' -p'}")
    return sorted(chosen, key=lambda entry: entry.key)


def _by_exe(catalog: Catalog, exe: str) -> set[ProfileEntry | None]:
    try:
        path = os.fsencode(exe)
        paths, stamp = {os.path.normpath(path), os.path.realpath(path)}, Stamp.of_file(path)
    except ValueError as error:
        raise BadInput(f"{exe!r} is not a path") from error
    by_path, by_file = set(), set()
    for profile, aliases in catalog.aliases().items():
        for name, _ in aliases:
            if name.is_host_file and name.path in paths:
                by_path.add(catalog.entry(profile))
            elif name.is_by_file and not name.path and name.stamp.as_stat_sees_it() == stamp:
                by_file.add(catalog.entry(profile))
    as_shown = {
        e for e in catalog.entries() if e.origin.exe == exe and e.origin.root_kind == "host"
    }
    return by_path or by_file or {*as_shown}


def _by_unit(catalog: Catalog, unit: str) -> set[ProfileEntry | None]:
    names = {unit, f"{unit}.service"}
    profiles = {thread.pid: thread.profile for thread in watched_threads(catalog)}
    running = {
        catalog.entry(profile)
        for pid, profile in profiles.items()
        if names.intersection((_cgroups.of_process(pid) or "").split("/"))
    }
    return running | {entry for entry in catalog.entries() if entry.unit in names}
