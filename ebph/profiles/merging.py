"""Adding one profile's training to another's."""

import functools
import time

from ebph.kernel.loader.layout import const
from ebph.profiles import archive
from ebph.profiles.acceptance import without
from ebph.profiles.catalog import ProfileEntry, is_detecting
from ebph.profiles.pairs import read_pairs
from ebph.profiles.record import Record
from ebph.profiles.session import Session


async def merge_record(
    session: Session, entry: ProfileEntry, incoming: Record, replace: bool
) -> None:
    """With `replace`, the profile is emptied first."""
    catalog, run = session.catalog, session.background.run
    if replace:
        session.reset(entry, incoming.pairs.ignored)
        archive.adopt_calibration(session.monitor, entry, incoming)
    archive.require_same_ignored_calls(catalog, entry, incoming.pairs)
    merge = functools.partial(archive.merge, session.monitor, entry, incoming.pairs)
    if is_detecting(incoming):
        await run(merge, const.SET_TEST)
        local = catalog.tables.profiles.get(entry.id)
        if local and not is_detecting(local):
            session.command("normalize", entry)
    # This comes only now, or normalizing would accept the other host's anomalies.
    await run(merge, const.SET_TRAIN)
    local_pairs = read_pairs(catalog.tables, entry.id)
    unknown = without(incoming.never_learned, local_pairs.as_cells(local_pairs.test))
    session.lessons.keep_out(entry, unknown, time.monotonic_ns())
    await session.keep([entry])
