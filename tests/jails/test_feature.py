"""Jails in the real daemon: sources, counting, bans and restarts. Nothing here is attached."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from ebph.client import RequestError
from tests.support.harness import wait_for
from tests.support.jails import Jail, append, daemon_for_jails, fail, stamp
from tests.support.journald import start_journald

pytestmark = pytest.mark.host_only
# Never put on an interface, and on none of this machine's networks.
X, Y = "203.0.113.7", "203.0.113.77"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, workshop):
    yield from daemon_for_jails(tmp_path_factory, workshop)


@pytest.fixture
def new_jail(daemon, tmp_path):
    return lambda **fields: Jail(daemon, tmp_path, **fields)


def child_of(daemon, name="ebphd-jails"):
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    children = (int(pid) for task in tasks for pid in (task / "children").read_text().split())
    return next(pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n")


def length_of(ban):
    return round(
        (
            datetime.fromisoformat(ban["expires"]) - datetime.fromisoformat(ban["time"])
        ).total_seconds()
    )


def test_a_ban_shows_everywhere_with_its_lines_and_can_be_lifted(daemon, new_jail):
    jail = new_jail(maxretry=3, ports="ssh").start()
    lines = [fail(X, b"\x1b[31m\xff%d" % number) for number in range(3)]
    jail.write(*lines[:2], fail(Y))
    jail.reaches(failures=3, bans=0)
    jail.write(lines[2])
    ban = jail.ban(address=X, failures=3, ports="tcp+udp/22", dry_run=False)
    assert ban["lines"] == [line.decode(errors="backslashreplace").strip() for line in lines]
    assert (jail.banned(), length_of(ban)) == ([X], 600)
    assert daemon.why(X)["entries"][0]["lines"] == ban["lines"]
    for command in (["why", X], ["lists"], ["jails"], ["status"], ["explain", ban["id"]]):
        shown = daemon.admin(*command).stdout
        assert (jail.name in shown, "\x1b" in shown) == (True, False), command
    assert f"{jail.name} bans 1" in daemon.cli("ebph-top").stdout

    daemon.admin("unblock", X)
    assert (jail.banned(), daemon.why(X)["verdict"]) == ([], "none")
    jail.write(*lines)
    jail.reaches(bans=2, banned=1)


def test_the_worker_has_no_root_and_is_replaced_if_it_dies(daemon, new_jail):
    jail = new_jail().start()
    status = Path(f"/proc/{child_of(daemon)}/status").read_text()
    assert "\nUid:\t0" not in status
    assert {"CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Groups:\t "} <= set(status.split("\n"))
    jail.write(fail(X, stamp=stamp()) * 3)
    jail.reaches(failures=3)
    os.kill(child_of(daemon), signal.SIGKILL)
    jail.write(fail(X, stamp=stamp()) * 2)
    assert jail.ban()["failures"] == 5


def test_rotation(new_jail):
    jail = new_jail(maxretry=50).start()
    jail.write(fail(X) * 2)
    append(jail.log.rename(f"{jail.log}.1"), fail(X))
    jail.write(fail(X) * 2)
    jail.reaches(failures=5)
    append(Path(f"{jail.log}.1"), fail(X))
    jail.reaches(failures=6)


def test_a_glob_takes_new_files_but_not_archives(new_jail, tmp_path):
    jail = new_jail(maxretry=50, file=tmp_path / "jail*").start()
    jail.write(fail(X) * 2)
    jail.reaches(failures=2)
    shutil.copy(jail.log, f"{jail.log}.1")
    jail.log.write_bytes(fail(Y) * 3)
    append(tmp_path / "jail.gz", fail(X))
    append(tmp_path / "jail-other", fail(X))
    wait_for(lambda: len(jail.status()["sources"]) == 3)
    jail.reaches(failures=6)


def test_truncation_under_a_writer_that_does_not_append(new_jail):
    jail = new_jail(maxretry=50).start()
    jail.write(fail(X))
    jail.reaches(failures=1)
    with jail.log.open("r+b", buffering=0) as file:
        for failures, offset in enumerate((8 << 20, 64 << 30), 2):
            file.truncate(0)
            os.pwrite(file.fileno(), fail(X), offset)
            jail.reaches(failures=failures, long_lines=0)


@pytest.mark.parametrize("padding", [1, 30_000])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_rewritten_log_does_not_count_again(new_jail, tmp_path, in_place, padding):
    jail = new_jail(maxretry=5)
    history = [fail(Y, stamp=stamp(-86400 * days)) for days in range(6, 0, -1)]
    history += [fail(X, stamp=stamp(-age)) for age in (30, 20, 10)]
    history += [fail("203.0.113.9", stamp=stamp(-5)), b"other text\n" * padding]
    jail.write(b"junk\n", *history)
    jail.start().reaches(failures=4, too_old=6)
    edited = jail.log if in_place else tmp_path / "edited"
    with edited.open("r+b" if in_place else "wb") as file:
        file.write(b"".join(history))
        file.truncate()
    edited.rename(jail.log)
    wait_for(lambda: jail.status()["too_old"] >= 15)
    assert jail.status()["bans"] == 0


def test_lines_without_dates_do_not_count_after_a_long_gap(daemon, new_jail):
    jail = new_jail(maxretry=3, findtime="1s", filter=None, regex="^<ADDR> 401$").start()
    daemon.configure(profiles={"enabled": False})
    jail.write(f"{X} 401\n".encode() * 3)
    time.sleep(1.1)
    jail.start().reaches(too_old=3, bans=0)


def test_ignoring_or_allowing_an_address_lifts_its_ban(daemon, new_jail):
    jail = new_jail(maxretry=1).start()
    jail.write(fail(X), fail(Y))
    jail.reaches(bans=2)
    daemon.admin("set", f"jails.{jail.name}.ignore", X)
    assert jail.banned() == [Y]
    daemon.admin("allow", Y)
    wait_for(lambda: not jail.banned())
    daemon.admin("disallow", Y)
    wait_for(lambda: jail.write(fail(Y)) or jail.banned())


def test_a_fault_in_fail2bans_files_stops_neither_the_daemon_nor_a_jail(own_daemon, tmp_path):
    daemon, local, log = own_daemon(), tmp_path / "jail.local", tmp_path / "log"
    good = f"[a]\nenabled = yes\nlogpath = {log}\nfailregex = <ADDR>\nbantime = (60*60) # long\n"
    local.write_text("a stray line\n" + good)
    daemon.write_config(profiles={"enabled": False}, fail2ban_dir=str(tmp_path))
    daemon.start()
    assert [jail["state"] for jail in daemon.jails()] == ["failed"]
    log.touch()
    for text in (good, good + "findtime = soon\n"):
        local.write_text(text)
        warnings = daemon.admin("reload").stderr
        assert [(jail["name"], jail["state"]) for jail in daemon.jails()] == [("a", "running")]
    assert "runs as before: findtime" in warnings


def test_a_name_in_ignoreip_is_spared_once_it_resolves(own_daemon, tmp_path, request):
    for name, text in {"hosts": "", "nsswitch.conf": "hosts: files\n", "log": ""}.items():
        (tmp_path / name).write_text(text)
    for name in ("hosts", "nsswitch.conf"):  # the tests have a mount namespace of their own
        subprocess.run(["mount", "--bind", tmp_path / name, f"/etc/{name}"], check=True)
        request.addfinalizer(lambda name=name: subprocess.run(["umount", f"/etc/{name}"]))
    (tmp_path / "jail.local").write_text(
        f"[a]\nenabled = yes\nlogpath = {tmp_path}/log\nfailregex = from <ADDR>\nmaxretry = 1\n"
        "action = iptables\nignoreip = home.test\n"
    )
    daemon = own_daemon()
    daemon.write_config(profiles={"enabled": False}, fail2ban_dir=str(tmp_path))
    daemon.start()
    append(tmp_path / "log", fail(X, stamp=stamp()))
    wait_for(daemon.lists)
    (tmp_path / "hosts").write_text(f"{X} home.test\n")
    wait_for(lambda: not daemon.lists())


def test_half_a_line_waits_for_its_end(new_jail):
    jail = new_jail(maxretry=1, filter=None, regex="from <ADDR>").start()
    line = fail(Y)
    cut = line.index(X.encode()) + len(X)
    jail.write(b"first\n", line[:cut])
    jail.reaches(lines=1, failures=0)
    jail.write(line[cut:])
    jail.ban()
    assert jail.banned() == [Y]


def test_what_counts_as_whose_failure(new_jail):
    jail = new_jail(maxretry=2000).start()
    repeated = fail(X).replace(b": F", b": message repeated 4 times: [ F").replace(b"\n", b"]\n")
    posing = fail(X, b"invalid user a from 198.51.100.9 port 1 ssh2")
    jail.write(fail(X, b"\xff") * 1000, fail(f"::ffff:{X}") * 993, posing, repeated)
    jail.write(fail(X, program="sshd-session[71]"))
    jail.reaches(failures=1999, bans=0)
    jail.write(fail(X, stamp=stamp(7200)), fail(Y, stamp=stamp(-7200)))
    assert jail.ban()["address"] == X
    jail.reaches(failures=2001, bans=1)
    assert "count as now" in wait_for(jail.warnings)[0]
    assert sum("is waiting" not in each and "stamped" in each for each in jail.warnings()) == 1


def test_only_the_recent_part_of_the_backlog_counts(new_jail):
    jail = new_jail(maxretry=3)
    jail.write(fail(Y, stamp=stamp(-7200)) * 5, fail(Y, stamp=stamp(7200)) * 5)
    jail.write(fail(X, stamp=stamp(-500)) * 3)
    jail.start().ban()
    jail.reaches(failures=3, too_old=10)
    assert jail.banned() == [X]


def test_a_jail_waits_for_its_file_while_another_runs(daemon, new_jail):
    waiting, running = new_jail(maxretry=1), new_jail(maxretry=1)
    waiting.log.unlink()
    running.start(waiting).write(fail(X))
    running.ban()
    assert (waiting.status()["state"], running.status()["state"]) == ("waiting", "running")
    assert str(waiting.log) in daemon.admin("status").stderr
    waiting.write(fail(Y))
    waiting.ban(address=Y)
    assert waiting.status()["state"] == "running"


def test_a_huge_or_pathological_line_is_skipped_and_counted(new_jail):
    jail = new_jail(filter=None, regex=[r"(a+)+b <ADDR>", r"x.*x.*y <ADDR>", "bad <ADDR>$"]).start()
    jail.write(
        b"z" * (3 << 20) + f"bad {X}\n".encode(), b"a" * 60 + b" b \n", b"x" * 60000 + b" y\n"
    )
    jail.write(f"bad {X}\n".encode())
    jail.reaches(failures=1, long_lines=1, slow_lines=2)


def test_failures_leave_the_window_one_by_one(new_jail):
    jail = new_jail(maxretry=3, findtime="100s")
    for address, ages in ((Y, (95, 50)), (X, (60, 59))):
        jail.write(*(fail(address, stamp=stamp(-age)) for age in ages))
    jail.start().reaches(failures=4)
    jail.write(fail(X))
    jail.ban(address=X)
    time.sleep(6)  # the first of Y's leaves
    jail.write(fail(Y))
    jail.reaches(failures=6, bans=1)
    jail.write(fail(Y))
    jail.ban(address=Y, failures=3)


def test_ipv6_counts_by_prefix_unless_someone_in_it_is_ignored(new_jail):
    ignored = ["2001:db8:2::1", "203.0.113.64/26"]
    by_64, by_128 = new_jail(maxretry=2, ignore=ignored), new_jail(maxretry=2, ipv6_prefix=128)
    by_64.start(by_128)
    addresses = [
        "2001:db8:1::1",
        "2001:db8:1::2",
        "2001:db8:2::2",
        "2001:db8:2::3",
        "2001:db8:2::3",
    ]
    for jail in (by_64, by_128):
        jail.write(*map(fail, addresses))
    by_64.write(fail(ignored[0]) * 2, fail(Y) * 2)
    by_64.reaches(ignored=4, bans=2)
    by_128.reaches(failures=5, bans=1)
    assert by_64.banned() == ["2001:db8:1::/64", "2001:db8:2::3"]
    by_64.daemon.unblock("2001:db8:1::99")
    assert by_64.banned() == by_128.banned() == ["2001:db8:2::3"]


def test_never_ban_and_a_dry_run(daemon, new_jail):
    real, dry = new_jail(maxretry=1), new_jail(maxretry=1, dry_run=True)
    real.start(dry, firewall={"never_ban": [Y]})
    for jail in (real, dry):
        jail.write(fail(Y), fail("127.0.0.1"), fail(X))
        jail.ban(address=X, dry_run=jail is dry)
    assert "never_ban" in daemon.event("ban_withheld", jail=real.name, address=Y)["reason"]
    assert (real.banned(), dry.banned()) == ([X], [])
    real.start(dry, firewall={"never_ban": [X]})
    assert real.banned() == []


def test_bans_grow_and_feed_a_jail_of_repeat_offenders(daemon, new_jail):
    jail = new_jail(maxretry=1, bantime="500ms", bantime_factor=4, max_bantime="3s")
    recidive = new_jail(filter=None, file=None, bans=True, maxretry=3, bantime="forever")
    jail.start(recidive)
    for count in (1, 2, 3):
        wait_for(lambda: not jail.banned())
        assert not recidive.banned()
        jail.write(fail(X))
        wait_for(lambda count=count: len(daemon.events("ban", jail=jail.name)) == count)
    lengths = [ban["message"].split()[3] for ban in daemon.events("ban", jail=jail.name)]
    assert lengths == ["500ms:", "2s:", "3s:"]
    assert recidive.ban(address=X)["expires"] is None


@pytest.mark.parametrize("how", ["restart", "cold", "crash"])
def test_bans_counts_and_positions_outlast_the_daemon(own_daemon, tmp_path, how):
    daemon = own_daemon()
    jail = Jail(daemon, tmp_path, maxretry=4, bantime_factor=2)
    daemon.write_config(profiles={"enabled": False}, jails=jail.section)
    daemon.start()
    jail.write(fail(X, stamp=stamp()) * 4, fail(Y, stamp=stamp()) * 2)
    (before,) = wait_for(daemon.lists)
    if how != "restart":
        daemon.crash() if how == "crash" else daemon.stop()
    jail.write(fail(Y, stamp=stamp()))
    jail.log.rename(f"{jail.log}.1")
    jail.write(b"a line in the new file\n")
    daemon.close()
    daemon.admin("restart") if how == "restart" else daemon.start()
    jail.write(fail("203.0.113.9") * 4)
    jail.ban(address="203.0.113.9")
    assert (before in daemon.lists(), Y in jail.banned()) == (True, False)
    jail.write(fail(Y))
    assert jail.ban(address=Y)["failures"] == 4
    assert len(daemon.events("ban")) == 3


def test_syslog_datagrams(daemon, new_jail):
    jail = new_jail(file=None, syslog=True, maxretry=3).start()
    message = fail(X).partition(b": ")[2].strip()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(str(daemon.paths.syslog_socket))
        sender.send(b"<38>Aug 14 11:59:00 box cron: posing\n" + fail(Y))
        sender.send(b"<38>" + fail(X))
        sender.send(b"<38>Aug 14 11:59:00 sshd[71]: " + message)
        sender.send(b'<38>1 2026-08-14T11:59:00.1+02:00 box sshd 71 - [a b="\\]"] ' + message)
    jail.ban(address=X)
    jail.reaches(lines=4, failures=3)
    assert daemon.paths.syslog_socket.stat().st_mode & 0o777 == 0o600


def test_the_journal_across_a_restart(daemon, new_jail, spawn, tmp_path):
    address = start_journald(spawn, tmp_path / "run", tmp_path)
    jail = new_jail(file=None, journal="SYSLOG_FACILITY=4", journal_dir=tmp_path / "journal")

    def log(identifier, count=1, facility=4):
        message = fail(X, b"\xff").partition(b": ")[2]
        entry = f"SYSLOG_IDENTIFIER={identifier}\nSYSLOG_FACILITY={facility}\nMESSAGE=".encode()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            for _ in range(count):
                sender.sendto(entry + message, str(address))

    jail.start()
    log("sshd", facility=1)
    log("sshd")
    log("sshd-session", 2)
    jail.reaches(lines=3, failures=3)
    os.kill(ended := child_of(daemon, "journalctl"), signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{ended}").exists())
    log("cron")
    jail.reaches(lines=4, failures=3)
    daemon.configure(profiles={"enabled": False})
    log("sshd")
    jail.start().reaches(failures=1, bans=0)
    log("sshd")
    assert jail.ban()["failures"] == 5


def test_a_storm_of_bans_is_summed_up(daemon, new_jail):
    jail = new_jail(maxretry=1).start()
    jail.write(*(fail(f"2001:db8:{number:x}::1") for number in range(3000)))
    jail.reaches(bans=3000, banned=3000)
    assert len(jail.banned()) == 3000
    summed = sum(event["count"] for event in daemon.events("ban_summary", jail=jail.name))
    assert (len(daemon.events("ban", jail=jail.name)) + summed, summed > 0) == (3000, True)
    assert any("match no packet" in warning for warning in daemon.status()["jail_warnings"])


def test_names_count_only_when_asked_for(new_jail):
    jail = new_jail(filter=None, regex="from <HOST>$", maxretry=1).start()
    jail.write(b"from localhost\n", b"from 203.0.113.040\n")
    jail.reaches(unresolved=2, failures=0)
    jail.start(resolve_log_names=True).write(b"from localhost\n")
    assert jail.daemon.event("ban_withheld", jail=jail.name, address="127.0.0.1")


def test_a_bad_jail_is_refused_by_name_and_changes_nothing(daemon, new_jail):
    jail = new_jail().start()
    for fields, cause in (
        ({"filter": "sshdd"}, "no filter 'sshdd'"),
        ({"filter": "sshd[mode=x]"}, "normal or aggressive"),
        ({"filter": None, "regex": "(<ADDR>"}, "cannot compile"),
        ({"filter": None, "regex": "nobody"}, "has no <ADDR>"),
        ({"file": None}, "needs a source"),
        ({"ports": "shh"}, "not a port"),
        ({"max_retry": 1}, "did you mean 'maxretry'"),
    ):
        with pytest.raises(RequestError, match=cause):
            new_jail(**fields).start()
    daemon.admin("set", f"jails.{jail.name}.maxretry", "1")
    assert json.loads(daemon.admin("get", f"jails.{jail.name}.maxretry", "--json").stdout) == 1
    jail.write(fail(X))
    jail.ban()
