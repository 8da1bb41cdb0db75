"""Moving profiles between the kernel and records: save, load, export and import."""

import dataclasses
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from ebph._errors import BadInput, Failure
from ebph.kernel.loader.calls import ARCH, call_names
from ebph.kernel.loader.layout import const, struct
from ebph.kernel.monitor.programs import Monitor
from ebph.profiles.acceptance import without
from ebph.profiles.catalog import (
    Aliases,
    Catalog,
    ProfileEntry,
    last_run_of,
    normal_time_of,
)
from ebph.profiles.names import Name, Stamp
from ebph.profiles.pairs import Pairs, read_pairs, write_pairs
from ebph.profiles.progress import is_frozen
from ebph.profiles.record import Record
from ebph.profiles.severity import surprises_of
from ebph.profiles.store import Store

_FILES_A_ROUND = 64
_NEEDED_NAMES = 32


def snapshot(
    catalog: Catalog, entry: ProfileEntry, profile: struct.profile, aliases: Aliases
) -> Record:
    clock = catalog.training_clock()
    buckets = [((clock - b.start) % 2**64, b.count) for b in profile.scattered if b.count]
    return Record(
        arch=ARCH,
        origin=entry.first_name,
        moved_to=entry.origin if entry.former_name else None,
        run_by=entry.run_by,
        in_container=entry.in_container,
        unit=entry.unit,
        aliases=tuple(
            (name, Stamp.from_kernel(alias.stamp))
            for name, alias in aliases.get(entry.id, [])
            if not name.is_transient
        ),
        files=dict(entry.files),
        state=profile.state,
        was_normal=bool(profile.was_normal),
        upgraded=bool(profile.upgraded),
        train_count=profile.train_count,
        last_mod_count=profile.last_mod_count,
        anomalies=profile.anomalies,
        runs=profile.runs,
        wait_left=max(0, profile.normal_time - clock) if is_frozen(profile) else 0,
        normal_since=0 if is_frozen(profile) else normal_time_of(entry, profile, clock),
        last_run=last_run_of(entry, profile),
        scattered=tuple(sorted(buckets, reverse=True)),
        pairs=read_pairs(catalog.tables, entry.id),
        episodes=profile.episodes,
        surprises=surprises_of(profile),
        trained_since=entry.trained_since,
        accepted=entry.accepted,
        never_learned=entry.never_learned,
    )


def _signature(entry: ProfileEntry, profile: struct.profile) -> tuple[int, ...]:
    counters = (profile.train_count, profile.modifications, profile.restarts, profile.runs)
    return (entry.revision, profile.state, profile.pardoned_at, *counters)


def save(catalog: Catalog, store: Store) -> int:
    """Writes the profiles that changed, and returns how many. Detection goes on meanwhile."""
    changed = [
        (entry, profile, _signature(entry, profile))
        for entry, profile in catalog.up_to_date(list(catalog.tables.threads())).items()
        if not entry.ignored
        and (is_frozen(profile) or entry.saved_as != _signature(entry, profile))
    ]
    aliases = catalog.aliases() if changed else {}
    for start in range(0, len(changed), _FILES_A_ROUND):
        chosen = changed[start : start + _FILES_A_ROUND]
        store.write({e.key: snapshot(catalog, e, profile, aliases) for e, profile, _ in chosen})
        for entry, _, signature in chosen:
            entry.saved_as = signature
    return len(changed)


def save_some(catalog: Catalog, store: Store, entries: Collection[ProfileEntry]) -> None:
    aliases, found = catalog.aliases(), ((e, catalog.tables.profiles.get(e.id)) for e in entries)
    store.write({e.key: snapshot(catalog, e, profile, aliases) for e, profile in found if profile})


def _in_order_of_need(records: Iterable[Record]) -> Iterator[Record]:
    """Yields the profiles that take much room last, with fewer names once those run short."""
    wide, names = [], 0
    for record in records:
        if (names := names + len(record.aliases)) > const.ROOM_FOR_FURTHER_NAMES:
            paths = ((record.moved_to or record.origin).path, b"")
            first = (each for each in record.aliases if each[0].path in paths)
            names -= len(record.aliases) - len(needed := tuple(islice(first, _NEEDED_NAMES)))
            record = dataclasses.replace(record, aliases=needed)
        if len(record.pairs.calls) >= 2 * const.TILE_ROWS:
            wide.append(record)
        else:
            yield record
    yield from wide


def load(catalog: Catalog, store: Store, warn: Callable[[str], None]) -> None:
    """Loads the saved profiles that the kernel lacks. What it holds is newer than any file."""
    live = {entry.id for entry in catalog.profiles()}
    tables = catalog.tables
    half_loaded = {*tables.origins.keys(), *tables.pairs.keys()} - live
    catalog.erase({id for id in half_loaded if not id % 2 and not tables.profiles.get(id)}, {})
    for record in _in_order_of_need(store.load(warn)):
        if entry := catalog.by_key(record.origin.key()):
            _remember(catalog, entry, record)
            continue
        try:
            entry = install(catalog, record)
        except (OSError, Failure) as error:
            store.protect(record.origin.key())
            warn(f"cannot load the profile of {record.origin.exe}: {error}")
            continue
        entry.saved_as = (entry.revision, record.state, 0, record.train_count, 0, 0, record.runs)


