"""List files, the store of run-time entries, and the commands that show and change the lists."""

import gzip
import ipaddress
import json
import os
import sqlite3
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._addresses import Span, parse_span
from ebph._errors import BadInput, Failure
from ebph.client import RequestError
from ebph.daemon.features import SCHEMA
from ebph.firewall.entries import EntryStore, ListEntry
from ebph.firewall.listfiles import Snapshot
from ebph.firewall.spans import SpanSet
from tests.support.harness import REPOSITORY
from tests.support.network import FAR, PEER
from tests.support.packets import sent_by, settings_of

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
spans = st.sampled_from([(4, 0, 2**32 - 1), (6, 2**48, 2**128 - 1)]).flatmap(
    lambda kind: st.lists(st.integers(*kind[1:]), min_size=1, max_size=2).map(
        lambda ends: Span(kind[0], min(ends), max(ends))
    )
)
prefixes = spans.map(lambda span: next(span.prefixes()))


def read(content):
    """The entries as text, and the problems by line."""
    problems = {}
    entries = Snapshot(gzip.compress(content)).entries(problems.__setitem__)
    return [str(Span(*entry[:3])) for entry in entries], problems


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("  192.0.2.1\t", "192.0.2.1"),
        ("198.51.100.0/24 ; SBL1", "198.51.100.0/24"),
        ('{"cidr":"203.0.113.0/24","sblid":"SBL2","rir":"arin"}', "203.0.113.0/24"),
        ("192.0.2.1\t10", "192.0.2.1"),
        ('"192.0.2.1","2026-01-01 10:00:00",scanner', "192.0.2.1"),
        ("192.0.2.1 - seen on 1.2.2026 # twice", "192.0.2.1"),
        ("192.0.2.1|22|ssh", "192.0.2.1"),
        ("192.0.2.3-192.0.2.9", "192.0.2.3-192.0.2.9"),
        ("192.0.2.0 - 192.0.2.255 , 000 , Some range", "192.0.2.0/24"),
        ("192.0.2.0\t192.0.2.255\t24\t7\tEXAMPLE", "192.0.2.0/24"),
        ("192.0.2.77/24", "192.0.2.0/24"),
        ("192.0.2.0/255.255.255.128", "192.0.2.0/25"),
        ("2001:DB8::/32;x", "2001:db8::/32"),
        ("2001:db8::1 - 2001:db8::ff", "2001:db8::1-2001:db8::ff"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("::ffff:0:0/96", "::ffff:0.0.0.0/96"),
        ("; note", None),
        ("# 192.0.2.1", None),
        ('{"type":"metadata","records":2}', None),
        (",,", None),
    ],
)
def test_a_line_as_it_is_published(line, entry):
    assert read(line.encode()) == ([entry] if entry else [], {})


@pytest.mark.parametrize(
    "line",
    [
        *("192.0.2.040", "192.0.2", "3221225985", "0xc0.0.2.1", "192.0.2.256", "192.0.2.1/33"),
        *(
            "192.0.2.1/",
            "192.0.2.1/08",
            "192.0.2.0/0.0.0.255",
            "192.0.2.9-192.0.2.1",
            "192.0.2.1-9",
        ),
        *("192.0.2.1 - 192.0.2.040", "192.0.2.1-::1", "192.0.2.1:80", "example.org", "<html>"),
        *("192.0.2.0 /24", "192.0.2.1 - 9", "0.0.0.0 ads.example.org"),
        *("\u0661.2.3.4", '{"cidr": 5}', '{"cidr":"192.0.2.0/24"', "192.0.2.1\0", "1" * 5000),
    ],
    ids=lambda line: ascii(line[:30]),
)
def test_a_bad_line_is_reported_and_the_rest_load(line):
    entries, problems = read(f"192.0.2.200\n\n{line}\n192.0.2.201\n".encode())
    assert (entries, list(problems)) == (["192.0.2.200", "192.0.2.201"], [3])


@pytest.mark.parametrize("tail", ["", "\t7"])
def test_a_long_plain_list_keeps_its_line_numbers(tail):
    lines = [f"10.0.{number >> 8}.{number & 255}" for number in range(5000)]
    lines[3000] = "10.0.0.010"
    entries, problems = read("\n".join(line + tail for line in lines).encode())
    assert (entries, list(problems)) == (lines[:3000] + lines[3001:], [3001])


