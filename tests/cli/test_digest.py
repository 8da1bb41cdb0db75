"""Grouping events for ebph-admin logs --digest."""

import pytest
from ebph._cli.digest import digest

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize("is_brief", [False, True])
def test_low_and_high_alerts_of_one_behaviour_are_counted_apart(is_brief):
    alike = {"type": "anomaly", "time": "2026-01-01T00:00:00Z", "key": "k", "sequence": ["read"]}
    severities = ["low", "high", "low", "low"]
    events = [alike | {"severity": each, "id": str(n)} for n, each in enumerate(severities)]
    groups = [(group.severity, group.count, group.id) for group in digest(events, is_brief)]
    assert groups == [("high", 1, "1"), ("low", 3, "3")]
