"""Passing events on to journald and syslog. Every receiver is the test's own."""

import json
import socket
import subprocess

import pytest

from tests.support.alerts import make_noise
from tests.support.harness import PATIENCE, wait_for
from tests.support.journald import start_journald

pytestmark = pytest.mark.host_only


def test_a_real_journald_stores_the_fields(ebph, alarm, spawn, tmp_path):
    start_journald(spawn, ebph.paths.root / "run/systemd", tmp_path)
    ebph.configure(log={"forward": "journald"})
    alert = alarm()

    def stored():
        query = ["journalctl", "-D", tmp_path / "journal", "-o", "json", f"EBPH_ID={alert['id']}"]
        return subprocess.run(query, capture_output=True, text=True).stdout

    entry = json.loads(wait_for(stored))
    assert (entry["PRIORITY"], entry["SYSLOG_IDENTIFIER"]) == ("3", "ebphd")
    assert (entry["EBPH_TYPE"], entry["EBPH_SCORE"]) == ("anomaly", str(alert["score"]))
    assert json.loads(entry["EBPH_SEQUENCE"]) == alert["sequence"]
    assert entry["EBPH_EXE"].endswith("a\\nPRIORITY=0\\n`<!here>\\x1b")


def test_syslog_gets_json_and_a_dead_one_holds_nothing_up(ebph, alarm):
    path = ebph.paths.root / "dev/log"
    path.parent.mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(path))
        receiver.settimeout(PATIENCE)
        ebph.configure(log={"forward": "syslog"})
        alert = alarm()
        while b'"type": "anomaly"' not in (line := receiver.recv(65536)):
            pass
        head, _, body = line.partition(b"@cee:")
        assert head == b"<27>ebphd[%d]: " % ebph.pid
        assert json.loads(body) == {name: alert[name] for name in alert if name != "pairs"}
        make_noise(ebph, 1700)
        assert ebph.status()["lost_forwards"] > 0
    assert alarm()
    wait_for(lambda: "Cannot pass events" in ebph.paths.log.read_text())
