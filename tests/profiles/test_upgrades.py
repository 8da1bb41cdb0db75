"""Replaced executables, scripts and libraries, with real package managers."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.harness import PATIENCE, UNUSED_CALLS, Daemon, is_stopped, wait_for, words
from tests.support.packages import run, staged

A = UNUSED_CALLS[0]
CALM = f"repeat 140 {{ {A} }}"
NEW_HABITS = " ".join(UNUSED_CALLS[10:40])
LONG = {"delay_factor": 100000, "max_delay": "1h", "max_hold": "1h"}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dpkg")
    for name in ("info", "updates"):
        (folder / name).mkdir()
    (folder / "status").touch()
    return folder


@pytest.fixture(scope="module")
def module_daemon(tmp_path_factory, workshop, database):
    daemon = Daemon(tmp_path_factory.mktemp("root"), workshop)
    yield daemon.start(env=os.environ | {"DPKG_ADMINDIR": str(database)})
    daemon.stop()


@pytest.fixture
def install(tmp_path, database):
    """Installs a package whose files are all under the test's own folder."""

    def install_version(version, files, conffiles=()):
        tree = staged(tmp_path, version, files)
        (tree / "DEBIAN").mkdir(mode=0o755)
        control = (
            f"Package: shop\nVersion: {version}\nArchitecture: all\nMaintainer: -\nDescription: -\n"
        )
        (tree / "DEBIAN/control").write_text(control)
        (tree / "DEBIAN/conffiles").write_text("".join(f"{path}\n" for path in conffiles))
        run("dpkg-deb", "-Znone", "--build", tree, f"{tree}.deb")
        run("dpkg", f"--admindir={database}", "--log=/dev/null", "--install", f"{tree}.deb")

    yield install_version
    for name in ("status", "diversions"):
        (database / name).write_text("")
    shutil.rmtree(database / "info")
    (database / "info").mkdir()


def replace(program):
    draft = program.path.with_name("draft")
    draft.write_bytes(program.path.read_bytes() + b"changed")
    draft.chmod(0o755)
    draft.replace(program.path)


def test_an_unvouched_replacement_is_judged_against_the_old_profile(ebph, program):
    ebph.train(program, CALM)
    key = ebph.profile(program)["key"]
    replace(program)
    process = program.start(NEW_HABITS)
    assert ebph.event("replaced", key=key)["severity"] == "high"
    assert ebph.event("anomaly", pid=process.pid, key=key)["severity"] == "high"
    assert ebph.profile(program)["status"] == "normal"


def test_moving_another_known_program_over_it_is_no_escape(ebph, new_program):
    service, shell = new_program(), new_program()
    ebph.train(service, CALM)
    ebph.train(shell, NEW_HABITS)
    shell.path.replace(service)
    process = service.start(NEW_HABITS)
    assert ebph.event("anomaly", pid=process.pid)["exe"] == str(service)


def test_a_vouched_upgrade_is_released_learned_and_soon_normal(ebph, program, install):
    content = program.path.read_bytes()
    install(1, {program: content})
    ebph.train(program, CALM)
    ebph.configure(response=LONG)
    install(2, {program: content + b"2"})
    process = program.start(NEW_HABITS, CALM)
    event = ebph.event("upgraded", exe=program)
    assert (event["voucher"], event["kind"], event["severity"]) == (
        "dpkg:shop",
        "executable",
        "low",
    )
    assert process.wait(PATIENCE) == 0
    assert ebph.profile(program)["status"] == "probation"
    ebph.event("anomaly", exe=program)

    ebph.set("profiles.upgrade_probation", "100ms")
    wait_for(lambda: program.run(NEW_HABITS, CALM) or ebph.profile(program)["status"] == "normal")
    assert program.run(NEW_HABITS, CALM) == 0
    assert {event["severity"] for event in ebph.events("anomaly", exe=program)} == {"low"}


