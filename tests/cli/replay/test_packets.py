"""ebph-replay packets."""

import json
import struct

import pytest
import yaml

from tests.support.harness import command
from tests.support.packets import THEM, US, inbound, outbound, pcap, pcapng, tcp, udp

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


@pytest.fixture
def run(tmp_path, filter_cache):
    (tmp_path / "var/cache").mkdir(parents=True)
    (tmp_path / "var/cache/ebpH").symlink_to(filter_cache)

    def replay(content, *flags, check=True, **section):
        (tmp_path / "capture").write_bytes(content)
        (tmp_path / "ebph.yaml").write_text(yaml.safe_dump({"firewall": section}))
        files = [tmp_path / "capture", "--config", tmp_path / "ebph.yaml"]
        return command("ebph-replay", "--root", tmp_path, "packets", *files, *flags, check=check)

    return replay


def lines_of(done):
    return list(map(json.loads, done.stdout.splitlines()))


def test_every_link_type_gets_the_same_verdicts(run):
    framings = {
        1: lambda frame: frame,
        101: lambda frame: frame[14:],
        113: lambda frame: bytes(14) + frame[12:],
        276: lambda frame: frame[12:14] + bytes(18) + frame[14:],
    }
    frames = [inbound(version, tcp(port)) for version in (4, 6) for port in (23, 80)]
    written = [(n, 0, wrap(frame)) for n, wrap in enumerate(framings.values()) for frame in frames]
    content = pcapng(written, [(link_type, 6) for link_type in framings])
    lines = lines_of(run(content, "--json", rules=[{"action": "drop", "dport": 23}]))
    assert [line.pop("n") for line in lines] == list(range(1, 17))
    dropped = {"verdict": "drop", "reason": "rule", "rule": 1}
    assert lines == [dropped, {"verdict": "pass", "reason": "policy"}] * 8


def test_the_hosts_traffic_and_the_captures_clock(run):
    question, answer = outbound(6, udp(53, 5555)), inbound(6, udp(5555, 53))
    seconds = [(0, answer), (1, question), (2, answer), (0, answer), (9999, answer)]
    content = pcap([((1_700_000_000 + at) * 10**6, frame) for at, frame in seconds])
    lines = lines_of(run(content, "--json", "--host", US[4], "--host", US[6], policy="drop"))
    assert [line["reason"] for line in lines] == ["policy", "outgoing", "reply", "reply", "policy"]
    assert "--host" in run(content, policy="drop").stderr


def test_a_short_snap_length_does_not_make_packets_malformed(run):
    frame = inbound(4, tcp(80))
    content = pcap([]) + struct.pack("<IIII", 0, 0, 48, len(frame)) + frame[:48]
    assert (
        lines_of(run(content, "--json", rules=[{"action": "drop", "dport": 23}]))[0]["verdict"]
        == "pass"
    )


def test_the_summary_and_what_is_left_behind(run, tmp_path):
    content = pcap([(0, inbound(4, udp(9)))] * 7 + [(0, inbound(6, udp(9)))] * 3 + [(0, b"")])
    output = run(content, block=[THEM[4]]).stdout
    assert output.splitlines()[1].split() == ["drop", "block_list", "-", "7", "63.6%"]
    assert output.endswith("7 of 11 packets would be dropped\n")
    assert {path.name for path in tmp_path.iterdir()} == {"capture", "ebph.yaml", "var"}


def test_a_capture_that_is_cut_short_gives_what_it_has(run):
    done = run(pcap([(0, inbound(4, udp(9)))] * 3)[:-5], "--json", check=False)
    assert (done.returncode, len(lines_of(done))) == (2, 2)
    assert "after packet 2: it is cut short" in done.stderr
    assert "link type 127" in run(pcap([(0, b"x")], 127), check=False).stderr
    assert "neither pcap nor pcapng" in run(b"hello, world", check=False).stderr
