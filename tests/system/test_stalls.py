"""Mounts that hang, and disks that are frozen, full or read-only."""

import contextlib
import errno
import os
import signal
import subprocess
import time

import pytest

from benchmarks.noise import kinds
from ebph.client import RequestError
from ebph.daemon import instance
from tests.support.harness import PATIENCE, UNUSED_CALLS, is_stopped, wait_for
from tests.support.jails import append

pytestmark = pytest.mark.host_only
A, B = UNUSED_CALLS[:2]
CALM = f"repeat 140 {{ {A} }}"
HOLDS = {"delay_factor": 100000, "max_delay": "1s", "max_hold": "1s"}


def stalls(daemon):
    return [each["source"] for each in daemon.status()["stalls"]]


def test_a_hung_mount_stalls_only_the_checks_of_its_own_files(scene, new_program):
    daemon, program = scene.daemon, new_program()
    daemon.train(program, CALM)
    daemon.set("response.deny_exec_lfc", 1)
    (local := scene.folder / "job").write_text("#!/bin/sh\n:\n")
    local.chmod(0o755)
    subprocess.run([local], check=True)
    daemon.normalize(exe=local)
    with kinds.hung_script(scene):
        assert wait_for(lambda: stalls(daemon)) == [f"the mount at {scene.folder}/scripts"]
        wait_for(lambda: "scripts does not answer" in daemon.admin("status").stderr)
        assert program.run(CALM, B, "exec", program) in (errno.EPERM, -signal.SIGKILL)
        local.write_text("#!/bin/sh\nexit\n")
        subprocess.run([local], check=True)
        assert daemon.event("replaced", exe=local)["severity"] == "high"
        # Its script is not taken for gone.
        assert daemon.prune() == []
        assert daemon.save()
        daemon.stop()


def test_a_check_that_had_to_wait_is_made_up(scene):
    daemon, script = scene.daemon, scene.folder / "scripts/job"
    with kinds.mounted(script.parent) as server:
        script.write_text("#!/bin/sh\n:\n")
        script.chmod(0o755)
        subprocess.run([script], check=True)
        wait_for(lambda: len(daemon.export_profile(exe=script)["profile"]["files"]) > 1)
        daemon.normalize(exe=script)
        script.write_text("#!/bin/sh\n: changed\n")
        subprocess.run([script], check=True)
        with kinds.stopped(server):
            wait_for(lambda: stalls(daemon) or daemon.events("replaced"))
        assert daemon.event("replaced", exe=script)["kind"] == "script"
        wait_for(lambda: not stalls(daemon))


@contextlib.contextmanager
def writing_beside_hung_code(daemon, actor):
    """The actor writes beside code on a mount, which hangs before the daemon hears of it."""
    with kinds.mounted(actor.home / "app") as server:
        actor.file("app/shop.py")
        actor.start().serve().normalize()
        with contextlib.ExitStack() as hang:
            with daemon.paused():
                actor.do("write", "app/payload")
                hang.enter_context(kinds.stopped(server))
            wait_for(lambda: stalls(daemon))
            yield hang


def test_a_write_beside_code_is_high_though_its_folder_is_slow(scene, new_actor):
    with writing_beside_hung_code(scene.daemon, actor := new_actor(scene.daemon)) as hang:
        hang.close()
        event = scene.daemon.event("new_access", service=actor.name, action="write")
        assert (event["severity"], event["danger"]) == ("high", "code")


def test_a_write_in_a_folder_that_never_answers_is_reported_and_not_learned(scene, new_actor):
    with writing_beside_hung_code(scene.daemon, actor := new_actor(scene.daemon)) as hang:
        event = scene.daemon.event("new_access", service=actor.name, action="write")
        assert event["severity"] == "low"
        assert "its folder did not answer" in event["why"]
        hang.close()
        wait_for(lambda: not stalls(scene.daemon))
        assert actor.alarm("write", "app/another")["danger"] == "code"


