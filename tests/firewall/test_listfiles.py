"""Reading address lists as they are published."""

import gzip
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._addresses import Span, parse_span
from ebph.firewall.listfiles import Snapshot
from tests.support.packets import sent_by
from tests.support.strategies import spans

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def read(content, purpose="block"):
    """The entries as text, and the problems by line."""
    problems = {}
    entries = Snapshot(gzip.compress(content)).entries(problems.__setitem__, purpose)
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


NETWORKS = st.builds(
    lambda address, host_bits: ipaddress.ip_network(
        (address, address.max_prefixlen - host_bits), strict=False
    ),
    st.ip_addresses(v=4) | st.ip_addresses(network="2000::/3"),
    st.integers(0, 32),
)


@given(
    st.binary() | st.text('0129af.:/- ,;#{}"\n\r%[]').map(str.encode),
    st.lists(NETWORKS, min_size=2, max_size=4),
    st.sampled_from(["", " ; a", "\t3"]),
)
def test_no_content_breaks_the_reader(content, networks, tail):
    entries, problems = read(content)
    assert all(str(parse_span(entry)) == entry for entry in entries)
    assert all(line >= 1 for line in problems)

    # Valid lines with that content between them are all read, each under its own number.
    mixed, expected = b"", set()
    for network in networks:
        number = len(mixed.splitlines()) + 1
        expected.add((network.version, int(network[0]), int(network[-1]), number))
        mixed += f"{network}{tail}\n".encode() + content + b"\n"
    assert {entry[:4] for entry in Snapshot(gzip.compress(mixed)).entries()} >= expected


def test_a_published_list_is_blocked_whole(replay, public_data):
    path = public_data / "lists/ipsum.txt"
    listed = {line.split()[0] for line in path.read_text().splitlines() if line[0] != "#"}
    judge = replay(block_files=[path])
    assert judge.warnings == [] and len(listed) > 100_000
    for address in sorted(listed)[::23]:
        neighbour = str(ipaddress.ip_address(address) + 1)
        assert judge(sent_by(address)) == "drop block_list"
        assert (judge(sent_by(neighbour)) == "drop block_list") == (neighbour in listed)


@given(st.data(), st.sampled_from(["", "/24", "/128", "/", "/024", "-", "-9.0.0.1", "-ff::", " 7"]))
def test_plain_lines_mean_the_same_without_the_quick_reader(data, usual):
    addresses = data.draw(st.sampled_from([st.ip_addresses(v=4), st.ip_addresses(v=6)]))
    ends = st.sampled_from([usual, usual, usual, ""])
    lines = data.draw(st.lists(st.builds("{}{}".format, addresses, ends), min_size=1, max_size=4))
    quick, slow = (read("".join(each + end for each in lines).encode()) for end in ("\n", " #\n"))
    assert (quick[0], quick[1].keys()) == (slow[0], slow[1].keys())
