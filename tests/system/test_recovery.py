"""Crashes, hangs, restarts and upgrades of the daemon itself."""

import json
import os
import random
import subprocess
import sys
import time

import pytest

from ebph.kernel.loader.pins import Pins
from ebph.kernel.monitor.tables import layout_folder
from tests.support.harness import (
    PATIENCE,
    REPOSITORY,
    SCRIPTS,
    UNUSED_CALLS,
    is_stopped,
    process_state,
    wait_for,
)
from tests.support.reference import pairs_of

A, B = UNUSED_CALLS[:2]
CALM = f"repeat 140 {{ {A} }}"
LONG = {"delay_factor": 100000, "max_delay": "1h", "max_hold": "1h"}


@pytest.fixture
def responding(own_daemon, program):
    daemon = own_daemon()
    daemon.write_config(response=LONG | {"deny_exec_lfc": 1}, profiles={"anomaly_limit": "never"})
    daemon.start()
    daemon.train(program, CALM)
    return daemon


def hold(program):
    process = program.start(CALM, B, CALM)
    wait_for(lambda: is_stopped(process.pid))
    return process


def runs_unhindered(program):
    process = program.start(CALM, B, "exec", program)
    wait_for(lambda: process_state(process.pid) in "TZ")
    unhindered = process.poll() == 0
    process.end()
    return unhindered


def test_learning_goes_on_while_the_daemon_is_dead(own_daemon, new_program, startup):
    daemon = own_daemon().start()
    old, new = new_program(), new_program()
    process = old.start(A, "pause", B, "pause", A).paused()
    daemon.crash()
    process.go_on().paused()
    new.run(B, A)
    assert "dead" in daemon.admin("doctor").stdout
    daemon.start()
    process.go_on().wait()
    pause = ["write", "read"]
    assert daemon.pairs(old) == pairs_of([*startup, A, *pause, B, *pause, A, "exit_group"])
    assert daemon.pairs(new) == pairs_of([*startup, B, A, "exit_group"])
    assert daemon.event("new_profile", exe=new)


def test_stop_after_a_crash_saves_and_removes_everything(responding, program, new_program):
    process = hold(program)
    responding.crash()
    unsaved = new_program()
    unsaved.run(A)
    responding.stop()
    assert process.wait(PATIENCE) == 0
    assert not Pins(responding.paths).exist()
    assert not os.path.ismount(responding.paths.bpffs)
    responding.start()
    assert responding.profile(unsaved)["runs"] == 1


@pytest.mark.parametrize("step", ["release", "start"])
def test_the_held_are_resumed_after_a_crash(responding, program, step):
    process = hold(program)
    responding.write_config()
    responding.crash()
    responding.start() if step == "start" else responding.cli("ebphd", "release")
    assert process.wait(PATIENCE) == 0


def test_the_kernel_stops_responding_while_the_daemon_hangs(responding, program):
    assert not runs_unhindered(program)
    with responding.paused():
        wait_for(lambda: runs_unhindered(program))
    wait_for(lambda: not runs_unhindered(program))


def test_events_that_do_not_fit_the_ring_are_counted(own_daemon, program):
    daemon = own_daemon().start()
    daemon.train(program, CALM)
    with daemon.paused():
        program.run(f"repeat 120 {{ fork {{ repeat 250 {{ {B} }} }} }}")
    lost = daemon.status()["lost_events"]
    assert 0 < lost < 120 * 254
    assert daemon.event("warning")["message"].startswith(f"{lost} events were lost")


@pytest.mark.parametrize("differing", ["programs", "layouts"])
def test_starting_over_the_pins_of_another_build(responding, program, new_program, differing):
    responding.save()
    process = hold(program)
    unsaved = new_program()
    unsaved.run(A)
    responding.write_config()
    responding.crash()
    pins = Pins(responding.paths).folder
    (links,) = pins.glob("links-*")
    links.rename(pins / "links-older")
    if differing == "programs":
        (pins / "links-older/on_fork").rename(pins / "links-older/on_clone")
    if differing == "layouts":
        layout_folder(pins).rename(pins / "maps-older")

    responding.start()
    assert process.wait(PATIENCE) == 0
    assert not list(pins.glob("*-older"))
    profile = responding.profile(program)
    program.run(CALM)
    assert responding.profile(program)["runs"] == profile["runs"] + 1
    assert profile["status"] == "normal"
    kept = str(unsaved) in {row["exe"] for row in responding.profiles()}
    assert kept == (differing == "programs") != bool(responding.events("warning"))


def test_restart_keeps_the_scope_and_every_window(own_daemon, program, startup):
    process = program.start("pause", A, "pause", B, "pause").paused()
    daemon = own_daemon().start("--follow", process.pid, "--nosave")
    process.go_on().paused()
    pid = daemon.pid
    daemon.admin("restart")
    assert daemon.pid != pid
    assert daemon.status()["scope"] == f"PID {process.pid} and its descendants"
    process.go_on().paused()
    assert daemon.pairs(program) == pairs_of([A, "write", "read", B, "write", "read"])
    daemon.cli("ebphd", "restart", "--noload")
    assert daemon.pairs(program) == set()


