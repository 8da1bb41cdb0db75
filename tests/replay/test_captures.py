"""Reading pcap and pcapng files."""

import gzip
import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.replay.captures import read_capture
from tests.support.packets import inbound, pcap, pcapng, udp

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
records = st.lists(st.tuples(st.integers(0, 2**50), st.binary(max_size=99)), max_size=5)
orders = st.sampled_from("<>")


def read(content):
    return read_capture(io.BufferedReader(io.BytesIO(content)), "test")


@given(records, orders, st.sampled_from([10**6, 10**9]), st.sampled_from([bytes, gzip.compress]))
def test_pcap_is_read_back(written, order, ticks, pack):
    expected = [(time * 10**9 // ticks, data) for time, data in written]
    assert list(read(pack(pcap(written, 1, order, ticks)))) == expected


@given(
    st.lists(st.tuples(records, orders, st.sampled_from([3, 6, 9, 0x8A])), min_size=1, max_size=3)
)
def test_pcapng_is_read_back_over_several_sections(sections):
    content, expected = b"", []
    for written, order, resolution in sections:
        content += pcapng([(1, *each) for each in written], [(999, 6), (1, resolution)], order)
        ticks = 1024 if resolution == 0x8A else 10**resolution
        expected += [(time * 10**9 // ticks, data) for time, data in written]
    assert list(read(content)) == expected


@given(
    st.booleans(),
    st.integers(0, 300),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255))),
)
def test_damage_gives_a_clear_error_or_packets(newer, length, changes):
    frame = inbound(4, udp(9))
    content = bytearray(pcapng([(0, 1, frame)] * 2) if newer else pcap([(1, frame)] * 3))
    for at, value in changes:
        content[at % len(content)] = value
    try:
        assert all(len(packet.frame) <= 65535 + 14 for packet in read(bytes(content[:length])))
    except BadInput as error:
        assert str(error).startswith("cannot read test")


def test_real_captures_agree_with_tcpdump(replay, public_data):
    judge = replay(rules=[{"action": "drop", "src": "128.0.0.0/1", "proto": ["tcp", "udp"]}])
    wanted = "ip and src net 128.0.0.0/1 and (ip proto 6 or ip proto 17)"
    for _ in range(3):
        wanted = (
            f"(ip and src net 128.0.0.0/1 and (ip proto 6 or ip proto 17)) or (vlan and ({wanted}))"
        )
    paths = sorted(public_data.glob("packets/*/*.pcap*"))
    assert len(paths) > 10
    for path in paths:
        with path.open("rb") as file:
            verdicts = [judge.judge(packet) for packet in read_capture(file, path.name)]
        counts = [
            int(
                subprocess.check_output(
                    ["tcpdump", "--count", "-r", path, each], stderr=subprocess.DEVNULL
                ).split()[0]
            )
            for each in ("", wanted)
        ]
        assert [len(verdicts), sum(each.verdict == "drop" for each in verdicts)] == counts, path
