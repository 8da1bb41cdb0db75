"""ebph-replay log."""

import gzip
import json

import pytest

from tests.support.harness import command
from tests.support.jails import fail

pytestmark = [pytest.mark.host_only, pytest.mark.beside]
X, SIX, FORGED = "203.0.113.7", "2001:db8::7", "198.51.100.9"


def test_replay_shows_what_matches_and_by_which_pattern(tmp_path, fail2ban):
    log = tmp_path / "auth.log.gz"
    repeated = fail(X).replace(b": F", b": message repeated 4 times: [ F").replace(b"\n", b"]")
    log.write_bytes(
        gzip.compress(b"\n" + fail(SIX, program="sshd-session[1]").strip() + b"\r\n" + repeated)
    )
    theirs = ["sshd[mode=aggressive]", "--fail2ban-dir", fail2ban / "etc/fail2ban"]
    for filter in (["sshd"], theirs):
        rows = command("ebph-replay", "log", log, "--json", "--filter", *filter).stdout.splitlines()
        found = [(row["line"], row["addr"], row["count"]) for row in map(json.loads, rows)]
        assert found == [(2, SIX, 1), (3, X, 4)]
    assert (
        "pattern 1: 5 by ^Failed password"
        in command("ebph-replay", "log", log, "--filter", "sshd").stdout
    )
    log.write_bytes(log.read_bytes()[:-20])
    for arguments, cause in (
        ([log, "--filter", "sshd"], "damaged"),
        ([log, "--filter", "x["], "NAME"),
    ):
        failed = command("ebph-replay", "log", *arguments, check=False)
        assert (failed.returncode, cause in failed.stderr) == (2, True)


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        ((fail(X) * 2).replace(b"\n", b"\r"), 2, "end in CR alone"),
        (b'[{"log": "a"}]', 2, "one record a line"),
        (fail(X).replace(b"d p", "d\u00a0p".encode()), 0, "no-break spaces"),
        (b'{"log": "a",}\n', 0, "1 line of JSON could not be parsed"),
        (b"no date\n" * 50, 0, "no line has a date"),
    ],
    ids=range(5),
)
def test_a_log_that_would_be_misread_gets_a_message(tmp_path, content, status, cause):
    (tmp_path / "log").write_bytes(content)
    done = command("ebph-replay", "log", tmp_path / "log", "--filter", "sshd", check=False)
    assert (done.returncode, cause in done.stderr) == (status, True)


def test_replay_matches_by_field(tmp_path):
    (tmp_path / "log").write_text(json.dumps({"request": {"ip": X}, "status": 401}))
    fields = ["--field", "request.ip=<ADDR>", "--field", "status=40[13]"]
    shown = command("ebph-replay", "log", tmp_path / "log", *fields).stdout
    assert "pattern 1: 1 by request.ip=<ADDR>, status=40[13]" in shown
