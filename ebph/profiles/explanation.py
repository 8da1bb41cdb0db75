"""What a profile has to say about an anomaly, and about its own training."""

import time
from collections.abc import Mapping, Sequence

from ebph._times import SECOND, rfc3339
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.layout import const, struct
from ebph.profiles import progress
from ebph.profiles.catalog import Catalog, ProfileEntry, last_run_of, normal_time_of
from ebph.profiles.pairs import Cells, Pairs
from ebph.profiles.results import Training, UsualCalls


def unexpected(pairs: Pairs, sequence: Sequence[int], missing: Mapping[int, int]) -> list[int]:
    """Returns the places of the anomalies that do not merely follow from an earlier one."""
    places: list[int] = []
    expected: list[int] = []
    for place, call in enumerate(sequence):
        window = enumerate(reversed(expected[-const.WINDOW :]))
        fits_without_them = places and all(
            pairs.normal_distances(call, earlier) >> slot & 1 for slot, earlier in window
        )
        since_the_last = (1 << place - places[-1]) - 1 if places else -1
        if missing.get(place, 0) & since_the_last and not fits_without_them:
            places.append(place)
        else:
            expected.append(call)
    return places


def usual_after(pairs: Pairs, before: Sequence[str]) -> UsualCalls:
    """Returns the calls that are normal after the longest end of `before` that has any."""
    names = call_names()
    known = {(names[c], names[earlier]): bits for c, earlier, bits in pairs.cells(pairs.test)}
    calls, depth = {call for call, _ in known}, 0
    for slot, earlier in enumerate(reversed(before[-const.WINDOW :])):
        fitting = {call for call in calls if known.get((call, earlier), 0) >> slot & 1}
        if not fitting:
            break
        calls, depth = fitting, slot + 1
    return UsualCalls(
        after=list(before[len(before) - depth :]), calls=sorted(calls) if depth else []
    )


def never_seen(pairs: Pairs, new: Cells) -> list[str]:
    normal = {call for cell in pairs.as_cells(pairs.test) for call in cell}
    return sorted({call_names()[call] for call, _ in new if call not in normal})


def _moment(seconds: float) -> str | None:
    return rfc3339(seconds, "seconds") if seconds else None


def training(catalog: Catalog, entry: ProfileEntry, profile: struct.profile) -> Training:
    settings, clock = catalog.tables.settings[0], catalog.training_clock()
    is_normal, is_frozen = profile.state == const.STATE_NORMAL, progress.is_frozen(profile)
    until = normal_time_of(entry, profile, clock) if is_normal else time.time()
    left = progress.wait_left(profile, clock) if is_frozen else None
    needed = progress.quiet_calls_needed(profile, settings)
    learned = profile.learned_at and (time.time_ns() + profile.learned_at - time.monotonic_ns())
    return Training(
        since=_moment(entry.trained_since),
        seconds=max(0, int(until - entry.trained_since)) if entry.trained_since else None,
        runs=profile.runs,
        last_run=_moment(last_run_of(entry, profile)),
        waits_for=_obstacle(profile, settings),
        quiet_calls_needed=None if is_normal or is_frozen else needed,
        min_stable_calls=settings.min_stable_calls,
        seconds_left=None if left is None else left // SECOND,
        last_learned=_moment(learned / SECOND),
        learned_from=[call_names()[call - 1] for call in profile.learned_from if call],
        upgraded=bool(profile.upgraded),
    )


def _obstacle(profile: struct.profile, settings: struct.settings) -> str | None:
    if profile.state == const.STATE_NORMAL:
        return None
    if not settings.monitoring:
        return "monitoring"
    return "time" if progress.is_frozen(profile) else "calls"