def recall(catalog: Catalog, store: Store) -> None:
    """Gives the kernel's profiles back what only their files hold, and loads no others."""
    catalog.profiles()
    for record in store.load(warn=lambda _: None):
        if entry := catalog.by_key(record.origin.key()):
            _remember(catalog, entry, record)


def _remember(catalog: Catalog, entry: ProfileEntry, record: Record) -> None:
    if record.moved_to:
        catalog.rename(entry, record.moved_to)
    entry.run_by = record.run_by or entry.run_by
    entry.in_container |= record.in_container
    entry.unit = record.unit or entry.unit
    entry.files.update(record.files)
    entry.normal_since = record.normal_since
    entry.last_run = record.last_run
    entry.trained_since = record.trained_since
    entry.accepted = record.accepted
    entry.never_learned = record.never_learned


def install(catalog: Catalog, record: Record) -> ProfileEntry:
    tables = catalog.tables
    with catalog.lock:
        id = 0
        while not id or tables.origins.get(id):
            id = secrets.randbits(31) * 2  # the kernel gives out the odd ones
        entry = ProfileEntry(id, record.origin.key(), record.origin)
        _remember(catalog, entry, record)
        try:
            tables.origins[id] = record.origin.to_kernel()
            write_pairs(tables, id, record.pairs)
            for name, stamp in record.aliases:
                tables.aliases[name.to_kernel()] = struct.alias(id, stamp=stamp.to_kernel())
            # Last, since this is what makes the rest reachable.
            tables.profiles[id] = _kernel_profile(record, catalog.training_clock())
        except OSError:
            catalog.erase({id}, {})
            raise
        catalog.add(entry)
    return entry


def _kernel_profile(record: Record, clock: int) -> struct.profile:
    profile = struct.profile(
        state=record.state,
        train_count=record.train_count,
        last_mod_count=record.last_mod_count,
        anomalies=record.anomalies,
        runs=record.runs,
        was_normal=record.was_normal,
        upgraded=record.upgraded,
        episodes=record.episodes,
        surprise_count=len(record.surprises),
        surprises=tuple(n << const.SURPRISE_EPISODE | peak for n, peak in record.surprises),
    )
    if is_frozen(profile):
        profile.normal_time = clock + record.wait_left
    for index, (age, count) in enumerate(record.scattered):
        profile.scattered[index] = struct.scatter_bucket(clock - age, count)
        profile.newest_bucket = index
    return profile


def counterpart(catalog: Catalog, record: Record) -> ProfileEntry | None:
    """Returns the profile that this host already has for the record's program, if any."""
    catalog.profiles()
    origin = record.origin
    # It may have been met first through another hard link, and so have another key.
    name = Name.on_host(origin.path, origin.domain)._replace(applet=origin.applet)
    alias = catalog.tables.aliases.get(name.to_kernel())
    by_path = catalog.entry(alias.profile) if alias and origin.is_host_file else None
    return by_path or catalog.by_key(origin.key())


def for_this_host(record: Record) -> Record:
    """Returns the record without what identifies files on the host that made it."""
    origin = record.origin
    if origin.root != const.ROOT_HOST or origin.flags & const.NAME_TRUNCATED:
        raise BadInput(
            f"the profile of {origin.exe} belongs to a {origin.root_kind} file of another host;"
            " run the program once here, and name its profile with --key, --pid or --unit"
        )
    by_path = tuple((name, Stamp()) for name, _ in record.aliases if name.path == origin.path)
    aliases = tuple(pair for pair in by_path if not pair[0].is_by_file)
    return dataclasses.replace(
        record, aliases=aliases, files={}, scattered=(), anomalies=0, accepted=()
    )


def require_same_ignored_calls(catalog: Catalog, entry: ProfileEntry, pairs: Pairs) -> None:
    ours = read_pairs(catalog.tables, entry.id)
    if differing := {*pairs.ignored} & {*ours.calls} | {*ours.ignored} & {*pairs.calls}:
        names = ", ".join(sorted(call_names()[call] for call in differing))
        raise BadInput(f"only one profile ignores {names}, so they cannot be merged; use --replace")


def adopt_calibration(monitor: Monitor, entry: ProfileEntry, record: Record) -> None:
    for episode, peak in record.surprises:
        monitor.control(const.CONTROL_CALIBRATE, entry.id, episode, peak)
    if record.episodes:
        monitor.control(const.CONTROL_CALIBRATE, entry.id, record.episodes - 1, 0)


def merge(monitor: Monitor, entry: ProfileEntry, pairs: Pairs, which: int) -> None:
    """Adds one of the two sets to the same set of the profile."""
    for cell in pairs.cells(pairs.test if which == const.SET_TEST else pairs.train):
        monitor.control(const.CONTROL_TEACH, entry.id, *cell, which)
    if which == const.SET_TEST:
        entry.never_learned = without(entry.never_learned, pairs.as_cells(pairs.test))
    entry.revision += 1
