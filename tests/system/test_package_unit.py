"""The unit of the package in dist/, under a real systemd and in a fleet."""

import shutil
import subprocess
from pathlib import Path

import pytest

from ebph._paths import Paths
from ebph.client import Client
from tests.support.harness import PATIENCE, REPOSITORY, wait_for
from tests.support.lan import SERVER_PROGRAMS

pytestmark = pytest.mark.systemd
PATHS, PINS = Paths("/"), Path("/sys/fs/bpf/ebph")
FLEET = "fleet: {servers: [tls://127.0.0.1], credentials: /var/lib/ebpH-fleet/hosts/one.creds}\n"


def run(*command):
    subprocess.run(command, check=True)


def test_an_upgrade_leaves_no_gap_and_removing_stops_it(workshop, program, spawn):
    package = max(REPOSITORY.glob("dist/ebph_*.deb"))
    run("dpkg", "--install", package)
    shutil.copytree(workshop, PATHS.cache)
    run("/usr/bin/ebph-admin", "fleet", "init", "--host", "one")
    (configuration,) = Path("/var/lib/ebpH-fleet").glob("servers/*/nats-server.conf")
    run("ip", "link", "set", "lo", "up")
    spawn(SERVER_PROGRAMS["debian12"], "-c", configuration, "-l", "/run/t/nats.log")
    PATHS.config.write_text(FLEET)
    run("systemctl", "enable", "--now", "ebphd")
    with Client("/", timeout=PATIENCE) as client:
        wait_for(lambda: client.status()["fleet"]["server"], "the fleet")
        assert [each["name"] for each in client.fleet_hosts()] == ["one"]
        program.run()
        client.normalize(exe=program)
        pid, hook = client.status()["pid"], next(PINS.glob("links-*/on_call")).stat().st_ino

        run("dpkg", "--install", package)
        assert client.status()["pid"] != pid
        assert next(PINS.glob("links-*/on_call")).stat().st_ino == hook
        assert client.inspect(exe=program)["status"] == "normal"
        key = client.inspect(exe=program)["key"]

    run("dpkg", "--purge", "ebph")
    assert not (PINS.exists() or PATHS.socket.exists() or Path("/usr/lib/ebph").exists())
    assert list(PATHS.state.glob(f"profiles/*{key}*"))
    assert PATHS.config.read_text() == FLEET
    assert "Traceback" not in PATHS.log.read_text()
