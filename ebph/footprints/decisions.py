"""What an administrator can do to a footprint: accept an access, reset it, or merge another."""

from ebph.footprints import generalising
from ebph.footprints.document import MOST_ACCEPTANCES
from ebph.footprints.entries import AccessEntry
from ebph.footprints.footprint import AcceptedEntry, Footprint


def accept(
    footprint: Footprint, event: str, exact: AccessEntry, traits: int, is_sensitive: bool
) -> bool:
    """Makes this one target known, and no other. Returns whether it was not."""
    footprint.never_learned.pop(exact, None)
    if footprint.covering(exact, traits, is_sensitive):
        return False
    earlier = footprint.entries.get(exact)
    acceptance = AcceptedEntry(event, exact, earlier.traits if earlier else None)
    footprint.accepted = [*footprint.accepted, acceptance][-MOST_ACCEPTANCES:]
    footprint.add(exact, traits)
    generalising.make_room(footprint)
    return True


def undo(footprint: Footprint, acceptance: AcceptedEntry) -> None:
    """Takes an acceptance back, with any later one of the same target."""
    entry, place = acceptance.entry, footprint.accepted.index(acceptance)
    footprint.accepted[place:] = [
        each for each in footprint.accepted[place:] if each.entry != entry
    ]
    if known := footprint.entries.pop(entry, None):
        footprint.never_learn(entry, known.traits & ~(acceptance.earlier or 0))
        if acceptance.earlier is not None:
            footprint.entries[entry] = known._replace(traits=acceptance.earlier)


def reset(footprint: Footprint) -> None:
    kept = {name: getattr(footprint, name) for name in ("identity", "owner", "files", "aliases")}
    vars(footprint).update(vars(Footprint(**kept)))


def merge(footprint: Footprint, incoming: Footprint) -> int:
    """Adds what another host knows. Returns how many entries found no room."""
    for entry, known in incoming.entries.items():
        if not footprint.was_high(entry, known.traits) and not footprint.covers_what_was_high(
            entry
        ):
            footprint.add(entry, known.traits)
    for key in incoming.profiles:
        footprint.note_profile(key)
    footprint.has_served |= incoming.has_served
    footprint.has_seen_start |= incoming.has_seen_start
    if incoming.status != "training":
        footprint.make_normal()
    return generalising.make_room(footprint)
