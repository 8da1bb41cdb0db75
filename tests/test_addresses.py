"""Splitting a range of addresses into prefixes."""

import ipaddress

import pytest
from hypothesis import given

from tests.support.strategies import spans

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(spans)
def test_a_range_splits_into_the_prefixes_that_ipaddress_gives(span):
    kind = {4: ipaddress.IPv4Address, 6: ipaddress.IPv6Address}[span.version]
    expected = ipaddress.summarize_address_range(kind(span.first), kind(span.last))
    assert [ipaddress.ip_network(str(each)) for each in span.prefixes()] == list(expected)
