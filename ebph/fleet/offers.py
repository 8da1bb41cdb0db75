"""Making an offer of a service's training: one host's, or several hosts' merged."""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Sequence

from ebph._errors import BadInput
from ebph.fleet import messages, naming
from ebph.fleet.messages import Offer, ProgramKey, ServiceKey, Unreadable
from ebph.footprints import document, generalising, views
from ebph.footprints.footprint import Footprint, Identity
from ebph.footprints.watcher import Watcher
from ebph.profiles import acceptance, record
from ebph.profiles.api import ProfilesApi
from ebph.profiles.catalog import is_detecting
from ebph.profiles.pairs import Cells, Pairs
from ebph.profiles.record import MOST_NEVER_LEARNED, Record

_TO_BE_RESTLESS = [0, 0, 0]


def id_of(service: ServiceKey) -> str:
    """A named container's offer replaces that of its earlier image."""
    return hashlib.sha256(
        ascii((service.kind, service.container or service.key)).encode()
    ).hexdigest()[:16]


async def own_offer(watcher: Watcher, name: str, origin: str) -> Offer:
    service, session = views.find(watcher, {"service": name}), watcher.session
    watcher.registry.take_counts(service)
    footprint = document.from_document(document.to_document(service.footprint))
    # Its clock means nothing elsewhere, so only the verdict travels.
    footprint.novelties = {
        danger: _TO_BE_RESTLESS
        for danger in footprint.novelties
        if footprint.is_restless(danger, watcher.learning_time)
    }
    profiles = ProfilesApi(lambda: session)
    programs = [
        await profiles.export_entries("profile", [each])
        for each in views.programs_of(watcher, service)
    ]
    key = naming.service_key(service, session.catalog)
    packed = messages.pack(document.to_document(footprint)), messages.pack(programs)
    return Offer(id_of(key), origin, key, *packed)


def footprint_in(offer: Offer) -> Footprint:
    try:
        return document.from_document(messages.unpack(offer.footprint, dict[str, object]))
    except Unreadable:
        raise
    except BadInput as error:
        raise Unreadable("malformed", f"its footprint: {error}") from error


def records_in(offer: Offer) -> list[Record]:
    """Returns the profiles, each under its latest path."""
    documents = messages.unpack(offer.programs, list[dict[str, object]])
    try:
        records = list(map(record.from_document, documents))
    except BadInput as error:
        raise Unreadable("malformed", f"one of its profiles: {error}") from error
    return [dataclasses.replace(r, origin=r.moved_to or r.origin, moved_to=None) for r in records]


def merge_footprints(footprints: Sequence[Footprint]) -> Footprint:
    """Leaves out what was high on any of the hosts, though another had learned it."""
    merged = Footprint(Identity(*footprints[0].identity[:4]))
    for each in footprints:
        others = [other for other in footprints if other is not each]
        for entry, known in each.entries.items():
            was_accepted = any(entry == accepted.entry for accepted in each.accepted)
            if was_accepted or not any(other.was_high(entry, known.traits) for other in others):
                merged.add(entry, known.traits)
        merged.has_served |= each.has_served
        merged.has_seen_start |= each.has_seen_start
        merged.novelties |= each.novelties
        if each.status != "training":
            merged.make_normal()
    generalising.make_room(merged)
    return merged


def _as_pairs(train: Cells, test: Cells, ignored: tuple[int, ...]) -> Pairs:
    calls = tuple(sorted({call for cell in train for call in cell}))
    matrices = (
        bytes(cells.get((a, b), 0) for a in calls for b in calls) for cells in (train, test)
    )
    return Pairs(calls, next(matrices), next(matrices), ignored)


def merge_records(records: Sequence[Record]) -> Record:
    """If the profile is normal on any host, only what is normal counts, and no host's anomalies."""
    if len({frozenset(each.pairs.ignored) for each in records}) > 1:
        raise BadInput(f"the hosts ignore different calls in {records[0].origin.exe}")
    normal = list(filter(is_detecting, records))
    test = acceptance.union(each.pairs.as_cells(each.pairs.test) for each in normal)
    high = acceptance.without(acceptance.union(each.never_learned for each in records), test)
    seen = acceptance.union(each.pairs.as_cells(each.pairs.train) for each in records)
    best = max(normal or records, key=lambda each: (each.episodes, each.train_count))
    return dataclasses.replace(
        best,
        pairs=_as_pairs(
            test if normal else acceptance.without(seen, high), test, best.pairs.ignored
        ),
        never_learned=dict([*high.items()][-MOST_NEVER_LEARNED:]),
        aliases=tuple(each for each in best.aliases if each[0].path == best.origin.path),
        files={},
        accepted=(),
    )


def merge(offers: Sequence[Offer], origin: str) -> tuple[Offer, Footprint, list[Record]]:
    """Returns one offer for the service of the first, and what it holds."""
    by_program = defaultdict[tuple[ProgramKey, str], list[Record]](list)
    for offer in offers:
        for each in records_in(offer):
            by_program[naming.name_key(each.origin, each.unit), each.arch].append(each)
    footprint = merge_footprints(list(map(footprint_in, offers)))
    records = list(map(merge_records, by_program.values()))
    packed = messages.pack(document.to_document(footprint))
    programs, service = messages.pack(list(map(record.to_document, records))), offers[0].service
    return Offer(id_of(service), origin, service, packed, programs), footprint, records
