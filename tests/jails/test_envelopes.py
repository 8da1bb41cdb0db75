"""Syslog headers, container runtimes' wrappers and JSON records, through the real scanner."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.jails.definitions import Filter
from ebph.jails.filters import find_filter
from ebph.jails.replay import LogReplay

pytestmark = pytest.mark.host_only
X, FORGED = "203.0.113.7", "198.51.100.9"
M = f"Failed password for root from {X} port 4001 ssh2"
ISO, OLD = "2026-06-05T12:34:56+02:00", "Jun  5 10:34:56"
SECONDS = int(datetime(2026, 6, 5, 10, 34, 56, tzinfo=UTC).timestamp())
DATED = [
    *(f"{OLD} box {{}}[71]: ", f"{OLD} {{}}: ", f"{OLD} 2001:db8::1 /usr/sbin/{{}}[71]:"),
    *(f"{ISO} src@box {{}}[71]: ", "2026-06-05T10:34:56.123456+0000 box {}[71]: "),
    *(f"<38>{OLD} box {{}}[71]: ", f"<38>{ISO} box {{}}: ", f"<38>1 {ISO} box {{}} 71 - - "),
    *(f"<38>1 {ISO} box {{}} - - -  ", f"104 <38>1 {ISO} - {{}} 71 ID - \ufeff"),
    f'<38>1 {ISO} box {{}} 71 - [meta a="\\"] b"][origin ip="{FORGED}"] ',
    *(f"{OLD} box auth.info {{}}[71]: ", f"Fri {OLD} 2026 authpriv.warn {{}}[71]: "),
    *(f"{OLD} <auth.info> box {{}}[71]: ", f"{OLD} <4.6> box {{}}[71]: ", f"{OLD} [{{}}] "),
    *(f"{OLD} box {{}}[71]: [ID 800047 auth.info] ", f"{OLD} box {{}}[71] <Info>: "),
    *("Fri 2026-06-05 12:34:56 CEST box {}[71]: ", f"{SECONDS}.123456 box {{}}[71]: "),
    *(f"2026-06-05T10:34:56.12345 auth.info: {OLD} {{}}[71]: ", f"{ISO} stderr F {{}}[71]: "),
    "2026-06-05_10:34:56.12345 {}[71]: ",
]
UNDATED = ["box {}[71]: ", "[  123.456789] box {}[71]: ", "<38>1 - box {} 71 - - ", "<38>{}: "]
ENDS = ["", " ", "\t", " \r", "\r\r", "\u00a0", "#015", " #012", "\0"]


def found(filter, *lines):
    text = "".join(f"{line}\n" for line in lines).encode(errors="surrogatepass")
    matches = LogReplay(filter, zone=0).matches([text], now=(SECONDS + 99) * 1000)
    return [(match.address, match.time) for match in matches]


def built_in(name):
    return find_filter(name, None)


def own(*patterns, **options):
    return Filter(patterns, dates=("{^LN-BEG}",), **options)


@pytest.mark.parametrize("header", DATED + UNDATED)
def test_a_message_counts_under_its_programs_header_and_no_other(header):
    time = SECONDS if header in DATED else None
    lines = [header.format("sshd") + M + end for end in ENDS]
    assert found(built_in("sshd"), *lines) == [(X, time)] * len(ENDS)
    posing = [M, f"sshd[1]: {M}", f"<38>1 - a sshd 1 - - {M}", json.dumps({"log": M})]
    posing.append(json.dumps({"ident": "sshd", "msg": M}))
    assert found(built_in("sshd"), *(header.format("cron") + each for each in posing)) == []


@pytest.mark.parametrize("header", ["", "\ufeff", f"{ISO} ", f"{ISO} stdout F "])
def test_a_message_counts_with_no_header(header):
    assert [address for address, _ in found(built_in("sshd"), f"{header}{M}\r")] == [X]


@pytest.mark.parametrize("header", [f"<38>1 {ISO} box sshd 71 - - ", f"<38>{OLD} box sshd[71]: "])
def test_fail2bans_filters_take_such_headers_too(fail2ban, header):
    assert found(find_filter("sshd", fail2ban / "etc/fail2ban"), f"{header}{M} ") == [(X, SECONDS)]


def test_a_repeated_message_may_end_in_white_space():
    line = f"{OLD} box sshd[7]: message repeated 4 times: [ {M} ] \n".encode()
    assert [match.failures for match in LogReplay(built_in("sshd")).matches([line])] == [4]


@pytest.mark.parametrize(
    "record",
    [
        {"log": f"{M}\r\n ", "stream": "stderr", "time": "2026-06-05T10:34:56.123456789Z"},
        {"ts": SECONDS + 0.25, "nested": {"time": 1, "msg": "x"}, "msg": M},
        {"@timestamp": ISO, "message": f"box sshd[7]: {M}"},
        {"__REALTIME_TIMESTAMP": f"{SECONDS}000000", "SYSLOG_IDENTIFIER": "sshd", "MESSAGE": M},
        {"log": json.dumps({"time": SECONDS * 1000, "msg": M}) + "\n"},
    ],
)
def test_a_record_gives_its_message_and_its_time(record):
    assert found(built_in("sshd"), json.dumps(record)) == [(X, SECONDS)]
    assert found(built_in("sshd"), json.dumps(record | {"SYSLOG_IDENTIFIER": "cron"})) == []


def test_a_regex_may_be_for_the_message_or_for_the_whole_record():
    line = json.dumps({"log": f'login "a" failed from {X}\n', "time": ISO})
    for pattern in (
        '^login "a" failed from <ADDR>$',
        r'^\{"log": .* from <ADDR>\\n"',
        "from <ADDR>",
    ):
        assert found(own(pattern), line) == [(X, SECONDS)]
        assert found(own(pattern, ignores=('^login "a"',)), line) == []


def test_no_part_of_a_message_poses_as_a_line():
    long, docker = "x" * 16384, lambda text: json.dumps({"log": text, "time": ISO})
    assert found(built_in("sshd"), docker(f"a\n{M}\n"), docker(long), docker(f"{M}\n")) == []
    assert found(built_in("sshd"), f"{ISO} stdout P {long}", f"{ISO} stdout F {M}") == []
    assert len(found(built_in("sshd"), docker(f"{long}\n"), docker(f"{M}\n"))) == 1


@pytest.mark.parametrize(
    "line",
    [
        f"Received disconnect from {X} port 5:11: " + json.dumps({"log": M, "ip": FORGED}),
        f"{ISO} WARN bad body from {X}: " + json.dumps({"ip": FORGED}),
        json.dumps({"level": "warn", "msg": json.dumps({"ip": FORGED, "log": M})}),
        json.dumps({"program": "shop", "message": M}),
        " " * 30 + M,
    ],
)
def test_text_that_a_client_may_have_written_is_not_opened(line):
    assert found(built_in("sshd"), line) == found(Filter.of_fields({"ip": "<ADDR>"}), line) == []


@pytest.mark.parametrize("end", ['"}', '\\"}"}'])
def test_no_form_of_a_line_outgrows_it(end):
    line = '<38>1 - {"msg":"' + "A" * 65_000 + " p - - - " + end
    assert found(built_in("sshd"), line, M) == [(X, None)]


def test_fields_match_whole_values_wherever_the_record_stands():
    filter = Filter.of_fields({"request.ip": "<ADDR>", "status": "40[13]", "agent": "(?i)^curl.*"})
    record = {"ts": SECONDS, "request": {"ip": X}, "status": 401, "agent": ["Curl/8", "b"]}
    text = json.dumps(record)
    lines = [text, f"{OLD} box caddy[1]: {text}", json.dumps({"log": text}), f"{ISO} {text}"]
    assert found(filter, *lines) == [(X, SECONDS)] * 4
    others = [{"status": 4011}, {"request": {"ip": f"{X} "}}, {"request": f'"ip": "{X}"'}]
    assert found(filter, text[:-1], *(json.dumps(record | each) for each in others)) == []


@pytest.mark.parametrize("fields", [{"a": "1"}, {"a" * 201: "<ADDR>"}, {"a": "(<ADDR>"}])
def test_impossible_fields_are_refused(fields):
    with pytest.raises(BadInput):
        LogReplay(Filter.of_fields(fields))


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=10,
)


@given(VALUES, st.text(st.characters(exclude_characters="\n\0", codec="utf-8")), st.booleans())
def test_a_field_is_read_as_python_reads_it(other, text, is_ascii):
    line = json.dumps({"other": other, "user": text, "ip": X}, ensure_ascii=is_ascii)
    spelled = "".join(f"\\x{{{ord(character):x}}}" for character in text)
    filter = Filter.of_fields({"user": spelled, "ip": "<ADDR>"})
    assert found(filter, line, line.replace('"user": "', '"user": "x')) == [(X, None)]


@given(
    st.lists(st.sampled_from([*'{}[]":,\\ u1', '"log":', "\\ud83d", "<1>1 - ", "a: ", "\ud800"]))
)
def test_no_broken_record_hides_the_next_line(parts):
    assert found(built_in("sshd"), "".join(parts), '{"log":"' + "".join(parts) + '"}', M) == [
        (X, None)
    ]
