"""The firewall's settings: how they are shown, and why a rule is refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.daemon.features import SCHEMA
from tests.support.packets import settings_of
from tests.support.strategies import spans

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
rule = st.fixed_dictionaries(
    {"action": st.sampled_from(["pass", "DROP"])},
    optional={
        "src": st.lists(spans.map(str), min_size=1, max_size=3),
        "proto": st.sampled_from(["tcp", 6, ["TCP"]]),
        "dport": st.sampled_from([0, "80-90", "1:30", [22, "65535"]]),
        "no_flags": st.just(["ack", "rst"]),
        "name": st.text("a: #\u00e9", min_size=1).filter(str.strip),
    },
)


@given(st.lists(rule, max_size=4), st.lists(spans.map(str), max_size=4))
def test_settings_are_shown_as_they_can_be_set(rules, block):
    text = json.dumps({"firewall": {"rules": rules, "block": block}})
    parsed = SCHEMA.parse(text.encode(), "test")
    for key in ("firewall.rules", "firewall.block"):
        assert (
            SCHEMA.with_value(SCHEMA.defaults(), key, SCHEMA.show(parsed, key))[key] == parsed[key]
        )


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"dport": 22}, "needs an `action`"),
        ({"action": "reject"}, "none of pass, drop, limit"),
        ({"action": "drop", "port": 22}, "did you mean '[sd]port'"),
        ({"action": "drop", "dport": 65536}, "not a port"),
        ({"action": "drop", "dport": "90-80"}, "not a port"),
        ({"action": "drop", "dport": []}, "the list is empty"),
        ({"action": "drop", "src": None}, "not an address"),
        ({"action": "drop", "src": "192.0.2.040"}, "leading zero"),
        ({"action": "drop", "src": "::1", "dst": "10.0.0.1"}, "different families"),
        ({"action": "drop", "proto": "udp", "flags": "syn"}, "only tcp has flags"),
        ({"action": "limit"}, "go together"),
        ({"action": "limit", "rate": "0/s"}, "not a rate"),
    ],
)
def test_a_bad_rule_is_refused_with_the_cause(rule, complaint):
    with pytest.raises(BadInput, match=f"test:1: firewall.rules: .*{complaint}"):
        settings_of({"rules": [rule]})