def test_a_second_address_on_a_line_is_not_silently_lost():
    assert "only 192.0.2.1 is read" in read(b"192.0.2.1, 192.0.2.2")[1][1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_any_encoding_line_end_and_packing(tmp_path, encoding, end, pack):
    lines = ["192.0.2.1", "# caf\xe9", "oops", "2001:db8::/48"]
    (tmp_path / "list").write_bytes(pack(end.join(lines).encode(encoding)))
    entries, problems = read(gzip.decompress(Snapshot.take(tmp_path / "list").compressed))
    assert (entries, list(problems)) == (["192.0.2.1", "2001:db8::/48"], [3])


@given(st.lists(spans, max_size=9), st.sampled_from(["", " ; a", "\t3", ",x,y", " # b"]))
def test_what_is_written_is_read_back(written, tail):
    assert read("\n".join(f"{span}{tail}" for span in written).encode()) == (
        list(map(str, written)),
        {},
    )


@given(st.binary() | st.text('0129af.:/- ,;#{}"\n\r%[]').map(str.encode))
def test_no_content_breaks_the_reader(content):
    entries, problems = read(content)
    assert all(str(parse_span(entry)) == entry for entry in entries)
    assert all(line >= 1 for line in problems)


@given(spans)
def test_a_range_splits_into_the_prefixes_that_ipaddress_gives(span):
    kind = {4: ipaddress.IPv4Address, 6: ipaddress.IPv6Address}[span.version]
    expected = ipaddress.summarize_address_range(kind(span.first), kind(span.last))
    assert [ipaddress.ip_network(str(each)) for each in span.prefixes()] == list(expected)


small = st.tuples(st.integers(0, 40), st.integers(0, 9)).map(lambda x: Span(4, x[0], sum(x)))


@given(st.lists(small), st.lists(small, max_size=3))
def test_span_sets_agree_with_sets(added, cut):
    def members(some):
        return {n for span in some for n in range(span.first, span.last + 1)}

    spans = SpanSet(added)
    for span in cut:
        spans.cut_out(span)
    assert {n for n in range(60) if spans.overlaps(Span(4, n, n))} == members(added) - members(cut)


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


def test_a_published_list_is_blocked_whole(replay, public_data):
    path = public_data / "lists/ipsum.txt"
    listed = {line.split()[0] for line in path.read_text().splitlines() if line[0] != "#"}
    judge = replay(block_files=[path])
    assert judge.warnings == [] and len(listed) > 100_000
    for address in sorted(listed)[::23]:
        neighbour = str(ipaddress.ip_address(address) + 1)
        assert judge(sent_by(address)) == "drop block_list"
        assert (judge(sent_by(neighbour)) == "drop block_list") == (neighbour in listed)


entries = st.builds(
    ListEntry,
    st.sampled_from(["allow", "block"]),
    prefixes,
    st.none() | st.text(),
    st.booleans(),
    st.floats(0, 2e9),
    st.none() | st.floats(3e9, 5e9),
)


@given(st.lists(entries, max_size=5, unique_by=lambda entry: entry[:2]))
def test_stored_entries_come_back_as_they_were(tmp_path_factory, saved):
    path = tmp_path_factory.mktemp("state") / "lists.sqlite"
    EntryStore(path, pytest.fail).change(added=saved)
    assert set(EntryStore(path, pytest.fail).in_force(2e9)) == set(saved)


def test_format_version_1_opens(tmp_path):
    path = tmp_path / "lists.sqlite"
    sqlite3.connect(path).executescript((REPOSITORY / "tests/data/lists-v1.sql").read_text())
    assert set(EntryStore(path, pytest.fail).in_force(0)) == {
        ListEntry("allow", parse_span("2001:db8::/48"), None, False, 1.7e9, None),
        ListEntry("block", parse_span("198.51.100.7"), "scanning", True, 1.7e9, 1.7e9 + 600),
    }


def test_a_damaged_store_is_set_aside_and_a_newer_one_left_alone(tmp_path):
    path, warnings = tmp_path / "lists.sqlite", []
    entry = ListEntry("block", parse_span(FAR[4]), None, False, 0, None)
    path.write_bytes(b"rubbish" * 1000)
    EntryStore(path, warnings.append).change(added=[entry])
    (aside,) = tmp_path.glob("*.damaged-*")
    assert aside.read_bytes() == b"rubbish" * 1000 and str(aside) in warnings.pop()

    sqlite3.connect(path).execute("PRAGMA user_version = 2")
    content = path.read_bytes()
    with pytest.raises(Failure, match="from a newer ebpH"):
        EntryStore(path, warnings.append).change(removed=[entry])
    assert path.read_bytes() == content and "not in force" in warnings.pop()


def test_a_clock_that_was_set_back_does_not_lengthen_an_entry():
    assert ListEntry("block", parse_span(FAR[4]), None, False, 1000, 1060).remaining(now=5) == 60


def test_a_full_disk_changes_nothing(site, mount):
    state = mount(site.daemon.paths.state, "-t", "tmpfs", "-o", "size=256k", "tmpfs")
    site.start().daemon.block(FAR[4])
    with pytest.raises(OSError, match="No space"):
        (state / "filler").write_bytes(bytes(1 << 20))
    with pytest.raises(RequestError, match="nothing is changed"):
        site.daemon.block(PEER[4])
    assert site.reaches(PEER[4]) and not site.reaches(FAR[4])
    (state / "filler").unlink()
    site.daemon.block(PEER[4])
    assert not site.reaches(PEER[4])


def test_a_file_that_yields_nothing_keeps_its_old_entries(site, tmp_path):
    path = tmp_path / "list"
    path.write_text(f"{FAR[4]}\n192.0.2.040\n")
    assert (
        f"{path}:2: '192.0.2.040' has a leading zero" in site.start(block_files=[path]).last.stderr
    )
    damage = [b"", b"# only\n", b"<html>503</html>", gzip.compress(PEER[4].encode() * 99)[:-9]]
    for content in damage:
        path.write_bytes(content)
        assert site.configure(block_files=[path])[-1].endswith("its earlier entries stay")
        assert not site.reaches(FAR[4])
    path.unlink()
    site.ebphd("stop").ebphd("start")
    assert "No such file" in site.last.stderr and not site.reaches(FAR[4])
    os.mkfifo(path)
    assert "not a regular file" in site.configure(block_files=[path])[0]
    path.unlink()
    path.write_text(PEER[4])
    assert site.configure(block_files=[path]) == []
    assert site.reaches(FAR[4]) and not site.reaches(PEER[4])


def test_lists_and_why_give_every_entry_with_its_reason(wall, tmp_path):
    path, daemon = tmp_path / "drop.txt", wall.daemon
    path.write_text("; Spamhaus\n198.51.100.0/24 ; SBL1 \x1b[2J\n203.0.113.0/24\n")
    wall.configure(
        block=["198.51.0.0/16"], block_files=[path], rules=[{"action": "drop", "dport": 9}]
    )
    daemon.admin("block", FAR[4], "--for", "10m", "--reason", "[bold]probing\x1b[0m\n")
    listed = json.loads(daemon.admin("lists", "--json").stdout)
    assert [(row["source"], row["address"], row["entries"]) for row in listed] == [
        ("configuration", "198.51.0.0/16", 1),
        ("file", None, 2),
        ("command", FAR[4], 1),
    ]
    assert (
        json.loads(daemon.admin("why", f"::ffff:{FAR[4]}", "--json").stdout)["verdict"] == "block"
    )
    for text in (
        daemon.admin("why", FAR[4]).stdout,
        daemon.on_terminal("ebph-admin", "why", FAR[4]),
    ):
        assert "is blocked" in text and f"{path}:2" in text and "firewall.block" in text
        assert "SBL1 \\x1b[2J" in text and "[bold]probing\\x1b[0m\\n" in text
    assert "Rule 1 may match: drop dport=9" in daemon.admin("why", PEER[4]).stdout
    assert "drop dport=9" in daemon.admin("rules").stdout
    assert daemon.event("command", command="block")["params"]["duration"] == "10m"

    assert "stays on the block list" in daemon.admin("unblock", FAR[4]).stderr
    again = daemon.admin("unblock", "203.0.113.5", check=False)
    assert again.returncode == 1 and f"line 3 of {path}" in again.stderr
    daemon.allow("198.51.100.128/25")
    assert daemon.why(FAR[4])["verdict"] == "allow"
    assert "allow list, which comes first" in daemon.block(FAR[4])["warnings"][0]


def test_an_expired_entry_is_gone_and_can_be_made_again(wall):
    wall.daemon.block("198.51.100.0/24", duration="50ms")
    time.sleep(0.06)
    assert wall.daemon.lists() == [] and wall.daemon.why(FAR[4])["verdict"] == "none"
    assert wall.reaches(FAR[4])
    wall.daemon.block("198.51.100.140-198.51.100.150")
    assert len(wall.daemon.lists()) == 4
    assert not wall.reaches(FAR[4])
    assert wall.daemon.unblock("198.51.100.140-198.51.100.150")["missing"] == []
    assert wall.reaches(FAR[4])


@pytest.mark.parametrize(
    "arguments",
    [
        ("block", FAR[4], "192.0.2.040"),
        ("block", FAR[4], "--for", "10"),
        ("block", FAR[4], "--for", "0s"),
        ("allow", "example.org"),
        ("why", "10.0.0.0/8"),
        ("reload", "--confirm-within", "forever"),
    ],
)
def test_bad_arguments_change_nothing(wall, arguments):
    assert wall.daemon.admin(*arguments, check=False).returncode == 2
    assert wall.daemon.lists() == []
