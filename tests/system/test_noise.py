"""One program, user or jail takes all that it can get, and the others do not notice."""

import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.callers import copy_of
from benchmarks.noise import kinds
from ebph.kernel.loader.layout import const
from ebph.kernel.loader.pins import Pins
from ebph.kernel.monitor.tables import Tables
from tests.support.harness import REPOSITORY, UNUSED_CALLS, wait_for
from tests.support.jails import append

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
A = UNUSED_CALLS[0]
CALM = f"repeat 140 {{ {A} }}"
CLONE_NEWUSER = 0x10000000
ODD = UNUSED_CALLS[1:21]


def crowder(daemon, resource):
    def named():
        return [each for each in daemon.status()["crowding"] if each["resource"] == resource]

    return wait_for(named, f"someone to be named for the {resource}")[0]


def size_of(daemon, table):
    tables = Tables(Pins(daemon.paths).folder)
    try:
        return sum(1 for _ in getattr(tables, table).keys())  # noqa: SIM118
    finally:
        tables.close()


def finish(pid):
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


def test_all_kinds_at_once_lose_no_alert_of_another_program(workshop):
    command = [sys.executable, "-m", "benchmarks.noise", "all", "--alerts=12", "--cache", workshop]
    outcome = json.loads(subprocess.check_output(command, cwd=REPOSITORY))
    assert (outcome["written"], outcome["first_is_explained"]) == (12, True)
    assert {"ring", "log", "worker"} <= set(outcome["crowding"])
    assert outcome["stalls"] >= 2


def test_a_fork_loop_fills_neither_the_ring_nor_the_history(scene, program):
    daemon = scene.daemon
    daemon.train(program, CALM)
    with kinds.forks(scene):
        named = crowder(daemon, "ring")
        # Not even while the daemon reads nothing.
        with daemon.paused():
            processes = [program.start(CALM, *ODD) for _ in range(10) if not time.sleep(0.2)]
        first, *_ = [daemon.event("anomaly", pid=each.pid) for each in processes]
        wait_for(lambda: len(daemon.events("anomaly", uid=kinds.NOBODY)) > 400)
    assert (named["source"].rpartition("/")[2], named["uid"]) == ("forker", kinds.NOBODY)
    assert (first["count"], first["pairs_complete"]) == (len(ODD) + 1, True)
    assert first in daemon.alerts()
    assert daemon.event("crowded", resource="ring")["count"] <= daemon.status()["lost_events"]
    assert "forker of uid 65534 went over its share" in daemon.admin("status").stderr


def test_a_programs_own_noise_does_not_hide_the_new_program_that_it_runs(scene, new_program):
    daemon, service, payload = scene.daemon, new_program(), new_program()
    daemon.train(service, f"repeat 20 {{ fork {{ {A} }} }}")
    service.run("repeat 3000 { fork {", *ODD, "} } fork { exec", payload, "}")
    assert daemon.event("new_executable", parent_exe=str(service))["exe"] == str(payload)
    assert daemon.status()["lost_events"]


def test_the_uids_of_a_user_namespace_have_one_share_of_the_log(scene):
    program = copy_of(scene.caller, scene.home("spaces") / "own")
    (reading, mapped), (unshared, writing) = os.pipe(), os.pipe()

    def replace_as_many():
        os.write(writing, b"%d" % ctypes.CDLL(None).unshare(CLONE_NEWUSER))
        os.read(reading, 1)
        for uid in range(1, 40):
            os.utime(program)
            subprocess.run([program], user=uid, check=True)

    program.chmod(0o777)
    with kinds.in_child(replace_as_many) as child:
        if os.read(unshared, 2) != b"0":
            pytest.skip("users may not make namespaces here")
        Path(f"/proc/{child}/uid_map").write_text("0 100000 100")
        os.write(mapped, b".")
        finish(child)
    assert crowder(scene.daemon, "log")["uid"] == kinds.NOBODY
    assert len(scene.daemon.events("replaced")) == 10


def test_replacements_are_summed_up(scene):
    with kinds.replacements(scene):
        named = crowder(scene.daemon, "log")
    assert (named["source"].rpartition("/")[2], named["uid"]) == ("own", kinds.NOBODY)
    assert len(scene.daemon.events("replaced")) == 10


