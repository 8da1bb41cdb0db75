"""The stored format of a footprint."""

import contextlib
import json
import os
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.footprints import decisions, generalising
from ebph.footprints.document import entry_as_text, entry_from_text, from_document, to_document
from ebph.footprints.entries import ACTIONS, PRIVILEGES, AccessEntry, NetworkTarget
from ebph.footprints.footprint import STATUSES, Footprint, Identity
from ebph.footprints.keys import Keys
from tests.support.harness import REPOSITORY

pytestmark = pytest.mark.host_only

names = (
    st.binary(min_size=1, max_size=12)
    .map(os.fsdecode)
    .filter(lambda name: not {"/", "\0"} & set(name))
)
suffixes = st.sampled_from(["", ".php", ".log", ".%41", ".*", ".7z"])
paths = st.builds(
    lambda parts, suffix: "/" + "/".join(parts) + suffix,
    st.lists(names | st.sampled_from(["srv", "1", "2"]), min_size=1, max_size=4),
    suffixes,
)
addresses = st.ip_addresses().filter(lambda address: not getattr(address, "ipv4_mapped", None))
endpoints = st.builds(
    NetworkTarget,
    st.sampled_from(["tcp", "udp"]),
    addresses.map(str),
    st.integers(0, 65535).map(str),
)
accesses = st.one_of(
    st.tuples(st.sampled_from(ACTIONS[:-1]), paths),
    st.tuples(st.sampled_from(["connect", "listen"]), endpoints.map(str)),
    st.tuples(st.just("privilege"), st.sampled_from(list(PRIVILEGES))),
).map(lambda fields: AccessEntry(*fields))
traits = st.integers(0, 31)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=8) | paths,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=5,
)


@st.composite
def footprints(draw):
    footprint = Footprint(Identity("unit", draw(st.text()), draw(st.text())))
    footprint.status = draw(st.sampled_from(STATUSES))
    footprint.counts = Counter(
        draw(st.dictionaries(st.sampled_from(ACTIONS), st.integers(0, 2**62)))
    )
    for access in draw(st.lists(accesses, max_size=12)):
        generalising.learn(footprint, access, draw(traits), draw(st.booleans()))
    for access in draw(st.lists(accesses, max_size=2)):
        footprint.never_learn(access, draw(traits))
    for access in draw(st.lists(accesses, max_size=2)):
        decisions.accept(footprint, "0123456789ab", access, draw(traits), True)
    return footprint


@given(footprints())
def test_a_footprint_comes_back_whole(footprint):
    assert vars(from_document(json.loads(json.dumps(to_document(footprint))))) == vars(footprint)


@given(accesses, traits)
def test_an_events_entry_comes_back_whole(access, bits):
    assert entry_from_text(access.action, entry_as_text(access, bits)) == (access, bits)


@given(footprints(), st.data())
def test_a_changed_document_is_refused_or_can_go_into_the_kernel(footprint, data):
    document = to_document(footprint)
    part = data.draw(st.sampled_from([document, *document["entries"]]))
    part[data.draw(st.sampled_from([*part, "reach", "suffix"]))] = data.draw(values)
    with contextlib.suppress(BadInput):
        loaded = from_document(document)
        assert all(0 <= Keys(1).entry(loaded.identity.id, each) < 2**64 for each in loaded.entries)
        assert from_document(to_document(loaded)).entries == loaded.entries


@given(st.lists(st.tuples(accesses, traits, st.booleans()), max_size=25))
def test_whatever_was_learned_stays_covered(learned):
    footprint = Footprint(Identity("unit", "shop", "shop"))
    for each in learned:
        generalising.learn(footprint, *each)
    assert all(footprint.covering(*each) for each in learned)


def test_version_1_loads():
    document = json.loads((REPOSITORY / "tests/data/footprint-v1.json").read_text())
    footprint = from_document(document)
    assert AccessEntry("connect", "tcp 127.0.0.1:5432") in footprint.entries
    assert json.loads(json.dumps(to_document(footprint))) == document
