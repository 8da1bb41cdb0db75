"""The two ways in that the README promises."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_a_wheel_works_in_a_plain_virtualenv(tmp_path, program):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        REPOSITORY, source, ignore=shutil.ignore_patterns(".*", "*.so", "build", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin/pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("ebph-*-py3-none-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0] for name in archive.namelist() if "-info" not in name} == {
            "ebph"
        }
    subprocess.run([*pip, "install", wheel], check=True)

    environment = {"PATH": f"{venv}/bin:{os.defpath}", "EBPH_ROOT": str(tmp_path / "root")}
    session = f"""
        trap 'ebphd stop' EXIT
        ebphd start --follow $$ && {program} && ebph-admin normalize --exe {program} && ebph-ps -p
    """
    output = subprocess.check_output(["sh", "-c", session], env=environment, cwd="/", text=True)
    assert f"{program}: normal" in output


def test_the_demo_shows_an_alert(workshop):
    output = subprocess.check_output([REPOSITORY / "scripts/demo.sh"], text=True)
    (alert,) = (line for line in output.splitlines() if "WARNING: Anomalies in PID" in line)
    assert "(hello " in alert
    assert "WRITE, WRITE" in alert
    assert " frozen " in output
    assert re.search(r"High incident \w+, at .*\nDid: +read \S+/id_ed25519", output)
    assert re.search(
        r"WARNING: \S+/shop.py read \S+/shop/.ssh/id_ed25519, a sensitive target", output
    )
