"""Logs that are edited or rewritten, and logs of JSON or without dates, in the real daemon."""

import json
import os
import time

import pytest

from tests.support.harness import wait_for
from tests.support.jails import Jail, daemon_for_jails, fail, stamp
from tests.support.packages import run

pytestmark = pytest.mark.host_only
X = "203.0.113.7"
OTHER = b"an unrelated line\n"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, workshop):
    yield from daemon_for_jails(tmp_path_factory, workshop)


def in_place(jail, lines):
    jail.log.write_bytes(b"".join(lines[1:]))


def slowly(jail, lines):
    jail.log.write_bytes(b"")
    time.sleep(0.3)  # The jail then sees an empty file, as after copytruncate.
    for line in lines[1:]:
        jail.write(line)


def by_sed(jail, lines):
    run("sed", "-i", "1d; $s/root/other/", jail.log)


def beside_a_backup(jail, lines):
    jail.log.rename(f"{jail.log}.bak")
    jail.write(b"a new first line\n", *lines)


def with_other_ends(jail, lines):
    jail.log.write_bytes(b"".join(lines).replace(b"\n", b"\r\n"))


def without_a_failure(jail, lines):
    jail.log.write_bytes(b"".join(lines[2:]))


def while_nobody_reads(jail, lines):
    jail.daemon.configure(profiles={"enabled": False})
    in_place(jail, lines)
    jail.start()


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize(
    "rewrite",
    [
        in_place,
        slowly,
        by_sed,
        beside_a_backup,
        with_other_ends,
        without_a_failure,
        while_nobody_reads,
    ],
)
def test_no_line_counts_twice_and_the_next_one_counts(daemon, tmp_path, rewrite, is_dated):
    jail, now = Jail(daemon, tmp_path, maxretry=4).start(), stamp() if is_dated else ""
    lines = [OTHER, *(fail(X, b"root%d" % number, now) for number in range(4))]
    jail.write(*lines[:4])
    jail.reaches(failures=3)
    rewrite(jail, lines[:4])
    wait_for(lambda: jail.status()["too_old"] >= 2)
    jail.write(lines[4])
    assert jail.ban()["failures"] == 4
    jail.reaches(failures=1 if rewrite is while_nobody_reads else 4)


def test_more_failures_than_are_remembered_do_not_count_again(daemon, tmp_path):
    jail = Jail(daemon, tmp_path, maxretry=60_000).start()
    lines = [OTHER, *(fail(X, b"%d" % n, stamp(n // 1000 - 40)) for n in range(40_000))]
    jail.write(*lines)
    jail.reaches(failures=40_000)
    slowly(jail, [OTHER, b"".join(lines[1:])])
    jail.reaches(too_old=40_000, failures=40_000)


@pytest.mark.parametrize(("age", "is_idle"), [(7200, False), (5 * 86400, True)])
def test_editing_every_line_of_an_old_log_bans_nobody(daemon, tmp_path, age, is_idle):
    jail = Jail(daemon, tmp_path, maxretry=3)
    jail.write(*(fail(X, b"%d" % number, stamp(-age - 1)) for number in range(3)))
    os.utime(jail.log, (time.time() - age * is_idle,) * 2)
    jail.start()
    time.sleep(0.3)  # It has then chosen where to begin.
    jail.write(OTHER)
    jail.reaches(lines=1 if is_idle else 4)
    run("sed", "-i", "s/box/host/", jail.log)
    jail.reaches(too_old=3 if is_idle else 6, failures=0)


def test_a_copy_that_the_glob_takes_in_does_not_count(daemon, tmp_path):
    jail, now = Jail(daemon, tmp_path, file=tmp_path / "*").start(), stamp()
    lines = [fail(X, b"%d" % number, now) for number in range(3)]
    jail.write(OTHER, *lines)
    jail.reaches(failures=3)
    (tmp_path / "edited").write_bytes(b"".join(lines))
    jail.reaches(too_old=3, failures=3)


def test_the_same_undated_lines_count_again_after_a_rotation(daemon, tmp_path):
    jail, lines = Jail(daemon, tmp_path).start(), [fail(X, user, "") for user in (b"a", b"b")]
    jail.write(*lines)
    jail.reaches(failures=2)
    jail.log.write_bytes(OTHER)
    jail.reaches(lines=3)
    time.sleep(1.1)
    jail.write(*lines)
    jail.reaches(failures=4)


def test_a_backlog_of_json_counts_by_its_own_times(daemon, tmp_path):
    def record(age):
        moment = time.strftime("%FT%T.123456789Z", time.gmtime(time.time() - age))
        return json.dumps({"log": f"login failed from {X}\n", "ip": X, "time": moment}).encode()

    by_regex = Jail(daemon, tmp_path, filter=None, regex="^login failed from <ADDR>$")
    by_field = Jail(daemon, tmp_path, filter=None, fields={"ip": "<ADDR>", "log": "login failed.*"})
    for jail in (by_regex, by_field):
        jail.write(*(record(age) + b"\n" for age in (7200, 30, 20)))
    by_regex.start(by_field)
    for jail in (by_regex, by_field):
        jail.reaches(failures=2, too_old=1)
    assert daemon.get(f"jails.{by_field.name}.fields") == by_field.section[by_field.name]["fields"]


def test_a_jail_that_never_finds_a_date_says_so(daemon, tmp_path):
    odd, dated = Jail(daemon, tmp_path), Jail(daemon, tmp_path)
    told = Jail(daemon, tmp_path, datepattern="{NONE}")
    for jail in (odd, dated, told):
        jail.write(fail(X, stamp="5. Juni, halb elf") * 60)
    dated.write(fail(X))
    odd.start(dated, told)
    assert "no date in any line" in wait_for(odd.warnings)[0]
    assert dated.warnings() == told.warnings() == []
