"""A running daemon of the latest release is replaced by this build, with `restart`."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.profiles.test_applets import LOADER, link_applets
from tests.profiles.test_roots import copies_of_a_root
from tests.support.floods import flooding, forged
from tests.support.harness import NO_HISTORY, REPOSITORY, UNUSED_CALLS, pairs_in, wait_for, words
from tests.support.jails import append, fail
from tests.support.network import FAR, PEER, carries
from tests.support.packets import udp
from tests.support.reference import pairs_of

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
LATEST_RELEASE = "ddc05e4"
A, B, C = UNUSED_CALLS[:3]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """An environment in which the commands run the release's code."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", LATEST_RELEASE], cwd=REPOSITORY, capture_output=True
    )
    if archive.returncode:
        pytest.skip(NO_HISTORY)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*pip, source], check=True)
    return os.environ | {"PYTHONPATH": str(target)}


def runs_from(daemon, environment):
    with open(f"/proc/{daemon.pid}/maps") as maps:
        return environment["PYTHONPATH"] in maps.read()


def test_training_and_every_threads_window_go_on(released, own_daemon, program, tmp_path):
    daemon = own_daemon()
    daemon.paths.cache.unlink()  # The two builds would overwrite each other's shared cache.
    process = program.start("pause", A, "pause", B, "pause", C, "pause").paused()
    # Nothing is saved, so whatever the new daemon knows it has found in the kernel.
    daemon.start("--follow", process.pid, "--nosave", env=released)
    assert runs_from(daemon, released)
    process.go_on().paused()
    calls = daemon.status()["calls"]
    daemon.cli("ebphd", "restart")
    assert not runs_from(daemon, released)
    assert daemon.status()["calls"] == calls > 0
    process.go_on().paused().go_on().paused()
    expected = pairs_of([A, "write", "read", B, "write", "read", C, "write", "read"])
    assert pairs_in(daemon.profile(program)) == expected
    assert daemon.events("warning") == []


def test_an_alert_made_between_the_two_daemons_is_reported(released, own_daemon, program):
    daemon = own_daemon()
    daemon.paths.cache.unlink()
    daemon.start(env=released).train(program, A, "pause", A)
    process = program.start(A, "pause", B, C, "pause").paused()
    daemon.call("stop", restarting=True)
    wait_for(lambda: daemon.pid is None, "the old daemon's end")
    process.go_on().paused()
    daemon.cli("ebphd", "restart")
    alert = daemon.event("anomaly", pid=process.pid)
    assert [alert["sequence"][place] for place in alert["unexpected"]][:2] == [B, C]
    assert alert["parents"][0]["pid"] == os.getpid()


def test_profiles_that_are_now_told_apart_keep_their_keys_and_training(
    released, own_daemon, new_program, tmp_path, mount, build
):
    def fill(root):
        root.mkdir()
        shutil.copy(build("caller"), root / "interpreter")
        (root / "job").write_text(f"#!/interpreter {words(A)[0]}\n")
        (root / "job").chmod(0o755)

    def run_all():
        parent.run("fork { exec", true, "} fork { exec", LOADER, loaded, A, "}")
        subprocess.run(["chroot", root, "/job"], capture_output=True)

    daemon, parent, loaded = own_daemon(), new_program(), new_program(kind="dynamic_caller")
    busybox, true, echo = link_applets(tmp_path, "busybox", "true", "echo")
    root, _ = copies_of_a_root("btrfs", tmp_path, mount, fill)
    daemon.paths.cache.unlink()
    daemon.start(env=released)
    run_all()
    ours = {str(parent), str(busybox), LOADER, "/job"}
    keys = {row["exe"]: row["key"] for row in daemon.profiles() if row["exe"] in ours}
    for key in keys.values():
        daemon.normalize(key=key)
    daemon.restart_cold()
    run_all()
    wait_for(lambda: {daemon.profile(each)["status"] for each in (true, loaded)} == {"normal"})
    run_all()
    assert sorted((row["exe"], row["key"]) for row in daemon.profiles() if row["exe"] in ours) == (
        sorted(keys.items())
    )
    assert (len(keys), daemon.events(severity="high")) == (4, [])

    shutil.copy(busybox, tmp_path / "other")
    (tmp_path / "other").replace(busybox)
    subprocess.run([echo], capture_output=True)
    assert daemon.event("replaced", exe=f"{busybox}/echo")["severity"] == "high"


def test_lists_bans_flows_offenders_and_counters_stay(released, site, tmp_path):
    daemon, log = site.daemon, tmp_path / "auth.log"
    daemon.paths.cache.unlink()
    log.touch()
    site.write_config(
        policy="drop",
        rules=[{"action": "pass", "proto": "udp"}],
        flood={"enabled": True, "source_limit": 200, "gray_time_low": "1h", "gray_time_high": "1h"},
        jails={"ssh": {"filter": "sshd", "file": log, "maxretry": 2}},
    )
    site.ebphd("start", env=released)
    daemon.block("192.0.2.7", duration="1h", reason="kept")
    append(log, fail(FAR[4]), fail(FAR[4]), fail("192.0.2.8"))
    daemon.event("ban", address=FAR[4])
    assert not site.reaches(FAR[4])
    with flooding(site, forged(site, udp(5000, 7), source="192.0.2.9", count=1)):
        wait_for(lambda: daemon.why("192.0.2.9")["entries"], "a gray source")
    ours, theirs = site.connect(4, outward=True)

    def standing():
        entries = [(row["list"], row["address"], row["reason"]) for row in daemon.lists()]
        return entries, daemon.jails()[0]["dropped"], site.status()["dropped"]["ban"]

    before = standing()
    site.ebphd("restart")
    assert standing() == before
    assert (len(before[0]), *before[1:]) == (3, 1, 1)
    assert carries(theirs, ours)  # Under policy drop, only a remembered flow lets this in.
    assert not site.reaches(FAR[4])
    assert site.reaches(PEER[4])
    append(log, fail("192.0.2.8"))
    assert daemon.event("ban", address="192.0.2.8")["failures"] == 2
