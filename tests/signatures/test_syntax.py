"""Reading one rule, and skipping one that cannot be used."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.signatures.model import Content, Unusable
from tests.support import signature_model
from tests.support.signatures import HEAD, parse

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@given(st.binary(min_size=1, max_size=50))
def test_any_bytes_can_be_written_in_a_content(text):
    rule = parse(f'{HEAD} (content:"{signature_model.spelled(text)}"; sid:1;)')
    assert rule.contents == (Content(text),)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1, max_size=50))
def test_any_text_can_be_written_with_escapes(text):
    escaped = "".join("\\" * (each in '";|\\') + each for each in text)
    rule = parse(f'{HEAD} (msg:"{escaped}"; content:"{escaped}"; sid:1;)')
    assert (rule.msg, rule.contents) == (text, (Content(text.encode()),))


def test_a_damaged_rule_is_read_or_skipped_and_never_crashes():
    source, outcomes = random.Random(9), set()
    generator = signature_model.Generator(source, b"ab\0")
    for sid in range(1, 3000):
        line = generator.rule(sid, late=True).text
        at = source.randrange(len(line))
        noise = "".join(source.choices('[]!,$:;"\\|()<>- 09/\0\udcffé٣', k=source.randrange(3)))
        try:
            parse(line[:at] + noise + line[at + source.randrange(4) :], TEN="10.0.0.0/8")
            outcomes.add("read")
        except Unusable:
            outcomes.add("skipped")
    assert outcomes == {"read", "skipped"}


@pytest.mark.parametrize(
    "rule, named",
    [
        (f'{HEAD} (content:"a"; flowbits:isset,a; sid:5;)', "flowbits"),
        (f'{HEAD} (content:"a"; byte_test:1,>,2,0; http_uri; sid:5;)', "byte_test, http_uri"),
        (f'{HEAD} (content:"a", width 16; sid:5;)', "width"),
        (f'{HEAD} (http.uri; content:"a"; sid:5;)', "http.uri"),
        (f"{HEAD} (stream_size:server,<,5; sid:5;)", "stream_size"),
        ("alert http any any -> any any (sid:5;)", "http"),
        ("reject tcp any any -> any any (sid:5;)", "reject"),
        ("alert tcp $NOWHERE any -> any any (sid:5;)", "$NOWHERE"),
        ("alert tcp !$HOME_NET any -> any any (sid:5;)", "matches nothing"),
        ("alert tcp any any <- any any (sid:5;)", "header"),
        ("alert tcp 10.0.0.010 any -> any any (sid:5;)", "leading zero"),
        ("alert tcp any 70000 -> any any (sid:5;)", "not a port"),
        ("alert udp any any -> any any (flags:S; sid:5;)", "flags"),
        ("alert icmp any any -> any 80 (sid:5;)", "no ports"),
        ('pass tcp any any -> any any (pcre:"/a/"; sid:5;)', "pcre"),
        (f'{HEAD} (pcre:"/a/R"; sid:5;)', "pcre: its flag R"),
        (f'{HEAD} (pcre:"/(a/"; sid:5;)', "pcre: missing closing"),
        (f'{HEAD} (content:"|4|"; sid:5;)', "content"),
        (f'{HEAD} (content:"a|41"; sid:5;)', "content"),
        (f'{HEAD} (content:""; sid:5;)', "content"),
        (f'{HEAD} (content:"abc"; depth:2; sid:5;)', "depth"),
        (f'{HEAD} (content:"abc"; offset:2046; sid:5;)', "offset"),
        (f"{HEAD} (nocase; sid:5;)", "nocase"),
        (f'{HEAD} (msg:"a" content:"b"; sid:5;)', "; may be missing"),
        (f'{HEAD} (reference:url,example.com content:"b"; sid:5;)', "; may be missing"),
        (f'{HEAD} (content:"b"; fast_pattern depth:4; sid:5;)', "may be missing"),
        (f"{HEAD} (reference:url,x.org byte_test:1,>,200,0; sid:5;)", "; may be missing"),
        (f'{HEAD} (content:"a", fast_pattern depth 1; sid:5;)', "; may be missing"),
        (f"{HEAD} (gid:3; sid:5;)", "gid"),
        (f"{HEAD} (metadata: engine shared, soid 3|5; sid:5;)", "metadata"),
        (f"{HEAD} (dsize:>9; dsize:<5; sid:5;)", "dsize"),
    ],
)
def test_a_rule_that_needs_more_is_skipped_whole_and_by_sid(read, rule, named):
    catalog = read(f"{rule}\n{HEAD} (sid:6;)")
    assert [each.sid for each in catalog.signatures] == [6]
    (warning,) = catalog.warnings()
    assert "a.rules:1: sid 5 is skipped" in warning and named in warning
