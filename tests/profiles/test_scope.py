"""Which processes are watched, and how much room they take."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from ebph.kernel.loader.pins import Pins
from ebph.kernel.monitor.tables import Tables
from tests.support.harness import REPOSITORY, SCRIPTS, UNUSED_CALLS, inside, process_state, wait_for
from tests.support.reference import pairs_of

A, B = UNUSED_CALLS[:2]


def pids(daemon):
    return {row["pid"] for row in daemon.processes()}


def test_follow_adopts_the_running_family_and_nothing_else(own_daemon, new_program, startup):
    parent, child, later, stranger = (new_program() for _ in range(4))
    followed = parent.start(
        "thread { sleep 100000 } fork { exec", child, "pause", A, B, "} exec", later, "pause"
    )
    outsider = stranger.start("pause").paused()
    assert followed.stdout.read(1)
    (forked,) = Path(f"/proc/{followed.pid}/task/{followed.pid}/children").read_text().split()
    wait_for(lambda: process_state(forked) == "S")
    daemon = own_daemon().start("--follow", followed.pid)
    rows = daemon.processes(threads=True)
    assert sorted(row["exe"] for row in rows) == sorted(map(str, [parent, parent, child]))

    outsider.finish()
    stranger.run(A)
    followed.go_on().paused()
    assert {row["exe"] for row in daemon.profiles()} == set(map(str, [parent, child, later]))
    assert daemon.pairs(child) == pairs_of([A, B, "exit_group"])
    assert daemon.pairs(later) == pairs_of([*startup, "write", "read"])


@pytest.mark.parametrize("line", ["#!/bin/sh", "#!/usr/bin/env sh"])
def test_a_running_script_is_adopted_as_itself(own_daemon, tmp_path, spawn, line):
    script = tmp_path / "job"
    script.write_text(f"{line}\nprintf .; read x\n")
    script.chmod(0o755)
    process = spawn("./job", cwd=tmp_path).paused()
    daemon = own_daemon().start("--follow", process.pid)
    assert [row["exe"] for row in daemon.processes()] == [str(script)]

    daemon.restart_cold()
    subprocess.run([script], input=b"\n", capture_output=True, check=True)
    daemon.restart_cold()
    assert daemon.profile(script)["runs"] == 4
    assert not daemon.events("replaced")


def test_a_script_that_only_its_own_user_may_run_is_adopted_as_itself(own_daemon, srv, spawn):
    script = srv / "private-job"
    script.write_text("#!/bin/sh\nprintf .; read x\n")
    script.chmod(0o750)
    os.chown(script, 1234, 1234)
    process = spawn(script, user=1234, group=1234).paused()
    unit = (REPOSITORY / "systemd/ebphd.service").read_text()
    bounds = ",".join(f"+{name.lower()}" for name in re.findall(r"\bCAP_(\w+)", unit))
    daemon = own_daemon()
    start = [SCRIPTS / "ebphd", "--root", daemon.paths.root, "start", "--follow", str(process.pid)]
    subprocess.run(["setpriv", f"--bounding-set=-all,{bounds}", *start], check=True)
    assert daemon.process(process.pid)["exe"] == str(script)


def test_cgroup_scope_follows_processes_in_and_out(own_daemon, new_program, cgroup):
    program, stranger = new_program(), new_program()
    watched, elsewhere = cgroup / "watched", cgroup / "elsewhere"
    early = program.start("pause", **inside(watched / "deeper")).paused()
    visitor = program.start("pause", **inside(elsewhere)).paused()
    daemon = own_daemon().start("--cgroup", watched)
    late = program.start("pause", **inside(watched)).paused()
    stranger.run(A, **inside(elsewhere))
    assert pids(daemon) == {early.pid, late.pid}

    (watched / "cgroup.procs").write_text(str(visitor.pid))
    (elsewhere / "cgroup.procs").write_text(str(late.pid))
    wait_for(lambda: pids(daemon) == {early.pid, visitor.pid})
    assert [row["exe"] for row in daemon.profiles()] == [str(program)]


def test_rows_and_events_name_the_cgroup_unit_and_container(ebph, program, cgroup):
    id = "0123456789abcdef" * 4
    folder = cgroup / f"system.slice/docker-{id}.scope"
    expected = {
        "cgroup": f"/{cgroup.name}/system.slice/docker-{id}.scope",
        "unit": f"docker-{id}.scope",
        "container": id,
    }
    ebph.train(program, A)
    process = program.start(A, "pause", **inside(folder)).paused()
    assert expected.items() <= ebph.process(process.pid).items()
    brief = program.start(B, **inside(folder))
    assert expected.items() <= ebph.event("anomaly", pid=brief.pid).items()


def test_the_daemon_never_profiles_itself_or_our_commands(ebph):
    ebph.admin("doctor", check=False)
    assert ebph.pid not in pids(ebph)
    assert not [row for row in ebph.profiles() if "/ebph" in row["exe"].rpartition("/bin")[2]]


def test_it_works_in_a_pid_namespace(own_daemon, program):
    daemon = own_daemon()
    script = f"""
        {program} sleep 100000 & followed=$!
        ebphd start --follow $followed >/dev/null; echo $followed; ebph-ps; ebphd stop
    """
    environment = os.environ | {
        "PATH": f"{SCRIPTS}:{os.defpath}",
        "EBPH_ROOT": str(daemon.paths.root),
    }
    isolated = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
    lines = subprocess.check_output(isolated, env=environment, text=True).splitlines()
    assert lines[2].split()[:2] == [lines[0], program.path.name]


@pytest.mark.host_only
def test_threads_that_share_a_slot_keep_their_own_state(own_daemon, program):
    """Slots go by tid, so some of these must overflow into the hash."""
    daemon = own_daemon().start()
    sleepers = program.start("repeat 60 { thread { sleep 1000000 } } pause", A).paused()
    program.run("repeat 8300 { fork {", B, "} }")
    assert len([r for r in daemon.processes(threads=True) if r["pid"] == sleepers.pid]) == 61
    assert {p for p in daemon.pairs(program) if p[0] == B and p[2] == 1} == {(B, "clone", 1)}
    assert daemon.status()["lost_threads"] == 0


@pytest.mark.host_only
def test_no_state_is_left_after_100000_short_processes(own_daemon, program, startup):
    anchor = program.start(
        "pause thread { repeat 50000 { fork { } } } repeat 50000 { fork { } } join pause"
    )
    daemon = own_daemon().start("--follow", anchor.paused().pid)
    anchor.go_on().paused()
    tables = Tables(Pins(daemon.paths).folder)
    wait_for(lambda: [thread.tid for thread in tables.threads()] == [anchor.pid])
    tables.close()
    status = daemon.status()
    assert (status["processes"], status["threads"], status["profiles"]) == (1, 1, 1)
    assert 300000 <= status["calls"] <= 300005


@pytest.mark.host_only
def test_one_off_programs_never_evict_established_ones(own_daemon, new_program, tmp_path):
    daemon = own_daemon()
    daemon.write_config(profiles={"max_profiles": 100, "save_interval": "200ms"})
    daemon.start()
    normal, regular, one_off = new_program(), new_program(), new_program()
    daemon.train(normal, A)
    regular.run(A)
    regular.run(A)
    for number in range(2000):
        script = tmp_path / f"conftest{number}"
        script.write_text(f"#!{one_off}\n")
        script.chmod(0o755)
        subprocess.run([script])
        if number % 2:
            script.unlink()
    wait_for(lambda: daemon.status()["profiles"] <= 100)
    daemon.save()
    assert daemon.profile(normal)["status"] == "normal"
    assert daemon.profile(regular)["runs"] == 2
    assert len(list((daemon.paths.state / "profiles").iterdir())) <= 100
    assert daemon.status()["evicted"] >= 1900
    tables = Tables(Pins(daemon.paths).folder)
    assert max(len(list(table.keys())) for table in (tables.pairs, tables.origins)) <= 100
    assert len(list(tables.aliases.keys())) <= 200
    tables.close()


def test_prune_removes_the_profiles_of_programs_that_are_gone(ebph, new_program):
    gone, kept, running = new_program(), new_program(), new_program()
    gone.run(A)
    kept.run(A)
    running.start("pause").paused()
    ebph.save()
    saved = ebph.paths.state / f"profiles/{ebph.profile(gone)['key']}.json"
    gone.path.unlink()
    running.path.unlink()
    assert str(gone) in ebph.admin("prune", "--dry-run").stdout
    assert saved.exists()
    removed = {row["exe"] for row in ebph.prune()}
    assert removed & set(map(str, [gone, kept, running])) == {str(gone)}
    assert not saved.exists()
    assert str(kept) not in {row["exe"] for row in ebph.prune(unused_for="1h")}
    assert str(kept) in {row["exe"] for row in ebph.prune(unused_for="0s")}
