"""Reading one rule for a test."""

from ebph.signatures.syntax import parse_rule
from ebph.signatures.values import Variables

HEAD = "alert tcp any any -> any any"


def parse(line, **variables):
    return parse_rule(line, Variables(variables), "test")
