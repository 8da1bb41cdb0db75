"""The pairs that an event names, as `accept` reads them back."""

import json

import pytest
from hypothesis import given

from ebph._errors import Failure
from ebph.profiles import acceptance
from tests.support.strategies import CELLS, JSON

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(CELLS)
def test_an_events_pairs_read_back(cells):
    assert (
        acceptance.cells_of([{"pairs": json.loads(json.dumps(acceptance.named(cells)))}]) == cells
    )


@given(JSON)
def test_damaged_pairs_in_an_event_are_refused(pairs):
    try:
        assert acceptance.cells_of([{"id": "1", "pairs": pairs}]) == {}
    except Failure as error:
        assert "cannot be read" in str(error)
