"""Reading whole rule files into a signature set."""

import pytest

from ebph._addresses import parse_span
from ebph._errors import BadInput
from ebph.signatures.model import Content
from tests.support.signatures import HEAD

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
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


def test_a_stray_byte_in_utf16_costs_no_rule(read):
    assert [rule.sid for rule in read(FILE.encode("utf-16") + b"\n").signatures] == [7]


def test_the_configurations_variables_stand(read):
    (rule,) = read(FILE, PORTS="443", HOME_NET="::/1", EXTERNAL_NET="!$HOME_NET").signatures
    assert rule.headers[0].dport == ((443, 443),)
    assert list(map(str, rule.headers[0].src)) == ["0.0.0.0/0", "8000::/1"]


def test_an_empty_file_holds_no_rule_and_a_failed_download_is_refused(read):
    assert read("# none yet\n").signatures == []
    for content, named in (
        ("<html>404</html>", "not a rule file"),
        (bytes(257) + b"ustar", "archive"),
    ):
        with pytest.raises(BadInput, match=named):
            read(content)


def test_of_two_rules_with_one_sid_the_later_revision_stands(read):
    catalog = read(
        "\n".join(f'{HEAD} (msg:"{n}"; sid:1; rev:{rev};)' for n, rev in enumerate("122"))
    )
    assert ([each.msg for each in catalog.signatures], len(catalog.skipped)) == (["1"], 2)


def test_many_skipped_rules_are_summed_up(read):
    warnings = read(
        "\n".join(f"{HEAD} (flowbits:set,a; sid:{n};)" for n in range(1, 501))
    ).warnings()
    assert len(warnings) == 22 and "500 rules are skipped in all, 500 for flowbits" in warnings[20]
