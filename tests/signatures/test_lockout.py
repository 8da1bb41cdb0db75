"""Warnings about signatures that would cut the host off."""

import pytest

from ebph._addresses import parse_span
from ebph.bans.ssh import Login
from ebph.signatures.lockout import check_signatures

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@pytest.mark.parametrize(
    "rules, warned",
    [
        (["drop tcp any any -> any 22 (sid:1;)"], "SSH"),
        (["drop tcp any any -> any 22 (flags:A+; ttl:>60; sid:1;)"], "SSH"),
        (['drop tcp any any -> any any (content:!"GET"; sid:1;)'], "SSH"),
        (["drop icmpv6 any any -> any any (itype:136; sid:1;)"], "neighbour discovery"),
        (['drop tcp any any -> any 22 (content:"libssh"; sid:1;)'], None),
        (["drop tcp any any -> any 22 (sid:1;)", "pass ip 10.0.0.9 any -> any any (sid:2;)"], None),
        (["drop icmp any any -> any any (itype:8; sid:1;)"], None),
    ],
)
def test_a_rule_that_would_lock_someone_out_draws_a_warning(read, rules, warned):
    login = Login(parse_span("10.0.0.9"), 50000, parse_span("10.0.0.1"), 22)
    warnings = check_signatures(read("\n".join(rules)), [login])
    assert [warned in warning for warning in warnings] == [True] * bool(warned)
