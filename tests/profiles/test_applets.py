"""Multi-call binaries, and programs that are run through links or the dynamic loader."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ebph.profiles import record
from tests.support.harness import UNUSED_CALLS, wait_for, words
from tests.support.packages import run

A, B = UNUSED_CALLS[:2]
LOADER = os.path.realpath(re.search(r"/\S*/ld-\S+", Path("/proc/self/maps").read_text())[0])


def link_applets(folder, binary, *names, link=os.symlink):
    path = shutil.copy(shutil.which(binary), folder / binary)
    for name in names:
        link(path, folder / name)
    return [folder / name for name in (binary, *names)]


def runs_under(ebph, folder):
    rows = (row for row in ebph.profiles() if row["exe"].startswith(str(folder)))
    return {row["comm"]: ebph.inspect(key=row["key"])["runs"] for row in rows}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("binary", ["busybox", "toybox", "coreutils"])
def test_each_applet_is_a_program_however_it_is_chosen(ebph, tmp_path, binary, link):
    itself, true, echo = link_applets(tmp_path, binary, "true", "echo", link=link)
    run(true)
    run(echo)
    run(itself, "echo")
    run("echo", executable=true)
    assert runs_under(ebph, tmp_path) == {"true": 1, "echo": 3}
    assert [ebph.profile(each)["runs"] for each in (true, echo)] == [1, 3]
    assert len(ebph.trust(exe=itself)) == 2


def test_many_hard_links_make_a_multi_call_binary_of_any_name(ebph, tmp_path):
    names = ["true", "echo", *map(str, range(40))]
    itself, true, echo, *_ = link_applets(tmp_path, "busybox", *names, link=os.link)
    itself.unlink()
    run(true)
    run(echo)
    assert [ebph.profile(each)["exe"] for each in (true, echo)] == [str(true), str(echo)]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_rule_for_one_applet_leaves_the_others_watched(ebph, tmp_path, spawn, link):
    itself, sh, sleep = link_applets(tmp_path, "busybox", "sh", "sleep", link=link)
    ebph.configure(programs=[{"exe": str(sleep), "mode": "ignore"}])
    sleeper = spawn(sleep, 100)
    shell = spawn(sh, "-c", "printf .; read x").paused()
    disguised = spawn("-sh", "-c", "printf .; read x", executable=sleep).paused()
    wait_for(lambda: not ebph.process(sleeper.pid))
    assert {ebph.process(each.pid)["key"] for each in (shell, disguised)} == {
        ebph.profile(sh)["key"]
    }
    if link is os.symlink:
        ebph.configure(programs=[{"exe": str(itself), "mode": "ignore"}])
        assert not ebph.process(shell.pid)


def test_trust_in_the_binary_covers_its_hard_links(ebph, tmp_path):
    itself, true = link_applets(tmp_path, "busybox", "true", link=os.link)
    run(true)
    ebph.normalize(exe=true)
    itself.unlink()
    true.unlink()
    link_applets(tmp_path, "busybox", "true", link=os.link)
    ebph.trust(exe=itself)
    run(true)
    assert ebph.event("upgraded", exe=true)["voucher"] == "trust"


def test_a_new_applet_is_a_new_executable(ebph, tmp_path, program):
    _, true, echo = link_applets(tmp_path, "busybox", "true", "echo")
    ebph.train(program, "fork { exec", true, "}")
    program.run("fork { exec", echo, "}")
    event = ebph.event("new_executable", parent_exe=str(program))
    assert (event["exe"], event["severity"]) == (f"{tmp_path}/busybox/echo", "high")
    assert event["id"] in ebph.admin("logs", "--json", "--exe", echo).stdout


def test_applets_and_names_outlast_a_restart_and_are_adopted(own_daemon, tmp_path, spawn, program):
    _, sh = link_applets(tmp_path, "busybox", "sh")
    (tmp_path / "server").symlink_to(program)
    shell = spawn(sh, "-c", "printf .; read x").paused()
    server = spawn(tmp_path / "server", "pause").paused()
    daemon = own_daemon().start()
    before = {row["comm"]: row["key"] for row in daemon.profiles() if str(tmp_path) in row["exe"]}
    assert before == {
        "sh": daemon.process(shell.pid)["key"],
        "server": daemon.profile(program)["key"],
    }
    server.finish()
    daemon.restart_cold()
    run(sh, "-c", ":")
    program.run()
    assert [daemon.profile(each)["comm"] for each in (sh, program)] == ["sh", "server"]
    assert daemon.profile(sh)["key"] == before["sh"]


def test_applets_inherit_the_saved_profile_that_they_shared(ebph, tmp_path, new_program):
    itself, true = link_applets(tmp_path, "busybox", "true")
    trained, parent = new_program(), new_program()
    ebph.train(trained, A, B)
    ebph.train(parent, "fork { exec", trained, "}")
    document = json.loads(
        json.dumps(ebph.export_profile(exe=trained)).replace("program0", "busybox")
    )
    document["sha256"] = record.checksum(document["profile"])
    shared = ebph.import_profile(document)
    assert shared["exe"] == str(itself)

    parent.run("fork { exec", true, "}")
    wait_for(lambda: (row := ebph.profile(true))["key"] != shared["key"] and B in row["calls"])
    assert wait_for(lambda: ebph.profile(true)["status"] == "normal")
    assert ebph.inspect(key=shared["key"])["status"] == "normal"
    assert not ebph.events("new_executable", parent_exe=str(parent))


def test_a_service_is_listed_by_the_link_that_it_is_run_through(ebph, new_actor):
    actor = new_actor(ebph)
    (link := actor.home / "shop-server").symlink_to(actor.path)
    actor.start([link]).listen()
    assert (actor.row()["name"], ebph.profile(link)["comm"]) == (str(link), "shop-server")
    assert ebph.footprint(exe=actor.path)["name"] == str(link)


def test_a_footprint_knows_each_applet_that_it_has_run(ebph, new_actor):
    actor = new_actor(ebph)
    itself, true, echo = link_applets(actor.home, "busybox", "true", "false")
    actor.start().serve().do("run", true)
    assert f"{itself}/true" in wait_for(
        lambda: actor.known("exec") - {str(actor.path), str(itself)}
    )
    assert actor.normalize().verdicts("run", true) == []
    assert actor.alarm("run", echo)["target"] == f"{itself}/false"


@pytest.mark.parametrize("options", [[], ["--library-path", "/lib", "--inhibit-cache"]])
def test_the_loader_hides_no_new_executable(ebph, new_program, options):
    parent, known, unknown = (new_program(kind="dynamic_caller") for _ in range(3))
    ebph.train(parent, "fork { exec", known, "}")
    parent.run("fork { exec", LOADER, *options, known, "}")
    parent.run("fork { exec", LOADER, *options, unknown, A, "}")
    event = ebph.event("new_executable", parent_exe=str(parent))
    assert (event["exe"], event["severity"]) == (str(unknown), "high")
    assert (A in ebph.profile(unknown)["calls"], ebph.profile(known)["runs"]) == (True, 2)
    assert len(ebph.events("new_executable", parent_exe=str(parent))) == 1


def test_a_program_is_judged_alike_through_the_loader_and_ldd_runs_nothing(ebph, new_program):
    program = new_program(kind="dynamic_caller")
    ebph.train(program, A)
    run(LOADER, program, *words(A))
    run("ldd", program)
    run("ldd", "-r", program)
    assert (ebph.profile(program)["runs"], ebph.profile(program)["anomalies"]) == (2, 0)
    run(LOADER, program, *words(B))
    assert ebph.event("anomaly", exe=program)


def test_a_program_under_the_loader_is_adopted_as_itself(own_daemon, new_program, spawn, tmp_path):
    program = new_program(kind="dynamic_caller")
    process = spawn(LOADER, f"./{program.path.name}", "pause", cwd=tmp_path).paused()
    assert own_daemon().start().process(process.pid)["exe"] == str(program)


def test_musls_loader_runs_a_program_as_glibcs_does(ebph, program, tmp_path):
    (loader,) = Path("/lib").glob("ld-musl-*")
    (source := tmp_path / "tool.c").write_text('#include <stdio.h>\nint main(void) { puts(""); }')
    for name in ("known", "unknown"):
        run("musl-gcc", "-Werror", "-o", tmp_path / name, source)
    known, unknown = tmp_path / "known", tmp_path / "unknown"
    ebph.train(program, "fork { exec", known, "}")
    ebph.normalize(exe=known)
    for each in (known, unknown):
        program.run("fork { exec", loader, each, "}")
    assert ebph.event("new_executable", parent_exe=str(program))["exe"] == str(unknown)
    assert (ebph.profile(known)["runs"], ebph.profile(known)["anomalies"]) == (2, 0)


def test_a_users_own_loader_gets_no_other_profile(ebph, new_program, tmp_path):
    program = new_program(kind="dynamic_caller")
    os.chown(copy := shutil.copy(LOADER, tmp_path / "ld.so"), 1234, 1234)
    subprocess.run([copy, program, *words(A)], check=True)
    assert runs_under(ebph, tmp_path) == {"ld.so": 1}
