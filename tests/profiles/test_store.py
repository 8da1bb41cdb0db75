"""Saving, loading, export and import."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from ebph.client import RequestError
from ebph.kernel.loader.calls import ARCH
from ebph.profiles import record
from ebph.profiles.record import checksum
from tests.support.harness import REPOSITORY, UNUSED_CALLS, wait_for

A, B, C = UNUSED_CALLS[:3]
CALM = f"repeat 140 {{ {A} }}"


def file_of(daemon, program):
    return daemon.paths.state / f"profiles/{daemon.profile(program)['key']}.json"


def without_times(profile):
    return profile | {"normal_time": bool(profile["normal_time"]), "last_run": None}


def test_every_state_comes_back_whole(own_daemon, new_program):
    daemon = own_daemon()
    daemon.write_config(profiles={"anomaly_limit": 20})
    daemon.start()
    training, frozen, normal, probation, large = programs = [new_program() for _ in range(5)]
    training.start(A, B, "pause").paused()
    for _ in range(6):
        frozen.run(CALM)
    for program, slips in ((normal, 2), (probation, 3)):
        daemon.train(program, CALM)
        program.run(CALM, *[f"{B} {CALM}"] * slips)
    daemon.train(large, *random.Random(1).choices(UNUSED_CALLS, k=2000))
    before = [without_times(daemon.profile(program)) for program in programs]
    assert [p["status"] for p in before] == ["training", "frozen", "normal", "probation", "normal"]

    daemon.restart_cold()
    before[0]["runs"] += 1  # its process is adopted
    assert [without_times(daemon.profile(program)) for program in programs] == before
    normal.run(CALM, B, CALM)
    assert daemon.profile(normal)["status"] == "probation"


def test_profiles_are_saved_at_the_interval_and_only_when_changed(ebph, program):
    program.run(A)
    saved = file_of(ebph, program)
    ebph.set("profiles.save_interval", "100ms")
    wait_for(saved.exists)
    ebph.set("profiles.save_interval", "forever")
    ebph.save()
    assert ebph.save() == 0
    program.run(A)
    assert ebph.save() == 1
    assert saved.stat().st_mode & 0o777 == 0o600


def test_damaged_files_are_set_aside_and_the_rest_load(own_daemon, new_program):
    daemon = own_daemon().start()
    programs = [new_program() for _ in range(5)]
    for program in programs:
        daemon.train(program, A)
    cut, flipped, empty, newer, _ = files = [file_of(daemon, program) for program in programs]
    daemon.stop()
    cut.write_bytes(cut.read_bytes()[:-40])
    flipped.write_text(flipped.read_text().replace('"normal"', '"frozen"'))
    empty.write_bytes(b"")
    newer.write_text(newer.read_text().replace('"version": 3', '"version": 99'))
    contents = [file.read_bytes() for file in files]

    daemon.start()
    assert [row["exe"] for row in daemon.profiles() if "program" in row["comm"]] == [
        str(programs[4])
    ]
    assert len(daemon.events("warning")) == 4
    set_aside = {file.read_bytes() for file in (daemon.paths.state / "damaged").iterdir()}
    assert set_aside == set(contents[:3])
    programs[3].run(B)
    daemon.stop()
    assert newer.read_bytes() == contents[3]


def test_a_full_disk_loses_nothing(own_daemon, program, mount):
    daemon = own_daemon()
    for folder in (daemon.paths.state, daemon.paths.log.parent):
        mount(folder, "-t", "tmpfs", "-o", "size=256k", "tmpfs")
    daemon.start()
    program.run(A)
    daemon.save()
    saved = file_of(daemon, program)
    earlier = saved.read_bytes()
    fillers = [daemon.paths.state / "filler", daemon.paths.log.parent / "filler"]
    for filler in fillers:
        subprocess.run(["cp", "/dev/zero", filler], capture_output=True)
    program.run(B)

    for _ in range(30):
        with pytest.raises(RequestError, match="No space left"):
            daemon.save()
    assert daemon.status()["lost_log_lines"] > 0
    assert daemon.events("command")  # every line is still whole
    failed = daemon.cli("ebphd", "stop", check=False)
    assert (failed.returncode, "No space left" in failed.stderr) == (1, True)
    assert saved.read_bytes() == earlier
    assert not list(saved.parent.glob("*.new"))

    fillers[0].unlink()
    daemon.restart_cold()
    assert {A, B} <= set(daemon.profile(program)["calls"])


def test_nosave_noload_and_nolog(own_daemon, new_program):
    first, second = new_program(), new_program()
    daemon = own_daemon().start("--nolog")
    first.run(A)
    daemon.restart_cold("--nolog", "--noload", "--nosave")
    second.run(A)
    assert str(first) not in {row["exe"] for row in daemon.profiles()}
    daemon.restart_cold("--nolog")
    assert [row["exe"] for row in daemon.profiles() if "program" in row["comm"]] == [str(first)]
    assert not daemon.paths.log.parent.exists()


def test_a_crashed_nosave_run_does_not_replace_the_saved_profiles(own_daemon, program):
    daemon = own_daemon().start()
    daemon.train(program, A)
    daemon.restart_cold("--noload", "--nosave")
    program.run(B)
    daemon.crash()
    assert daemon.start().profile(program)["status"] == "normal"


def test_a_failed_noload_start_does_not_replace_the_saved_profiles(own_daemon, program):
    daemon = own_daemon().start()
    daemon.train(program, A)
    daemon.stop()
    program.start("pause").paused()
    daemon.paths.socket.mkdir()  # The socket is opened last, after the running program is adopted.
    failed = daemon.cli("ebphd", "start", "--follow", os.getpid(), "--noload", check=False)
    assert "ebph.sock: Is a directory" in failed.stderr
    daemon.paths.socket.rmdir()
    assert daemon.start().profile(program)["status"] == "normal"


def test_a_library_at_a_very_long_path_does_not_spoil_the_save(own_daemon, new_program):
    program = new_program(kind="dynamic_caller")
    library = new_program("/".join(["d" * 200] * 5) + "/libz.so")
    library.path.write_bytes(next(Path("/usr/lib").glob("*/libz.so.1")).read_bytes())
    program.start("pause", env={"LD_PRELOAD": library}).paused()
    daemon = own_daemon().start()
    daemon.normalize(exe=program)
    daemon.restart_cold()
    assert daemon.profile(program)["status"] == "normal"


@pytest.mark.skipif(ARCH != "x86_64", reason="the sample was learned on x86-64")
def test_a_profile_saved_in_format_1_loads(own_daemon):
    sample = REPOSITORY / "tests/data" / "profile-v1.json"
    daemon = own_daemon()
    (daemon.paths.state / "profiles").mkdir(parents=True)
    (daemon.paths.state / "profiles/84798e2f9750.json").write_bytes(sample.read_bytes())
    profile = daemon.start().inspect(key="84798e2f9750")
    assert (profile["exe"], profile["status"]) == ("/opt/sample/hello", "normal")
    assert (profile["train_count"], profile["anomalies"], profile["runs"]) == (631, 2, 21)
    assert (len(profile["train"]), len(profile["test"])) == (90, 89)
    assert {"call": "exit_group", "earlier": "write", "distances": [1]} in profile["test"]
    assert (profile["ignored_calls"], profile["high_score"]) == ([], 32)


def test_one_hosts_training_serves_another(ebph, own_daemon, program, tmp_path):
    ebph.train(program, CALM, B)
    exported = tmp_path / "exported.json"
    exported.write_text(ebph.admin("export", "--exe", program).stdout)
    content = program.path.read_bytes()
    program.path.unlink()
    program.path.write_bytes(content)
    program.path.chmod(0o755)

    other = own_daemon().start()
    assert "Imported" in other.admin("import", exported).stdout
    program.run(CALM, B)
    profile = other.profile(program)
    assert (profile["status"], profile["anomalies"]) == ("normal", 0)
    program.run(CALM, C)
    assert other.event("anomaly", exe=program)
    assert not other.events("replaced")


def test_import_merges_or_replaces(ebph, new_program):
    source, target, learner = new_program(), new_program(), new_program()
    ebph.train(source, A, B)
    ebph.train(target, A, C)
    theirs, ours = ebph.pairs(source), ebph.pairs(target)
    source.run(A, B, B)  # an anomaly, which the other host must not accept either
    exported = ebph.export_profile(exe=source)

    assert ebph.import_profile(exported, exe=target)["merged"]
    assert ebph.pairs(target, "test") == ours | theirs
    target.run(A, B)
    target.run(A, C)
    assert ebph.profile(target)["anomalies"] == 0
    ebph.import_profile(exported, exe=target, replace=True)
    assert (ebph.pairs(target, "test"), ebph.pairs(target)) == (theirs, ebph.pairs(source))

    learner.run(C, C)
    ebph.import_profile(ebph.export_profile(exe=learner), exe=target)
    assert ebph.pairs(target, "test") == theirs < ebph.pairs(target)


def test_bad_imports_are_refused(ebph, program, tmp_path):
    ebph.train(program, A)
    exported = ebph.export_profile(exe=program)
    foreign = exported["profile"] | {"arch": "riscv64"}
    cases = {
        "not what ebph-admin export writes": "{",
        "checksum": json.dumps(exported | {"profile": foreign}),
        "riscv64": json.dumps(exported | {"profile": foreign, "sha256": checksum(foreign)}),
        "upgrade ebpH": json.dumps(exported | {"version": record.VERSION + 1}),
    }
    for cause, content in cases.items():
        (tmp_path / "bad").write_text(content)
        failed = ebph.admin("import", tmp_path / "bad", check=False)
        assert (failed.returncode, cause in failed.stderr) == (2, True)