def test_a_start_up_that_ended_before_the_verdict_is_learned_too(ebph, program, install):
    ebph.train(program, CALM)
    install(2, {program: program.path.read_bytes() + b"2"})
    program.run(NEW_HABITS, CALM)
    ebph.event("upgraded", exe=program)
    ebph.normalize(exe=program)
    program.run(NEW_HABITS, CALM)
    assert ebph.profile(program)["anomalies"] == 0


def test_a_conffile_is_vouched_for(ebph, tmp_path, install):
    job = tmp_path / "cron.daily/a job"
    install(1, {job: b"#!/bin/sh\n"}, [job])
    run(job)
    ebph.normalize(exe=job)
    install(2, {job: b"#!/bin/sh\n:\n"}, [job])
    run(job)
    ebph.normalize(exe=job)  # The daemon looks at a script's file after it has run.
    ebph.configure(profiles={"normal_wait": "2s"})
    assert ebph.event("upgraded", exe=job)["voucher"] == "dpkg:shop"


def test_a_file_that_ucf_installs_is_vouched_for_until_it_is_edited(ebph, program, database):
    (state := database.with_name("ucf")).mkdir()
    (source := program.path.with_name("source")).write_bytes(program.path.read_bytes())
    run("ucf", "--state-dir", state, source, program)
    run("ucfr", "--state-dir", state, "shop", program)
    ebph.train(program, CALM)
    source.write_bytes(source.read_bytes() + b"2")
    source.chmod(0o755)
    run("ucf", "--state-dir", state, source, program)
    program.run(CALM)
    assert ebph.event("upgraded", exe=program)["voucher"] == "ucf:shop"
    replace(program)
    program.run(CALM)
    assert ebph.event("replaced", exe=program)


@pytest.mark.parametrize("how", ["diverted", "through a linked folder"])
def test_a_file_that_is_listed_by_another_path_is_vouched_for(
    ebph, program, install, database, how
):
    listed = program.path.with_name("listed") / program.path.name
    if how == "diverted":
        listed = listed.with_name("other")
        run("dpkg-divert", "--admindir", database, "--no-rename", "--divert", program, listed)
    else:
        listed.parent.symlink_to(".")
    ebph.train(program, CALM)
    install(2, {listed: program.path.read_bytes() + b"2"})
    program.run(CALM)
    assert ebph.event("upgraded", exe=program)["voucher"] == "dpkg:shop"
    assert not ebph.events("replaced", exe=program)


def test_a_package_that_moves_its_program_keeps_the_profile(ebph, build, srv, install):
    old, new, beside = (srv / f"jdk-17.0.{n}/bin/java" for n in (9, 10, 11))
    content = build("caller").read_bytes()
    install(1, {old: content})
    run(old)
    (before,) = ebph.normalize(exe=old)
    install(2, {new: content + b"2", beside: content + b"3"})
    run(new)
    assert ebph.event("upgraded", exe=new)["key"] == before["key"]
    run(beside)
    assert ebph.event("new_profile", exe=beside)["key"] == ebph.profile(beside)["key"]


def test_a_packaged_file_that_was_tampered_with_is_not_vouched_for(ebph, program, install):
    install(1, {program: program.path.read_bytes()})
    ebph.train(program, CALM)
    replace(program)
    program.run(CALM)
    assert ebph.event("replaced", exe=program)["severity"] == "high"


def test_a_program_started_in_the_middle_of_an_upgrade_is_vouched_for(
    ebph, program, install, database
):
    ebph.train(program, CALM)
    install(2, {program: program.path.read_bytes() + b"2"})
    digests = database / "info/shop.md5sums"
    recorded = digests.read_bytes()
    digests.write_bytes(b"0" * 32 + recorded[32:])
    program.run(CALM)
    time.sleep(0.3)  # usually after the first question; the verdict is the same either way
    digests.write_bytes(recorded)
    assert ebph.event("upgraded", exe=program)["voucher"] == "dpkg:shop"


