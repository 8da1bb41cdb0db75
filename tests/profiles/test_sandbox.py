"""Exported seccomp filters, under a real container runtime and systemd's own parser."""

import errno
import json
import os
import shutil
import subprocess

import pytest

from tests.support.containers import in_container
from tests.support.harness import PATIENCE, UNUSED_CALLS, inside

pytestmark = pytest.mark.host_only


def allowed(ebph, program):
    done = ebph.admin("export", "--exe", program, "--format", "seccomp")
    return set(json.loads(done.stdout)["syscalls"][0]["names"]), done.stderr


def test_a_program_runs_its_workload_under_the_filter_and_nothing_else(ebph, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    program = shutil.copy("/usr/bin/find", work)
    workload = [program, work, "-name", "f*", "-size", "+1"]
    expected = subprocess.check_output(workload, text=True, env={})
    ebph.normalize(exe=program)
    seccomp = json.loads(ebph.admin("export", "--exe", program, "--format", "seccomp").stdout)

    done = in_container("runc", tmp_path / "bundle", seccomp, *workload)
    assert (done.returncode, done.stdout, done.stderr) == (0, expected, "")
    # Were the call let through, the read-only mount would give another error.
    refused = in_container("runc", tmp_path / "bundle", seccomp, *workload, "-delete")
    assert (refused.returncode, "Operation not permitted" in refused.stderr) == (1, True)


def test_anomalous_calls_stay_out_until_they_are_accepted(ebph, program):
    program.run("getuid", UNUSED_CALLS[0])
    names, warnings = allowed(ebph, program)
    assert {"getuid", "execve", "exit_group", "rt_sigreturn"} <= names
    assert "not yet normal" in warnings
    assert UNUSED_CALLS[0] in warnings

    ebph.normalize(exe=program)
    program.run("getuid", "getgid")
    assert "getgid" in ebph.profile(program)["calls"]
    assert allowed(ebph, program)[0] == names
    assert "not yet normal" not in allowed(ebph, program)[1]
    ebph.tolerize(exe=program)
    assert allowed(ebph, program)[0] == names
    ebph.accept(ebph.event("anomaly", exe=program)["id"])
    assert allowed(ebph, program)[0] == names | {"getgid"}


def test_systemd_reads_the_drop_in(ebph, new_program, tmp_path):
    program = new_program("x\n[Service]\nUser=y\\")
    ebph.train(program, "getuid", "i386:20")
    drop_in = ebph.admin("export", "--exe", program, "--format", "systemd").stdout
    assert drop_in == ebph.export_filter("systemd", exe=program)["content"]
    calls = (line.removeprefix("SystemCallFilter=") for line in drop_in.splitlines()[3:-2])
    assert set(" ".join(calls).split()) == allowed(ebph, program)[0]
    assert "SystemCallArchitectures=native x86\n" in drop_in
    unit = tmp_path / "exported.service"
    unit.write_text(f"[Service]\nExecStart=/bin/true\n{drop_in}")
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


# As Docker's own filter does.
WITHOUT_CLONE3 = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS}],
}


@pytest.fixture(params=["with clone3", "without"])
def threaded(request, ebph, build, tmp_path):
    """Returns a threaded program, and the key of its normal profile."""
    (tmp_path / "work").mkdir()
    program = shutil.copy(build("threaded"), tmp_path / "work")
    outer = WITHOUT_CLONE3 if request.param == "without" else None
    assert in_container("runc", tmp_path / "bundle", outer, program).stdout == "done\n"
    (key,) = (row["key"] for row in ebph.profiles() if row["exe"] == program)
    assert ("clone3" in ebph.inspect(key=key)["calls"]) == (outer is None)
    ebph.normalize(key=key)
    return program, key


@pytest.mark.parametrize("runtime", ["runc", "crun"])
def test_a_threaded_program_runs_under_its_filter(ebph, threaded, tmp_path, runtime):
    program, key = threaded
    seccomp = ebph.export_filter("seccomp", key=key)["content"]
    for arguments, output in (([], "done\n"), (["more"], "Operation not permitted\n")):
        done = in_container(runtime, tmp_path / "bundle", seccomp, program, *arguments)
        assert (done.returncode, done.stdout, done.stderr) == (0, output, "")


def test_a_threaded_program_runs_under_its_drop_in(ebph, threaded, tmp_path, spawn, cgroup):
    program, key = threaded
    units, output = tmp_path / "units", tmp_path / "output"
    (units / "a.service.d").mkdir(parents=True)
    (units / "a.service").write_text(
        "[Unit]\nDefaultDependencies=no\nSuccessAction=exit-force\nFailureAction=exit-force\n"
        f"[Service]\nType=oneshot\nExecStart={program}\nExecStart={program} more\n"
        f"StandardOutput=append:{output}\n"
    )
    (units / "a.service.d/calls.conf").write_text(ebph.export_filter("systemd", key=key)["content"])
    # A user's manager that sees only this unit, with a /run and a cgroup of its own.
    script = "mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/system; exec /lib/systemd/systemd $@"
    environment = {"SYSTEMD_UNIT_PATH": str(units), "XDG_RUNTIME_DIR": "/run", "PATH": os.defpath}
    environment |= {"HOME": str(tmp_path), "SYSTEMD_GENERATOR_PATH": str(tmp_path / "none")}
    manager = [
        "unshare",
        "--mount",
        "--net",
        "sh",
        "-ec",
        script,
        "sh",
        "--user",
        "--unit=a.service",
    ]
    spawn(*manager, env=environment, **inside(cgroup)).wait(PATIENCE)
    assert output.read_text() == "done\nOperation not permitted\n"
