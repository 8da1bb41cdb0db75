"""The range's misuses on a kernel that can refuse them all."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.guest, pytest.mark.timeout(3000)]


def test_no_misuse_has_its_effect_and_no_other_request_fails(workshop, mount):
    # The range mounts over /run, where a guest keeps these.
    folder = mount(Path("/tmp/range"), "-t", "tmpfs", "tmpfs")
    cache, report = shutil.copytree(workshop, folder / "cache"), folder / "findings.json"
    options = ["--cache", cache, "--json", report, "--only-misuses", "--defend=refuse"]
    command = [sys.executable, "-u", "-m", "benchmarks.range", *options, "--pause=2"]
    subprocess.run(command, cwd=REPOSITORY, env=os.environ | {"TMPDIR": str(folder)}, check=True)
    defended = json.loads(report.read_text())["defended"]

    assert "report" not in defended["methods"].values()
    assert defended["requests"] and not defended["failed"]
    through = [each for effects in defended["effects"].values() for each in effects]
    # PHP reads it for every request.
    assert through == ["php-fpm.service: read of its own .env"]