def test_putting_the_packaged_file_back_buys_no_probation(ebph, program, install):
    install(1, {program: program.path.read_bytes()})
    ebph.train(program, CALM)
    ebph.event("normal", exe=program)
    genuine = program.path.with_name("genuine")
    os.link(program, genuine)
    replace(program)
    program.run(CALM)
    genuine.replace(program)
    program.run(CALM)
    ebph.event("replaced", exe=program)
    assert ebph.profile(program)["status"] == "normal"


@pytest.mark.parametrize("before_the_restart", [True, False])
def test_a_deploy_hook_can_trust_a_replacement(ebph, program, before_the_restart):
    ebph.train(program, CALM)
    ebph.configure(response=LONG)
    replace(program)
    if before_the_restart:
        ebph.admin("trust", "--exe", program)
    process = program.start(NEW_HABITS)
    if before_the_restart:
        assert ebph.event("upgraded", exe=program)["voucher"] == "trust"
    else:
        wait_for(lambda: is_stopped(process.pid))
        ebph.admin("trust", "--exe", program)
    assert process.wait(PATIENCE) == 0
    assert ebph.profile(program)["status"] == "probation"


@pytest.mark.parametrize("new_name", ["libshop.so.1.0", "libshop.so.1.1"])
def test_a_vouched_library_upgrade_starts_a_probation(
    ebph, new_program, install, tmp_path, new_name
):
    program, bystander = new_program(kind="dynamic_caller"), new_program(kind="dynamic_caller")
    library = next(Path("/usr/lib").glob("*/libz.so.1")).read_bytes()
    old, new = tmp_path / "lib/libshop.so.1.0", tmp_path / "lib" / new_name
    install(1, {old: library})
    program.run(CALM, env={"LD_PRELOAD": old})
    ebph.normalize(exe=program)
    ebph.train(bystander, CALM)

    install(2, {new: library + b"2"})
    bystander.run(CALM)
    program.run(NEW_HABITS, env={"LD_PRELOAD": new})
    event = ebph.event("upgraded", exe=program)
    assert (event["kind"], event["file"]) == ("library", str(new))
    assert ebph.event("anomaly", exe=program)["severity"] == "low"
    assert [ebph.profile(p)["status"] for p in (program, bystander)] == ["probation", "normal"]


@pytest.mark.parametrize("kind", ["script", "interpreter"])
def test_a_vouched_script_or_interpreter_starts_a_probation(ebph, program, install, tmp_path, kind):
    script = tmp_path / "job"
    files = {"script": script, "interpreter": program.path}
    script.write_text(f"#!{program} {words(A)[0]}\n")
    script.chmod(0o755)
    subprocess.run([script])
    ebph.event("new_profile", exe=script)
    ebph.reset(exe=script)
    ebph.normalize(exe=script)
    install(2, {files[kind]: files[kind].read_bytes() + b"# 2\n"})
    subprocess.run([script])
    event = ebph.event("upgraded", exe=script)
    assert (event["kind"], event["file"]) == (kind, str(files[kind]))


def test_a_vouched_upgrade_puts_its_service_on_probation(ebph, new_actor, install):
    shop = new_actor(ebph).start().serve().normalize()
    shop.process.finish()
    install(2, {shop.path: shop.path.read_bytes() + b"2"})
    shop.start().serve().do("run", "/usr/bin/true")
    assert ebph.event("service_upgraded", service=shop.name)["voucher"] == "dpkg:shop"
    assert ebph.event("new_access", service=shop.name, target="/usr/bin/true")["severity"] == "low"
    shop.do("read", key := shop.file(".ssh/id_rsa"))
    assert ebph.event("new_access", target=str(key))["severity"] == "high"


def test_a_replacement_that_nobody_vouches_for_reopens_no_learning(ebph, new_actor):
    shop = new_actor(ebph).start().serve().normalize()
    shop.process.finish()
    replace(shop)
    shop.start().serve().do("run", "/usr/bin/true")
    assert ebph.event("new_access", service=shop.name, target="/usr/bin/true")["severity"] == "high"
