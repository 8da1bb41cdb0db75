"""Exported seccomp filters, under a real container runtime and systemd's own parser."""

import json
import shutil
import subprocess

import pytest

from tests.support.containers import in_container
from tests.support.harness import UNUSED_CALLS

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