def test_time_spent_off_or_stopped_does_not_count_as_training(own_daemon, program):
    daemon = own_daemon().start()
    for _ in range(6):
        program.run(CALM)
    times = [daemon.profile(program)["normal_time"]]
    for pause, resume in ((daemon.off, daemon.on), (daemon.stop, daemon.start)):
        pause()
        time.sleep(1.1)  # normal_time is given to the second
        resume()
        times.append(daemon.profile(program)["normal_time"])
    assert times[0] < times[1] < times[2]


@pytest.mark.guest
def test_setting_the_clock_forward_does_not_shorten_training(own_daemon, program):
    daemon = own_daemon()
    daemon.write_config(profiles={"normal_wait": "1h", "upgrade_probation": "1s"})
    daemon.start()
    for _ in range(6):
        program.run(CALM)
    time.clock_settime(time.CLOCK_REALTIME, time.time() + 86400)
    try:
        program.run(CALM)
        daemon.restart_cold()
        program.run(CALM)
        assert daemon.profile(program)["status"] == "frozen"
    finally:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - 86400)


@pytest.mark.host_only
@pytest.mark.beside
@pytest.mark.timeout(600)
def test_100_kills_at_random_moments(own_daemon, new_program, spawn, tmp_path):
    chance = random.Random(100)
    daemon = own_daemon()
    response = {"delay_factor": 1, "max_delay": "30ms", "max_hold": "forever"}
    daemon.write_config(response=response, profiles={"save_interval": "100ms"})
    daemon.start()
    programs = [new_program() for _ in range(20)]
    for program in programs:
        daemon.train(program, CALM)
    expected = {str(program): daemon.pairs(program, "test") for program in programs}
    daemon.save()
    # Always anomalous and always changing, so that holds and saves are always under way.
    workers = [program.start(f"repeat 1000000000 {{ {B} sleep 2 }}") for program in programs]
    daemon.crash()

    flags = ["--nodaemon", "--root", daemon.paths.root, "--follow", os.getpid()]
    caught_holding = 0
    for kill in range(100):
        process = spawn(SCRIPTS / "ebphd", *flags, stderr=subprocess.PIPE)
        if kill % 5:
            while b"started" not in process.stderr.readline():
                assert process.poll() is None
        time.sleep(chance.uniform(0, 0.25 if kill % 5 else 0.7))
        process.end()
        process.stderr.close()
        caught_holding += any(is_stopped(worker.pid) for worker in workers)
        if kill % 10 == 9:
            daemon.cli("ebphd", "release")
            assert not [worker for worker in workers if is_stopped(worker.pid)]
    assert caught_holding > 50

    daemon.write_config()
    daemon.cli("ebphd", "stop", "--nosave")
    daemon.start()
    assert {path: daemon.pairs(path, "test") for path in expected} == expected
    assert not (daemon.paths.state / "damaged").exists()
    assert not [worker for worker in workers if is_stopped(worker.pid)]


def test_alerts_that_a_crash_left_unwritten_are_written_once_by_the_next_start(
    own_daemon, program, new_actor
):
    daemon = own_daemon()
    daemon.write_config(profiles={"anomaly_limit": "never"})
    daemon.start().train(program, CALM)
    shop = new_actor(daemon).start().serve().normalize()
    daemon.tolerize(exe=shop.path)
    pids, secrets = [], [str(shop.file(f".ssh/id_{number}")) for number in range(30)]
    for number, secret in enumerate(secrets):
        pids.append((process := program.start(CALM, B)).pid)
        process.wait()
        shop.do("read", secret)
        if number % 10 == 9:
            daemon.status()  # It has read their records, and their bursts are still open.
            daemon.crash()
            daemon.start()
    wait_for(lambda: len(daemon.events("anomaly")) >= len(pids))
    assert sorted(each["pid"] for each in daemon.events("anomaly")) == sorted(pids)
    assert sorted(each["target"] for each in shop.news()) == sorted(secrets)
    assert daemon.status()["lost_events"] == 0


@pytest.mark.host_only
@pytest.mark.beside
def test_kills_with_every_feature_on_lose_nothing(workshop):
    command = [sys.executable, "-m", "benchmarks.crashes", "--kills=8", "--cache", workshop]
    found = json.loads(subprocess.check_output(command, cwd=REPOSITORY))
    lost = {name: count for name, count in found.items() if name.endswith("_lost")}
    assert set(lost.values()) == {0}, lost
    assert found["alerts"] and found["bans"] and found["commands"]
    assert (found["alerts_unwritten"], found["left_stopped"], found["internal_errors"]) == (0, 0, 0)