def test_high_alerts_outlast_the_rotation_of_every_log(scene, program):
    daemon = scene.daemon
    daemon.train(program, CALM)
    # The second is a repeat, which its incident does not keep.
    high = [daemon.event("anomaly", pid=program.start(CALM, *ODD).pid) for _ in range(2)]
    assert [each["severity"] for each in high] == ["high", "high"]
    daemon.stop()
    daemon.paths.events.unlink()
    daemon.start()
    assert [daemon.explain(each["id"])["event"] for each in high] == high
    shown = daemon.admin("logs", "--severity", "high", "--json").stdout.splitlines()
    assert list(map(json.loads, shown)) == high


@pytest.mark.parametrize("user", [kinds.NOBODY, 0], ids=["a user", "root"])
def test_stale_names_go_and_new_programs_are_watched(scene, new_program, user):
    daemon = scene.daemon
    with kinds.links(scene, rounds=1, user=user):
        named = wait_for(
            lambda: daemon.events("crowded", resource="names") or time.sleep(1), "", 90
        )
        assert named[0]["uid"] == user
        assert new_program().run(A) == 0
    daemon.prune()
    assert size_of(daemon, "aliases") < 3000
    daemon.restart_cold()
    (fresh := new_program()).run(A)
    assert daemon.profile(fresh)["runs"] == 1
    assert daemon.status()["lost_profiles"] == 0


@pytest.mark.parametrize("user", [kinds.NOBODY, 0], ids=["a user", "root"])
def test_programs_with_hundreds_of_calls_leave_tiles_for_a_server(scene, program, user):
    daemon, calls = scene.daemon, UNUSED_CALLS[:120]
    room = const.TILES_A_USER if user else const.ROOM_FOR_FAR_TILES
    with daemon.paused():
        with kinds.tiles(scene, rounds=1, user=user) as child:
            finish(child)
        assert room <= size_of(daemon, "tiles") < const.MAX_EXTRA_TILES
        program.run(*calls)
    daemon.normalize(exe=program)
    program.run(*calls)
    assert daemon.profile(program)["anomalies"] == 0
    assert crowder(daemon, "tiles")["uid"] == user
    assert size_of(daemon, "tiles") <= room / 2 + 3


def test_tiles_that_a_user_adds_to_the_programs_of_root_stay_that_users(scene):
    with kinds.tiles(scene, rounds=0):
        for program in scene.folder.glob("tiles/*"):
            subprocess.run([program], check=True)
    for _ in range(2):
        with kinds.in_child(lambda: kinds.run_wide(scene.folder.glob("tiles/*"))) as child:
            finish(child)
        assert crowder(scene.daemon, "tiles")["uid"] == kinds.NOBODY
        scene.daemon.prune()
    assert size_of(scene.daemon, "tiles") <= const.TILES_A_USER + 10


def test_one_users_programs_leave_room_for_profiles(scene, program):
    home, daemon = scene.home("many"), scene.daemon

    def run_many():
        for number in range(const.PROFILES_A_USER + 100):
            (script := home / str(number)).write_text(f"#!{scene.caller}\n")
            script.chmod(0o755)
            subprocess.run([script], check=False)

    program.run(A)
    with kinds.in_child(run_many) as child:
        finish(child)
    assert crowder(daemon, "profiles")["uid"] == kinds.NOBODY
    assert size_of(daemon, "profiles") < const.PROFILES_A_USER
    assert daemon.profile(program)["runs"] == 1


def jail(daemon, name):
    return next(each for each in daemon.jails() if each["name"] == name)


def test_costly_lines_do_not_hold_up_another_jail(scene):
    with kinds.costly_lines(scene):
        wait_for(lambda: jail(scene.daemon, "costly")["lines"])
        append(scene.log("quiet"), b"bad 192.0.2.7\n")
        scene.daemon.event("ban", jail="quiet")
        assert jail(scene.daemon, "costly")["lines"] < 600
        assert crowder(scene.daemon, "worker")["source"] == "the jail costly"


def test_a_jail_that_fills_the_table_gives_way_to_another(scene):
    daemon = scene.daemon
    with kinds.bans(scene):
        wait_for(lambda: jail(daemon, "flooded")["lost_bans"] == 1000, "a full table", 90)
        append(scene.log("quiet"), b"bad 192.0.2.7\n")
        wait_for(lambda: jail(daemon, "quiet")["banned"] == 1)
    assert daemon.why("192.0.2.7")["verdict"] == "block"
    assert daemon.why("240.0.0.0")["verdict"] == "none"
    assert (jail(daemon, "flooded")["banned"], crowder(daemon, "bans")["source"]) == (
        const.MAX_BANS - 1,
        "the jail flooded",
    )