def test_a_process_that_is_stuck_in_its_exec_holds_up_nothing(scene, program):
    """It closes a file on the mount, with a lock held that reading its status needs."""
    daemon, (reading, writing) = scene.daemon, os.pipe()
    with kinds.mounted(scene.folder / "own") as server:

        def get_stuck():
            os.open(scene.folder / "own/file", os.O_CREAT | os.O_WRONLY)
            os.write(writing, b".")
            signal.sigwait({signal.SIGUSR1})
            os.execv(program, [str(program)])

        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        with kinds.in_child(get_stuck, user=0) as pid:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
            os.read(reading, 1)
            with kinds.stopped(server):
                os.kill(pid, signal.SIGUSR1)
                wait_for(lambda: "fuse" in open(f"/proc/{pid}/stack").read())  # noqa: SIM115
                daemon.off()
                daemon.on()
                append(scene.log("quiet"), b"bad 192.0.2.7\n")
                assert daemon.event("ban", jail="quiet")
                assert daemon.block("192.0.2.8")


def test_a_hung_log_stops_only_its_own_jail(scene):
    daemon = scene.daemon

    def states():
        return {each["name"]: (each["state"], each["problem"]) for each in daemon.jails()}

    with kinds.mounted(scene.log("mounted").parent) as server:
        append(scene.log("mounted"), b"bad 192.0.2.5\n")
        daemon.event("ban", address="192.0.2.5")
        with kinds.stopped(server):
            wait_for(lambda: states()["mounted"][0] == "waiting")
            assert "does not answer" in states()["mounted"][1]
            append(scene.log("quiet"), b"bad 192.0.2.6\n")
            daemon.event("ban", address="192.0.2.6")
            assert states()["quiet"] == ("running", None)
            append(scene.folder / "mounted.behind/server.log", b"bad 192.0.2.7\n")
        daemon.event("ban", address="192.0.2.7")
        wait_for(lambda: states()["mounted"] == ("running", None))
        with kinds.stopped(server):
            wait_for(lambda: states()["mounted"][0] == "waiting")
            daemon.restart_cold()
            append(scene.log("quiet"), b"bad 192.0.2.8\n")
            daemon.event("ban", address="192.0.2.8")
        wait_for(lambda: states()["mounted"] == ("running", None))
    assert len(daemon.events("ban", jail="mounted")) == 2


@pytest.fixture
def on_disk(own_daemon, tmp_path):
    """A daemon, not yet started, with its logs and its state on one filesystem of their own."""
    daemon = own_daemon()
    daemon.disk = daemon.paths.root / "var"
    cache = daemon.paths.cache.readlink()
    with kinds.on_own_disk(daemon.disk, tmp_path / "disk", "-N", "64"):
        daemon.paths.cache.parent.mkdir()
        daemon.paths.cache.symlink_to(cache)
        daemon.write_config(response=HOLDS, profiles={"anomaly_limit": "never"})
        yield daemon
        daemon.close()
        daemon.cli("ebphd", "stop", "--nosave")


def test_holds_end_and_events_wait_while_the_disk_is_frozen(on_disk, program):
    daemon = on_disk.start()
    daemon.train(program, CALM)
    with kinds.frozen(daemon.disk):
        for _ in range(4):  # for longer than a lease
            process = program.start(CALM, B, CALM)
            wait_for(lambda: is_stopped(process.pid))  # noqa: B023
            assert process.wait(PATIENCE) == 0
        assert f"the log in {daemon.paths.log.parent}" in stalls(daemon)
        (alert,) = wait_for(lambda: [e for e in daemon.alerts() if e["pid"] == process.pid][:1])
        assert daemon.explain(alert["id"])["anomalies"]
        for command in (daemon.save, lambda: daemon.block("192.0.2.7")):
            with pytest.raises(RequestError, match="does not answer"):
                command()
        assert daemon.events("anomaly") == []
    assert daemon.event("anomaly", id=alert["id"])
    wait_for(lambda: not stalls(daemon))
    assert daemon.block("192.0.2.7") and daemon.status()["lost_log_lines"] == 0


