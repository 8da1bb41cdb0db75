"""Which profile a program gets."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.harness import UNUSED_CALLS, wait_for, words
from tests.support.reference import pairs_of

A, B = UNUSED_CALLS[:2]


def profiles_under(ebph, folder):
    return {row["exe"]: row for row in ebph.profiles() if row["exe"].startswith(str(folder))}


def write_script(path, first_line, body="exit 0"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{first_line}\n{body}\n")
    path.chmod(0o755)
    return path


def test_one_binary_has_one_profile_however_it_is_reached(ebph, program, tmp_path):
    (tmp_path / "soft").symlink_to(program)
    os.link(program, tmp_path / "hard")
    for name in (str(program), f"./{program.path.name}", "./soft", "./hard"):
        subprocess.run([name], cwd=tmp_path, check=True)
    assert list(profiles_under(ebph, tmp_path)) == [str(program)]
    assert (
        ebph.inspect(exe=tmp_path / "hard")["runs"]
        == ebph.inspect(exe=tmp_path / "soft")["runs"]
        == 4
    )
    ebph.event("new_profile", exe=program)
    assert len(ebph.events("new_profile", exe=program)) == 1


def test_a_copy_has_a_profile_of_its_own(ebph, program, tmp_path):
    shutil.copy2(program, tmp_path / "copy")
    for path in (program, tmp_path / "copy"):
        subprocess.run([path], check=True)
    assert len(profiles_under(ebph, tmp_path)) == 2


@pytest.fixture
def disk(tmp_path):
    image = tmp_path / "disk.img"
    subprocess.run(["mkfs.ext4", "-q", image, "16M"], check=True, capture_output=True)
    return image


def test_a_reused_inode_number_makes_a_new_profile(ebph, program, tmp_path, mount, disk):
    folder = mount(tmp_path / "mounted", "-o", "loop", disk)
    first, second = shutil.copy2(program, folder / "first"), folder / "second"
    subprocess.run([first], check=True)
    inode = first.stat().st_ino
    first.unlink()

    def is_reused():
        """The daemon may still be looking at the first file, which keeps its number in use."""
        second.unlink(missing_ok=True)
        return shutil.copy2(program, second).stat().st_ino == inode

    wait_for(is_reused)
    subprocess.run([second], check=True)
    assert len(profiles_under(ebph, folder)) == 2


def test_profiles_survive_a_change_of_device_number(own_daemon, program, tmp_path, mount, disk):
    daemon = own_daemon().start()
    folder = mount(tmp_path / "mounted", "-o", "loop", disk)
    shutil.copy(program, folder / "tool")
    os.link(folder / "tool", folder / "link")
    subprocess.run([folder / "tool"], check=True)
    (before,) = daemon.normalize(exe=folder / "tool")
    daemon.stop()

    device = folder.stat().st_dev
    mount(folder, "-o", "loop", shutil.copy(synced(disk), tmp_path / "same.img"))
    assert folder.stat().st_dev != device
    daemon.start()
    for name in ("link", "tool"):
        subprocess.run([folder / name], check=True)
    (after,) = profiles_under(daemon, folder).values()
    assert (after["key"], after["status"], after["anomalies"]) == (before["key"], "normal", 0)
    assert after["train_count"] == 3 * before["train_count"]
    assert not daemon.events("replaced")


def synced(image):
    subprocess.run(["sync", "--file-system", image.with_name("mounted")], check=True)
    return image


def test_exec_by_a_thread_leaves_one_process_with_the_new_profile(ebph, new_program, startup):
    first, second = new_program(), new_program()
    threads = ebph.status()["threads"]
    process = first.start("thread { sleep 100000 } thread { exec", second, "pause } sleep 100000")
    process.paused()
    rows = [row for row in ebph.processes(threads=True) if row["pid"] == process.pid]
    assert [(row["tid"], row["exe"]) for row in rows] == [(process.pid, str(second))]
    process.finish()
    assert ebph.pairs(second) == pairs_of([*startup, "write", "read", "exit_group"])
    assert process.pid not in {row["pid"] for row in ebph.processes(threads=True)}
    assert (
        ebph.status()["threads"] <= threads
    )  # An earlier test's process may have ended meanwhile.


def test_a_memfd_and_a_deleted_file_are_profiled_and_named_as_such(ebph, program):
    memory = os.memfd_create("payload")
    os.write(memory, program.path.read_bytes())
    deleted = os.open(program, os.O_RDONLY)
    program.path.unlink()
    for descriptor in (memory, deleted, memory):
        subprocess.run([f"/proc/self/fd/{descriptor}"], pass_fds=[descriptor], check=True)
    os.close(memory)
    os.close(deleted)
    assert ebph.inspect(exe="/memfd:payload (deleted)")["runs"] == 2
    assert ebph.inspect(exe=f"{program} (deleted)")["train_count"] > 0


@pytest.mark.parametrize("line", ["#!/bin/sh", "#!/usr/bin/env sh", "#!/usr/bin/env -S sh -e"])
def test_a_script_has_its_own_profile(ebph, tmp_path, spawn, line):
    script = write_script(tmp_path / "bin/job", line, "printf .; read x")
    process = spawn(script).paused()
    assert ebph.process(process.pid)["exe"] == str(script)
    process.finish()
    for spelling in ("./job", "../bin/job", f"{tmp_path}//bin/./job", ".//job"):
        subprocess.run([spelling], cwd=script.parent, input=b"\n", check=True)
    assert list(profiles_under(ebph, tmp_path)) == [str(script)]
    assert ebph.profile(script)["runs"] == 5


def test_a_script_cannot_take_another_programs_name(ebph, tmp_path, program):
    program.run()
    (tmp_path / "mine/deeper").mkdir(parents=True)
    (tmp_path / "link").symlink_to("mine/deeper")
    write_script(tmp_path / "mine" / program.path.name, "#!/bin/sh")
    disguised = f"{tmp_path}/link/../{program.path.name}"
    subprocess.run([disguised], check=True)
    assert set(profiles_under(ebph, tmp_path)) == {str(program), disguised}


def test_what_a_script_runs_gets_its_own_profile(ebph, tmp_path, program):
    script = write_script(tmp_path / "job", "#!/usr/bin/env sh", f"exec {program}")
    subprocess.run([script], check=True)
    assert set(profiles_under(ebph, tmp_path)) == {str(script), str(program)}


@pytest.mark.parametrize("depth", [3, 12])
def test_very_long_paths_are_told_apart(ebph, new_program, tmp_path, depth):
    folder = "/".join(["d" * 200] * depth)
    programs = [new_program(f"{top}/{folder}/tool") for top in ("one", "two")]
    for program, call in zip(programs, (A, B), strict=True):
        program.run(call)
        program.run(call)
    first, second = (ebph.profile(program) for program in programs)
    assert first["key"] != second["key"]
    assert (A in first["calls"], B in first["calls"], first["runs"]) == (True, False, 2)
    assert first["exe"].startswith("..." if depth == 12 else str(tmp_path))

    script = write_script(programs[0].path.with_name("job"), "#!/bin/sh")
    subprocess.run([script], check=True)
    assert any(
        row["exe"].endswith("d/job") or row["exe"].startswith("...") for row in ebph.profiles()
    )


def test_a_hostile_name_stays_text(ebph, new_program):
    name = os.fsdecode(b"\x1b[2J[red]a\nb\xff")
    program = new_program(name)
    ebph.train(program, A)
    process = program.start(B, "pause").paused()
    event = ebph.event("anomaly", pid=process.pid)
    assert event["comm"] == "\x1b[2J[red]a\nb\\xff"
    json.dumps(event, ensure_ascii=False).encode()

    outputs = [
        ebph.cli("ebph-ps").stdout,
        ebph.cli("ebph-ps", "-pw").stdout,
        ebph.admin("inspect", "--pid", process.pid).stdout,
        ebph.admin("logs", "--exe", program).stdout,
        ebph.on_terminal("ebph-ps"),
        ebph.paths.log.read_text(),
    ]
    for output in outputs:
        assert "\\x1b[2J[red]a\\nb\\xff" in output
        assert "\x1b[2J" not in output


class Image:
    """A container image: one read-only layer, run over a fresh overlay each time."""

    def __init__(self, folder, build, mount):
        self.folder, self._mount, self._runs = folder, mount, 0
        (folder / "layer/bin").mkdir(parents=True)
        shutil.copy(build("caller"), folder / "layer/bin/true")
        write_script(folder / "layer/bin/job", "#!/bin/true pause")

    def create(self):
        self._runs += 1
        upper, work = (self.folder / f"{name}{self._runs}" for name in ("upper", "work"))
        upper.mkdir()
        work.mkdir()
        layers = f"lowerdir={self.folder}/layer,upperdir={upper},workdir={work}"
        return self._mount(
            self.folder / f"root{self._runs}", "-t", "overlay", "-o", layers, "overlay"
        )


def run_in(root, *arguments):
    def enter():
        os.chroot(root)
        os.chdir("/")

    subprocess.run(arguments, preexec_fn=enter, input=b"", capture_output=True)


def test_a_container_keeps_its_profiles_across_restarts(own_daemon, tmp_path, build, mount):
    daemon = own_daemon().start()
    image, other = Image(tmp_path / "image", build, mount), Image(tmp_path / "other", build, mount)
    subprocess.run(["/bin/true"], check=True)

    def runs():
        rows = (row for row in daemon.profiles() if row["root"] == "container")
        return sorted((row["exe"], daemon.inspect(key=row["key"])["runs"]) for row in rows)

    for restart in (False, False, True):
        if restart:
            daemon.restart_cold()
        root = image.create()
        run_in(root, "/bin/true")
        run_in(root, "/bin/job")
    assert runs() == [("/bin/job", 3), ("/bin/true", 3)]
    assert daemon.inspect(exe="/bin/true")["runs"] == 1

    run_in(other.create(), "/bin/true")
    assert runs() == [("/bin/job", 3), ("/bin/true", 1), ("/bin/true", 3)]

    shutil.copy(build("caller"), root / "bin/true")
    run_in(root, "/bin/true")
    assert runs() == [("/bin/job", 3), ("/bin/true", 1), ("/bin/true", 4)]
    assert daemon.event("replaced")["file"] == "/bin/true"


def test_a_user_cannot_mount_a_file_into_a_programs_profile(ebph, new_program):
    genuine, impostor = new_program(), new_program()
    genuine.run(A)
    swap = f"mount --bind {impostor} {genuine} && exec {genuine} {words(B)[0]}"
    subprocess.run(["unshare", "--map-root-user", "--mount", "sh", "-c", swap], check=True)
    assert B not in ebph.profile(genuine)["calls"]


def test_a_normal_program_that_runs_a_new_executable_raises_a_high_event(ebph, new_program):
    service, known, unknown = new_program(), new_program(), new_program()
    ebph.train(service, "fork { exec", known, "}")
    service.run("fork { exec", known, "}")
    service.run("fork { exec", unknown, "}")
    event = ebph.event("new_executable", parent_exe=str(service))
    assert (event["exe"], event["severity"]) == (str(unknown), "high")
    wait_for(lambda: ebph.events("new_profile", exe=unknown))
    assert len(ebph.events("new_executable", parent_exe=str(service))) == 1
