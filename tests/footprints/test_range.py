"""The short form of the range of real servers."""

import json
import subprocess
import sys

import pytest

from tests.support.harness import REPOSITORY

pytestmark = [pytest.mark.host_only, pytest.mark.beside, pytest.mark.timeout(900)]


@pytest.mark.parametrize("start", [[], ["--adopt"]], ids=["watched", "adopted"])
def test_misuse_is_high_and_ordinary_life_is_not(workshop, tmp_path, start):
    report = tmp_path / "findings.json"
    options = ["--short", "--cache", workshop, "--json", report, *start]
    subprocess.run([sys.executable, "-m", "benchmarks.range", *options], cwd=REPOSITORY, check=True)
    findings = json.loads(report.read_text())

    assert len(findings["high"]) == 12
    assert {event: raised for event, raised in findings["high"].items() if raised} == {}
    assert findings["statuses"]["200"] > 0.9 * sum(findings["statuses"].values())
    # A busy runtime needs more calls than the short form waits for.
    assert sum(map(bool, findings["normal_after"].values())) >= 3
    assert sum(len(kinds) >= 20 for kinds in findings["misuses"].values()) == 4
    for service, kinds in findings["misuses"].items():
        missed = {kind: each for kind, each in kinds.items() if not each["is_told"]}
        assert len(missed) <= 0.05 * len(kinds), (service, missed)
        assert all(each["is_caught"] for kind, each in kinds.items() if kind not in missed)


def test_refusal_stops_what_it_can_and_nobody_else(workshop, tmp_path):
    report = tmp_path / "findings.json"
    options = ["--short", "--cache", workshop, "--json", report, "--defend=refuse", "--pause=0.3"]
    subprocess.run([sys.executable, "-m", "benchmarks.range", *options], cwd=REPOSITORY, check=True)
    findings = json.loads(report.read_text())

    assert {event: raised for event, raised in findings["high"].items() if raised} == {}
    defended = findings["defended"]
    assert defended["requests"] and not defended["failed"]
    for action, effects in defended["effects"].items():
        if defended["methods"][action] != "report":
            assert [each for each in effects if not each.endswith("its own .env")] == []
