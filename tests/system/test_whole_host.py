"""The daemon with no scope. These run only in a guest."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import PATIENCE, SCRIPTS, UNUSED_CALLS, Daemon, is_stopped, wait_for

pytestmark = pytest.mark.guest
A, B = UNUSED_CALLS[:2]
HARSH = {"delay_factor": 100000, "max_delay": "1h", "max_hold": "1h", "deny_exec_lfc": 1}


@pytest.fixture(scope="module")
def module_daemon(tmp_path_factory, workshop):
    daemon = Daemon(tmp_path_factory.mktemp("root"), workshop).start_on_whole_host()
    yield daemon
    daemon.stop()


def make_everything_anomalous(daemon, profiles):
    for profile in profiles:
        daemon.reset(key=profile["key"])
        daemon.normalize(key=profile["key"])


def test_every_process_is_adopted_but_kernel_threads_and_the_daemon(ebph):
    pids = {row["pid"] for row in ebph.processes()}
    assert {1, os.getppid()} <= pids
    assert not {2, ebph.pid} & pids
    assert ebph.status()["scope"] == "the whole host"


def test_pid_1_is_never_stopped(ebph):
    ebph.configure(response=HARSH)
    make_everything_anomalous(ebph, [ebph.inspect(pid=1)])

    def reaps_orphans_anomalously():
        subprocess.run(["setsid", "--fork", "true"], check=True)
        return ebph.events("anomaly", pid=1)

    wait_for(reaps_orphans_anomalously)
    assert not is_stopped(1)
    assert not ebph.events("delay", pid=1)
    ebph.tolerize(pid=1)


@pytest.fixture
def ssh(tmp_path, spawn):
    """Runs a command as root, through a real sshd on the guest's loopback."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    Path("/run/sshd").mkdir(exist_ok=True)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:2222\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nUsePAM yes\nLoginGraceTime 0\n"
    )
    server = spawn("/usr/sbin/sshd", "-Def", tmp_path / "sshd_config", stderr=subprocess.STDOUT)
    wait_for(lambda: b"listening" in server.stdout.readline())
    options = ["-F", "none", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    client = ["ssh", *options, "-i", tmp_path / "user", "-p", "2222", "root@127.0.0.1"]
    return lambda line: subprocess.run(
        [*client, line], stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE * 2
    )


def test_an_administrator_can_always_log_in_and_tolerize(ebph, program, ssh):
    program.run(A)
    assert ssh("id; sudo true").returncode == 0
    # The client stands for the administrator's own machine.
    spared = [{"exe": shutil.which("ssh"), "mode": "ignore"}]
    ebph.configure(programs=spared)
    already_running = {ebph.inspect(pid=pid)["key"] for pid in (1, os.getppid())}
    everything = [row for row in ebph.profiles() if row["key"] not in already_running]
    assert {"sshd", "sudo", "id"} <= {row["comm"] for row in everything}
    make_everything_anomalous(ebph, everything)
    ebph.configure(programs=spared, response=HARSH)
    process = program.start(B)
    wait_for(lambda: is_stopped(process.pid))

    tolerize = f"{SCRIPTS}/ebph-admin --root {ebph.paths.root} tolerize --pid {process.pid}"
    login = ssh(f"id; sudo {tolerize}")
    assert login.returncode == 0, login.stderr
    assert process.wait(PATIENCE) == 0
    assert {"sshd", "sudo", "id"} <= {event["comm"] for event in ebph.events("anomaly")}
    assert {event["pid"] for event in ebph.events("delay")} == {process.pid}


def test_the_freezer_of_a_suspend_causes_no_anomaly(ebph, program):
    """The kernel's own rehearsal: it freezes every process, and leaves the devices alone."""
    ebph.train(program, "pause", A)
    process = program.start("pause", A).paused()
    Path("/sys/power/pm_test").write_text("freezer")
    Path("/sys/power/state").write_text("freeze")
    assert process.go_on().wait(PATIENCE) == 0
    assert ebph.profile(program)["anomalies"] == 0
