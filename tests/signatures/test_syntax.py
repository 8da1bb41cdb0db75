"""Reading rule files, and the signatures' settings."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._addresses import parse_span
from ebph._errors import BadInput
from ebph.bans.ssh import Login
from ebph.daemon.features import SCHEMA
from ebph.signatures.lockout import check_signatures
from ebph.signatures.model import Content, Unusable
from ebph.signatures.settings import SignatureSettings
from ebph.signatures.signature_set import SignatureSet
from ebph.signatures.sources import Sources
from ebph.signatures.syntax import parse_rule
from ebph.signatures.values import Variables
from tests.support import signature_model

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
HEAD = "alert tcp any any -> any any"


def parse(line, **variables):
    return parse_rule(line, Variables(variables), "test")


@pytest.fixture
def read(tmp_path):
    def catalog(content, **variables):
        (tmp_path / "a.rules").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        settings = SignatureSettings((tmp_path / "a.rules",), variables=tuple(variables.items()))
        return SignatureSet(settings, Sources(settings, {}))

    return catalog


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
        (f'{HEAD} (content:"a"; flow:established,to_server; sid:5;)', "flow"),
        (f'{HEAD} (content:"a"; content:"b"; distance:0; within:5; sid:5;)', "distance, within"),
        (f'{HEAD} (content:"a", distance 2; sid:5;)', "distance"),
        (f'{HEAD} (http.uri; content:"a"; sid:5;)', "http.uri"),
        (f"{HEAD} (threshold: type limit, track by_src, count 1, seconds 9; sid:5;)", "threshold"),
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


FILE = r"""# a comment
#alert tcp any any -> any any (sid:9;)
ipvar WEB [10.0.0.0/8, !10.128.0.0/9]
portvar PORTS [80,8000:8080]  # ours

alert tcp $EXTERNAL_NET any -> $WEB $PORTS ( msg:"A (b); \"c\" #1"; \
    content:"GET|20|/é", nocase, offset 1, depth 9; fast_pattern:only; flow:stateless; \
    reference:url,example.com/a?b=c; metadata:created_at 2020_01_01, tag x; \
    classtype:web-attack; priority:1; gid:1; sid:7; rev:3 )  # why
"""


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("; sid", ";\xa0sid").encode(),
    ],
)
def test_a_file_as_people_write_it(read, content):
    catalog = read(content)
    (rule,) = catalog.signatures
    assert catalog.warnings() == []
    assert (rule.sid, rule.rev, rule.msg, rule.priority) == (7, 3, 'A (b); "c" #1', 1)
    assert rule.origin.endswith("a.rules:6")
    assert rule.contents == (Content("GET /é".encode(), False, True, 1, 9),)
    assert rule.headers[0].dst == (parse_span("10.0.0.0/9"),)
    assert rule.headers[0].dport == ((80, 80), (8000, 8080))


def test_the_configurations_variables_stand(read):
    (rule,) = read(FILE, PORTS="443", HOME_NET="::/1", EXTERNAL_NET="!$HOME_NET").signatures
    assert rule.headers[0].dport == ((443, 443),)
    assert list(map(str, rule.headers[0].src)) == ["0.0.0.0/0", "8000::/1"]


def test_a_negated_variable_excludes_from_a_list():
    rule = parse("alert ip [10.0.0.0/8,$NOT_LAB] any -> any any (sid:1;)", NOT_LAB="!10.128.0.0/9")
    assert rule.headers[0].src == (parse_span("10.0.0.0/9"),)


def test_an_empty_file_holds_no_rule_and_a_failed_download_is_refused(read):
    assert read("# none yet\n").signatures == []
    for content, named in (
        ("<html>404</html>", "not a rule file"),
        (bytes(257) + b"ustar", "archive"),
    ):
        with pytest.raises(BadInput, match=named):
            read(content)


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


def test_a_variable_that_refers_to_itself_skips_the_rule(read):
    (skipped,) = read("var A [$B,$B]\nvar B [$A,$A]\nalert ip $A any -> any any (sid:1;)").skipped
    assert "refers to itself" in skipped.problem


def test_of_two_rules_with_one_sid_the_later_revision_stands(read):
    catalog = read(
        "\n".join(f'{HEAD} (msg:"{n}"; sid:1; rev:{rev};)' for n, rev in enumerate("122"))
    )
    assert ([each.msg for each in catalog.signatures], len(catalog.skipped)) == (["1"], 2)


def test_many_skipped_rules_are_summed_up(read):
    warnings = read(
        "\n".join(f"{HEAD} (flow:to_server; sid:{n};)" for n in range(1, 501))
    ).warnings()
    assert len(warnings) == 22 and "500 rules are skipped in all, 500 for flow" in warnings[20]


MODULE = {"sid": 1, "file": "/a.c", "sha256": "0" * 64}


def settings(**section):
    return SCHEMA.parse(json.dumps({"signatures": section}).encode(), "test")


def test_what_get_shows_can_be_set_again():
    module = MODULE | {"msg": "m", "proto": "udp", "dport": [53, "60-70"], "dst": "10.0.0.0/8"}
    first = settings(modules=[module], variables={"A": ["10.0.0.0/8", "!10.1.0.0/16"], "P": 80})
    shown = SCHEMA.show(first, "signatures")
    assert shown["signatures.variables"] == {"A": "[10.0.0.0/8,!10.1.0.0/16]", "P": "80"}
    assert settings(**{key.partition(".")[2]: value for key, value in shown.items()}) == first


@pytest.mark.parametrize(
    "section, named",
    [
        ({"modules": [{"sid": 1, "file": "/a.c"}]}, "sha256"),
        ({"modules": [MODULE, MODULE]}, "two modules"),
        ({"modules": [MODULE | {"file": "/a.so"}]}, ".py"),
        ({"modules": [MODULE | {"proto": "icmp", "dport": 1}]}, "ports"),
        ({"variables": {"HOME_NET": "10.0.0.0/33"}}, "HOME_NET"),
        ({"variables": {"HTTP_PORTS": "80-90"}}, "not a port"),
        ({"files": ["local.rules"]}, "full path"),
    ],
)
def test_bad_settings_are_named(section, named):
    with pytest.raises(BadInput, match=named):
        settings(**section)
