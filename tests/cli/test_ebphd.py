"""ebphd in the foreground, and the starts that fail."""

import os
import subprocess

import pytest

from ebph.kernel.loader.pins import Pins
from tests.support.harness import PATIENCE, SCRIPTS, wait_for

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_failed_starts_name_the_cause_and_leave_nothing(own_daemon):
    daemon = own_daemon()
    for flags in (
        ["--follow", "4194303"],
        ["--cgroup", "/no/such"],
        [f"--follow={os.getpid()}", "--config", "/no"],
    ):
        failed = daemon.cli("ebphd", "start", *flags, check=False)
        assert (failed.returncode, flags[-1] in failed.stderr) == (2, True)
    assert not Pins(daemon.paths).exist()
    failed = daemon.cli("ebph-ps", check=False)
    assert (failed.returncode, "ebphd start" in failed.stderr) == (1, True)


def test_nodaemon_logs_to_stderr_and_cleans_up(own_daemon, spawn):
    daemon = own_daemon()
    flags = ["--root", daemon.paths.root, "--follow", os.getpid(), "--nodaemon"]
    process = spawn(SCRIPTS / "ebphd", *flags, stderr=subprocess.STDOUT)
    wait_for(lambda: b"started" in process.stdout.readline())
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert not daemon.paths.socket.exists()
    assert not daemon.paths.bpffs.exists()
