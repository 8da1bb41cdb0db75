"""Variables in the header of a rule."""

import pytest

from ebph._addresses import parse_span
from tests.support.signatures import parse

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_a_negated_variable_excludes_from_a_list():
    rule = parse("alert ip [10.0.0.0/8,$NOT_LAB] any -> any any (sid:1;)", NOT_LAB="!10.128.0.0/9")
    assert rule.headers[0].src == (parse_span("10.0.0.0/9"),)


def test_a_variable_that_refers_to_itself_skips_the_rule(read):
    (skipped,) = read("var A [$B,$B]\nvar B [$A,$A]\nalert ip $A any -> any any (sid:1;)").skipped
    assert "refers to itself" in skipped.problem
