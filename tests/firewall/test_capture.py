"""ebph-admin capture on a live filter, read back by tcpdump and by our own reader."""

import io
import json
import re
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph.firewall.pcapng import Pcapng
from ebph.replay.captures import read_capture
from tests.support.floods import forged
from tests.support.harness import PATIENCE, SCRIPTS, wait_for
from tests.support.network import FAR, HOST, PEER
from tests.support.packets import udp


@pytest.fixture
def capture(wall):
    running = []

    def start(*flags):
        invocation = [SCRIPTS / "ebph-admin", "--root", wall.daemon.paths.root, "capture"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        running.append(subprocess.Popen([*invocation, *map(str, flags)], **pipes))
        assert running[-1].stderr.readline() == b"Capturing on wan0\n"
        return running[-1]

    yield start
    for process in running:
        with process:
            process.kill()


def finish(process, stop=True):
    if stop:
        process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return output, errors.decode()


def by_tcpdump(content):
    done = subprocess.run(["tcpdump", "-ntr", "-"], input=content, capture_output=True, check=True)
    return done.stdout.decode().splitlines()


def comments(content):
    return re.findall(r"(?:drop|pass) [a-z_]+(?: (?:sid:)?\d+)?", content.decode("latin-1"))


def frames_in(content):
    return list(read_capture(io.BufferedReader(io.BytesIO(content)), "capture"))


def test_tcpdump_reads_what_was_dropped_and_each_packet_has_its_reason(wall, capture, tmp_path):
    (tmp_path / "a.rules").write_text('drop udp any any -> any 7003 (content:"knock"; sid:77;)')
    wall.configure(
        block=[FAR[4]],
        rules=[{"action": "pass", "dport": 7001}, {"action": "drop", "dport": 7002}],
        signatures={"files": [tmp_path / "a.rules"]},
    )
    process = capture("--count", 3, "-w", tmp_path / "out.pcapng", "--json")
    fates = [wall.reaches(*each) for each in [(PEER[4], 7001), (PEER[4], 7002), (PEER[4], 7003)]]
    assert [*fates, wall.reaches(FAR[4], 7004)] == [True, False, False, False]
    assert json.loads(finish(process, stop=False)[0]) == {"captured": 3, "skipped": 0, "lost": 0}
    content = (tmp_path / "out.pcapng").read_bytes()
    assert [line.partition(" > ")[2].split(": ")[0] for line in by_tcpdump(content)] == [
        *(f"{HOST[4]}.7002", f"{HOST[4]}.7003", f"{HOST[4]}.7004")
    ]
    assert comments(content) == ["drop rule 2", "drop signature sid:77", "drop block_list"]
    assert (tmp_path / "out.pcapng").stat().st_mode & 0o777 == 0o600


@pytest.mark.host_only
def test_passed_packets_go_to_a_pipe_through_a_reload(wall, capture):
    process = capture("--passed", "--reason", "rule", "-i", "wan0", "-s", 50)
    wall.configure(rules=[{"action": "pass", "dport": 9}, {"action": "drop", "dport": 8}])
    frames = [*forged(wall, udp(9, data=b"x" * 900), count=2), *forged(wall, udp(8), count=1)]
    before = wall.dropped()
    wall.peer.send_frames("wan0", *frames)
    wait_for(lambda: wall.dropped() > before)
    content, summary = finish(process)
    assert [each.frame for each in frames_in(content)] == [
        f[:50].ljust(942, b"\0") for f in frames[:2]
    ]
    assert (comments(content), len(by_tcpdump(content))) == (["pass rule 1"] * 2, 2)
    assert summary.startswith("2 packets captured, 0 skipped")


@pytest.mark.host_only
@pytest.mark.parametrize("rate, missing", [(100, "skipped"), (10**7, "lost")])
def test_under_load_every_packet_is_written_or_counted(wall, capture, tmp_path, rate, missing):
    wall.configure(block=["240.0.0.0/8"], rules=[{"action": "drop", "dport": 8}])
    process = capture("--rate", rate, "-w", tmp_path / "out", "--json")
    flood, before = forged(wall, udp(9, data=bytes(1400)), count=100), wall.dropped()
    process.send_signal(signal.SIGSTOP)
    for _ in range(150):
        wall.peer.send_frames("wan0", *flood)
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: (tmp_path / "out").stat().st_size > 10_000)
    assert not wall.reaches(PEER[4], 8)
    counts = json.loads(finish(process)[0])
    assert sum(counts.values()) == wall.dropped() - before and counts[missing] > 0
    assert comments((tmp_path / "out").read_bytes())[-1] == "drop rule 1"


@pytest.mark.host_only
def test_there_is_one_at_a_time_and_one_that_is_killed_leaves_nothing(wall, capture, tmp_path):
    wall.configure(block=[FAR[4]])
    first, refused = capture(), {"check": False}
    for flags, problem in (
        ((), "another capture is running"),
        (("--reason", "bans"), "no such packet has the reason 'bans'"),
        (("--passed", "--reason", "ban"), "no such packet has the reason 'ban'"),
        (("-i", "lo"), "lo is not filtered"),
        (("-i", "wan0", "-i", "lo"), "give one --interface"),
        (("--rate", 0), "--rate must be from 1"),
    ):
        assert (
            problem in wall.daemon.admin("capture", "-w", tmp_path / "a", *flags, **refused).stderr
        )
    assert not (tmp_path / "a").exists()
    first.kill()
    first.wait()
    assert not wall.reaches(FAR[4])
    assert finish(capture("--for", "100ms"), stop=False)[1].startswith(
        "0 packets captured, 0 skipped"
    )
    assert (
        "/dev/full is cut short"
        in wall.daemon.admin("capture", "-w", "/dev/full", **refused).stderr
    )
    last = capture()
    wall.configure(interfaces=[])
    assert last.wait(PATIENCE) == 1 and b"the firewall is off" in last.stderr.read()
    assert by_tcpdump(last.stdout.read()) == []


@pytest.mark.host_only
@given(st.lists(st.tuples(st.text(max_size=15), st.integers(0, 2**62), st.binary(), st.text())))
def test_any_frames_read_back(packets):
    writer = Pcapng(9999)
    content = writer.start(["a"])
    for name, time, data, comment in packets:
        content += writer.packet(name, len(name) % 2, time, b"E" + data, len(data) + 1, comment)
    links = (bytes(12) + b"\x08\x00", b"")
    assert frames_in(content + writer.end(0, 1, "end")) == [
        (time, links[len(name) % 2] + b"E" + data) for name, time, data, _ in packets
    ]
