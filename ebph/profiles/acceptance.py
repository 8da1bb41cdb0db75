"""Adding one burst's pairs to a profile, in a way that can be undone."""

import time
from collections.abc import Iterable

from ebph._errors import Failure
from ebph.events.types import LoggedEvent, NamedPairs
from ebph.kernel.loader.calls import call_names
from ebph.kernel.loader.layout import const
from ebph.kernel.monitor.programs import Monitor
from ebph.profiles.catalog import ProfileEntry
from ebph.profiles.pairs import Cells, distances_in, read_pairs
from ebph.profiles.record import MOST_ACCEPTANCES, MOST_NEVER_LEARNED, Acceptance


def named(cells: Cells) -> NamedPairs:
    """Returns the pairs by name, as events hold them: by call, then by the earlier call."""
    names, result = call_names(), NamedPairs()
    for (call, earlier), distances in cells.items():
        result.setdefault(names[call], {})[names[earlier]] = distances_in(distances)
    return result


def cells_of(events: Iterable[LoggedEvent]) -> Cells:
    ids, cells = {name: id for id, name in enumerate(call_names())}, Cells()
    for event in events:
        try:
            for call, row in event["pairs"].items():
                for earlier, distances in row.items():
                    cell, bits = (ids[call], ids[earlier]), sum({1 << d - 1 for d in distances})
                    cells[cell] = cells.get(cell, 0) | bits & 0xFF
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Failure(f"the pairs of the event {event['id']} cannot be read") from error
    return cells


def count(cells: Cells) -> int:
    return sum(distances.bit_count() for distances in cells.values())


def without(cells: Cells, others: Cells) -> Cells:
    left = ((cell, distances & ~others.get(cell, 0)) for cell, distances in cells.items())
    return {cell: distances for cell, distances in left if distances}


def union(sets: Iterable[Cells]) -> Cells:
    joined = Cells()
    for cells in sets:
        joined |= {cell: distances | joined.get(cell, 0) for cell, distances in cells.items()}
    return joined


def never_learn(entry: ProfileEntry, cells: Cells) -> None:
    entry.never_learned = dict([*union([entry.never_learned, cells]).items()][-MOST_NEVER_LEARNED:])


def find(entry: ProfileEntry, burst: str) -> Acceptance | None:
    return next((each for each in entry.accepted if each.burst == burst), None)


def accept(monitor: Monitor, entry: ProfileEntry, burst: str, event: str, cells: Cells) -> int:
    """Makes a burst's pairs normal, and returns how many were not normal before."""
    pairs = read_pairs(monitor.tables, entry.id)
    normal = pairs.as_cells(pairs.test)
    # A pair that two acceptances need stays until both are undone.
    learned = without(normal, union(each.cells for each in entry.accepted))
    earlier = find(entry, burst)
    claimed = union([without(cells, learned), earlier.cells if earlier else {}])
    kept = [each for each in entry.accepted if each is not earlier]
    kept += [Acceptance(burst, event, int(time.time()), claimed)] if claimed else []
    if len(kept) > MOST_ACCEPTANCES:
        final = kept.pop(0).cells
        kept = [each._replace(cells=without(each.cells, final)) for each in kept]
    entry.accepted = tuple(kept)
    entry.never_learned = without(entry.never_learned, cells)
    entry.overruled_at = time.monotonic_ns()
    for cell, distances in cells.items():
        monitor.control(const.CONTROL_TEACH, entry.id, *cell, distances, const.SET_TEST)
    monitor.control(const.CONTROL_PARDON, entry.id)
    entry.revision += 1
    return count(without(cells, normal))


def undo(monitor: Monitor, entry: ProfileEntry, acceptance: Acceptance) -> int:
    """Takes an acceptance back, and returns how many pairs are normal no longer."""
    entry.accepted = tuple(each for each in entry.accepted if each is not acceptance)
    removed = without(acceptance.cells, union(each.cells for each in entry.accepted))
    for cell, distances in removed.items():
        monitor.control(const.CONTROL_UNTEACH, entry.id, *cell, distances)
    never_learn(entry, removed)
    entry.revision += 1
    return count(removed)