def test_stop_ends_while_the_disk_is_frozen_and_nothing_is_lost(on_disk, new_program):
    daemon, program, unsaved = on_disk.start(), new_program(), new_program()
    daemon.train(program, CALM)
    with kinds.frozen(daemon.disk):
        unsaved.run(A)
        process = program.start(CALM, B, CALM)
        wait_for(lambda: daemon.alerts())
        daemon.close()
        failed = daemon.cli("ebphd", "stop", check=False)
        assert (failed.returncode, instance.holder(daemon.paths)) == (1, None)
        assert "does not answer" in failed.stderr
        assert process.wait(PATIENCE) == 0
    daemon.start()
    assert daemon.profile(unsaved)["runs"] == 1
    assert daemon.event("anomaly", pid=process.pid)


def test_stop_succeeds_while_only_the_log_is_frozen(own_daemon, tmp_path, program):
    daemon = own_daemon()
    with kinds.on_own_disk(daemon.paths.log.parent, tmp_path / "disk"):
        daemon.start()
        with kinds.frozen(daemon.paths.log.parent):
            program.run(A)
            daemon.restart_cold()
            assert daemon.profile(program)["runs"] == 1
            daemon.stop()


def test_a_crash_while_the_log_is_frozen_hides_no_access(own_daemon, tmp_path, new_actor):
    daemon = own_daemon()
    with kinds.on_own_disk(daemon.paths.log.parent, tmp_path / "disk"):
        shop = new_actor(daemon.start()).start().serve()
        shop.do("read", shop.file("www/index.html")).normalize()
        page = str(shop.file("www/blog/first.html"))
        with kinds.frozen(daemon.paths.log.parent):
            shop.do("read", page)
            wait_for(lambda: [each for each in daemon.alerts() if each.get("target") == page])
            time.sleep(0.5)  # The footprint has learned it, and its live copy is due.
            os.kill(daemon.pid, signal.SIGKILL)
        wait_for(lambda: daemon.pid is None)
        daemon.close()
        assert daemon.start().event("new_access", target=page)["severity"] == "low"
        daemon.stop()


def use_up_inodes(folder):
    with pytest.raises(OSError, match="No space"):
        for number in range(1000):
            (folder / str(number)).touch()


def remount_read_only(folder):
    subprocess.run(["mount", "-o", "remount,ro", folder], check=True)


@pytest.mark.parametrize("spoil", [remount_read_only, use_up_inodes])
def test_it_protects_and_warns_on_a_disk_that_takes_nothing(on_disk, program, spoil):
    daemon, state = on_disk, on_disk.paths.state
    daemon.write_config(
        response={"deny_exec_lfc": 1}, jails={"j": {"filter": "sshd", "syslog": True}}
    )
    for folder in ("profiles", "footprints"):
        (state / folder).mkdir(parents=True)
    damaged = ["profiles/0a.json", "profiles/0b.new", "footprints/0a.json"]
    for name in (*damaged, "lists.sqlite", "jails.sqlite", "incidents.sqlite"):
        (state / name).write_text("damaged" * 100)
    spoil(daemon.disk)
    daemon.start()
    daemon.train(program, CALM)
    assert program.run(CALM, B, "exec", program) in (errno.EPERM, -signal.SIGKILL)
    wait_for(lambda: [each for each in daemon.alerts() if each["type"] == "exec_refused"])
    assert f"cannot write {daemon.paths.events}" in daemon.admin("status").stderr
    assert daemon.status()["lost_log_lines"] > 0


def test_modes_never_depend_on_the_umask(own_daemon, program):
    def modes_under(umask):
        daemon = own_daemon()
        daemon.write_config(jails={"j": {"filter": "sshd", "syslog": True, "reports": True}})
        daemon.start(umask=umask).train(program, CALM)
        program.run(*UNUSED_CALLS[:30])
        daemon.event("anomaly")
        daemon.block("192.0.2.7")
        daemon.call("reload", confirm_within="1h")
        made = (daemon.paths.root / each for each in ("run", "var/lib", "var/log"))
        paths = (path for top in made for path in (top, *top.rglob("*")))
        root = daemon.paths.root
        kept = (each for each in paths if not each.name.startswith(("incidents", "jails")))
        return {str(each.relative_to(root)): each.stat().st_mode for each in kept}

    lax, strict = modes_under(0), modes_under(0o077)
    assert lax == strict and "run/ebphd.arguments" in lax
    assert [name for name, mode in lax.items() if mode & 0o002 and "ebph-bpf" not in name] == []
