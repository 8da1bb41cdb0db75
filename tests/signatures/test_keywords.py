"""Relative contents, flows and thresholds in the kernel, against a plain matcher."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.signatures.model import Unusable
from tests.support import keyword_model
from tests.support.harness import IN_GUEST
from tests.support.packets import US, ethernet, inbound, ip, udp
from tests.support.signatures import HEAD, parse

WORDS = "type limit track by_src count seconds relative to_server http"


def sids(filter, payload):
    return list(filter.verdict(inbound(4, udp(9, data=payload))).sids)


@pytest.mark.parametrize("alphabet", [b"ab", b"ab\0A!"], ids=["two", "five"])
def test_relative_contents_agree_with_the_reference(chain, alphabet):
    source = random.Random(alphabet)
    rules = {sid: keyword_model.random_steps(source, alphabet) for sid in range(1, 121)}
    filter = chain(*(f"alert ip any any -> any any ({w} sid:{n};)" for n, (w, _) in rules.items()))
    assert filter.inspector.signature_set.skipped == []
    matched = set()
    for size in [*source.choices([0, 1, 2, 3, 5, 12, 40, 130], k=40 if IN_GUEST else 300), 2100]:
        payload = bytes(source.choices(alphabet, k=min(size, 200))).rjust(size, b"~")
        expected = [n for n, (_, steps) in rules.items() if keyword_model.holds(steps, payload)]
        assert sids(filter, payload) == expected, payload
        matched.update(expected)
    assert len(matched) > 30


@pytest.mark.parametrize("in_worker", [False, True], ids=["kernel", "worker"])
def test_flows_services_and_thresholds_agree_with_the_reference(chain, in_worker):
    source = random.Random(in_worker)
    rules = [keyword_model.StatefulRule(source, sid, in_worker) for sid in range(1, 81)]
    filter = chain(*(rule.text for rule in rules), hosts=keyword_model.HOSTS)
    assert filter.inspector.signature_set.skipped == []
    counts = dict.fromkeys(filter.inspector.counts(), 0)
    for filter.seconds, frame, packet in keyword_model.conversations(
        source, 20 if IN_GUEST else 120
    ):
        verdict = filter.verdict(frame)
        if packet:
            seen = [(rule, *rule.sees(packet)) for rule in rules]
            drops = {rule.sid for rule, acts, _ in seen if acts and rule.action == "drop"}
            alerts = {rule.sid for rule, _, is_loud in seen if is_loud}
            disputed = [rules[sid - 1].text for sid in set(verdict.sids) ^ (drops | alerts)]
            assert (disputed, verdict.verdict == "drop") == ([], bool(drops)), packet
            for rule, acts, _ in seen:
                counts[rule.sid] += acts
    assert {sid: matched for sid, (matched, _) in filter.inspector.counts().items()} == counts
    assert sum(map(bool, counts.values())) > 30


@pytest.mark.host_only
def test_a_sequence_with_a_place_at_every_byte(chain):
    links = 'content:"a"; distance:0; ' * 62
    filter = chain(
        f'alert udp any any -> any any (content:"a"; {links} content:"b"; within:1; sid:1;)',
        'alert udp any any -> any any (content:"a"; content:!"a"; distance:0; sid:2;)',
    )
    assert sids(filter, b"a" * 2047 + b"b") == [1, 2]
    assert sids(filter, b"b" + b"a" * 2047) == [2]
    assert sids(filter, b"a" * 62 + b"b") == [2]


@pytest.mark.host_only
@pytest.mark.parametrize("pcre", ["", 'pcre:"/d/";'], ids=["kernel", "worker"])
def test_forged_sources_do_not_push_an_offender_out(chain, pcre):
    limits = "detection_filter: track by_src, count 3, seconds 60;"
    filter = chain(f"alert udp any any -> any any ({pcre} {limits} sid:1;)")
    assert [sids(filter, b"d") for _ in range(3)] == [[]] * 3
    frame = ethernet(ip("240.0.0.0", US[4], udp(9)))
    for number in range(70_000):
        filter.run(frame[:27] + number.to_bytes(3) + frame[30:])
        if not number % 10_000:
            filter.inspector.await_workers()
    assert sids(filter, b"d") == [1]
    assert filter.inspector.totals()["lost_thresholds"] > 0


@pytest.mark.host_only
@pytest.mark.parametrize(
    "options, problem",
    [
        ('content:"a"; depth:4; within:4;', "from the start or from another"),
        ('content:"a"; startswith; offset:1;', "startswith does not go with"),
        ('content:"a"; content:"abc"; within:2;', "less than the content's length"),
        ('content:"a"; content:"b"; distance:size;', "'size' is not a number"),
        ('content:"abc"; distance:-2; within:3;', "before the payload"),
        ('pcre:"/a/"; content:"b"; distance:0;', "relative to a pcre"),
        ('pcre:"/a/"; isdataat:4,relative;', "relative to a pcre"),
        ('content:"a"; endswith nocase;', "a ; or a quote may be missing"),
        ("endswith;", "no content comes before it"),
        ("isdataat:size,relative;", "is not a number such as"),
        ("flow:to_server,to_client;", "no packet can match"),
        ("flow:established,only_stream;", "only_stream needs reassembly"),
        ("flow:to_sever;", "'to_sever' is none of"),
        ("service:teamview;", "knows no port for teamview"),
        ("threshold: type backoff, track by_flow, count 1, multiplier 2;", "'backoff' is none of"),
        ("threshold: type limit, track by_src, count 1;", "it needs each of"),
        ("detection_filter: track by_src, count 0, seconds 1;", "numbers from 1"),
        ("detection_filter:track by_src,count 1,seconds 1;" * 2, "only one threshold"),
    ],
)
def test_a_mistake_is_named(options, problem):
    with pytest.raises(Unusable, match=problem):
        parse(f"{HEAD} ({options} sid:1;)")


@pytest.mark.host_only
def test_snort_3s_spelling_means_the_same():
    old = 'content:"a"; content:"b"; distance:1; within:5; nocase; flow:from_client , established;'
    new = 'flow:established,to_server; content:"a"; content:"b",distance 1,within 5,nocase;'
    head = "alert tcp any any -> any"
    assert parse(f"{head} 80 ({old} sid:1;)") == parse(f"{head} any ({new} service:http; sid:1;)")
    (header,) = parse(f"{head} 8080 (service:http; sid:1;)").headers
    assert header.dport == ((8080, 8080),)


@pytest.mark.host_only
@given(
    st.sampled_from(["flow", "service", "isdataat", "threshold", "detection_filter", "distance"]),
    st.lists(st.sampled_from([*WORDS.split(), *", !-07\u0663", "9" * 11])),
)
def test_any_value_is_read_or_refused_by_name(keyword, words):
    try:
        assert parse(
            f'{HEAD} (content:"a"; content:"b"; {keyword}:{"".join(words)}; sid:1;)'
        ).headers
    except Unusable as error:
        assert str(error)
